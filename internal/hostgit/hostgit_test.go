package hostgit

import (
	"errors"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/agent-container/agent-container/internal/host"
)

// newGit returns the real git behind a script that first runs ~/before, and a shell in the same home.
func newGit(t *testing.T) (git Git, home string, sh func(script string) string) {
	home = t.TempDir()
	env := map[string]string{"HOME": home, "PATH": os.Getenv("PATH"), "GIT_CONFIG_NOSYSTEM": "1"}
	bare := host.Facts{Env: env}.Programs(nil)
	sh = func(script string) string {
		t.Helper()
		output, err := bare.Command(t.Context(), "sh", "-ec", "cd; "+script).CombinedOutput()
		if err != nil {
			t.Fatalf("%s: %v\n%s", script, err, output)
		}
		return string(output)
	}
	sh(`mkdir bin cache; touch before; printf '#!/bin/sh\n. ~/before\nexec %s "$@"\n' "$(command -v git)" > bin/git; chmod +x bin/git; git init -q r`)
	env["PATH"], env["GIT_INDEX_FILE"] = home+"/bin:"+env["PATH"], "/not/this/one"
	return Git{Programs: host.Facts{Env: env}.Programs(nil), CacheDir: home + "/cache", Remember: true}, home, sh
}

func TestIndexIsListedWithoutRunningItsMonitor(t *testing.T) {
	git, home, sh := newGit(t)
	sh(`cd r; echo > 'a b'; ln -s x link; git add .; git update-index --add --cacheinfo "160000,$(git hash-object 'a b'),sub"; git config core.fsmonitor 'touch ~/ran'`)
	files, filesErr := git.Indexed(home+"/r/.git", "")
	if !slices.Equal(files, []string{"a b", "link", "sub"}) || filesErr != nil {
		t.Errorf("got %q: %v", files, filesErr)
	}
	sh("test ! -e ran; echo broken > r/.git/index")
	if _, err := git.Indexed(home+"/r/.git", ""); err == nil || !strings.Contains(err.Error(), "index") {
		t.Errorf("a broken index gave %v", err)
	}
}

func TestBooleansAreReadAsGitReadsThem(t *testing.T) {
	git, _, sh := newGit(t)
	for _, line := range []string{"on", "on =", `on = ""`, "on = No", "on = 0", "on = 2", "on = TRUE"} {
		text := "[a]\n" + line + "\n"
		settings, err := git.Parse(text)
		if want := sh("echo '" + text + "' | git config -f - --type=bool a.on"); IsOn(settings, "a.on") != (want == "true\n") || err != nil {
			t.Errorf("git reads %q as %s (%v)", line, want, err)
		}
	}
}

func TestSettingsAreRememberedUntilAFileChanges(t *testing.T) {
	git, home, sh := newGit(t)
	sh("git config --global user.name First; git config --global include.path more; git config --global github.token secret; echo 'echo >> ~/runs' > before")
	expect := func(name string, runs int) {
		t.Helper()
		settings, err := git.Settings(home+"/r/.git", home+"/r/.git")
		if got := len(sh("cat runs; ! grep -r secret cache")); Last(settings, "user.name") != name || got != runs || err != nil {
			t.Errorf("got %v and %v after %d runs", settings, err, got)
		}
	}
	expect("First", 1)
	expect("First", 1)
	sh("git config --global user.name Second")
	expect("Second", 2)
	sh("git config -f more user.name Included")
	expect("Included", 3)
}

func TestTimeoutReturnsAndIsNotRemembered(t *testing.T) {
	for name, before := range map[string]string{
		"git hangs":              "sleep 5",
		"a child keeps the pipe": "sleep 5 & exit",
		"the second try hangs":   `[ -z "$GIT_DIR" ] || exit 1; sleep 5`,
	} {
		t.Run(name, func(t *testing.T) {
			git, home, sh := newGit(t)
			sh("git config --global user.name Me; echo '" + before + "' > before")
			git.Timeout = 200 * time.Millisecond
			if _, err := git.Settings(home+"/r/.git", home+"/r/.git"); !errors.Is(err, ErrTimeout) {
				t.Errorf("got %v", err)
			}
			sh("echo > before")
			git.Timeout = 0
			if settings, err := git.Settings(home+"/r/.git", home+"/r/.git"); Last(settings, "user.name") != "Me" {
				t.Errorf("then got %v, %v", settings, err)
			}
		})
	}
}

func TestParseFollowsNoInclude(t *testing.T) {
	git, home, sh := newGit(t)
	sh("git config -f more a.b c")
	settings, err := git.Parse("[include]\npath = " + home + "/more\n[Core]\nPager = \"x\\ny\"\n")
	if len(settings) != 2 || settings[0].Included() != home+"/more" || Last(settings, "core.pager") != "x\ny" || err != nil {
		t.Errorf("got %v, %v", settings, err)
	}
	if settings, err := (Git{}).Parse("[a]\nb"); settings != nil || err != nil || (Git{}).Installed() {
		t.Errorf("with no git, got %v, %v", settings, err)
	}
}
