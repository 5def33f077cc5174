package homes

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/agent-container/agent-container/internal/console"
	"github.com/agent-container/agent-container/internal/paths"
	"github.com/agent-container/agent-container/vendors"
)

// oldHome fills the old home. $A and $B are two projects, and $A is a repository.
func (f fixture) oldHome(files map[string]string) string {
	f.write(f.root+"/a/.git/HEAD", "")
	old := f.home("a").Old()
	for name, content := range files {
		f.write(filepath.Join(old, name), strings.NewReplacer("$A", f.root+"/a", "$B", f.root+"/b").Replace(content))
	}
	return old
}

func (f fixture) upgrade(home Home, run ScriptRunner) (said string, err error) {
	var out strings.Builder
	_, err = home.Upgrade(f.Context(), run, console.Console{Out: io.Discard, Err: &out})
	return out.String(), err
}

func TestUpgradeTakesOnlyTheProjectsOwn(t *testing.T) {
	for agent, files := range map[string]map[string]string{
		"claude": {
			".claude/projects/p/1.jsonl": `{"type":"queued"}` + "\n" + `{"cwd":"$A/sub","sessionId":"1","text":"ours"}`, ".claude/file-history/1/f": "ours",
			".claude/projects/p/2.jsonl": `{"cwd":"$B","sessionId":"2","text":"theirs"}`, ".claude/file-history/2/f": "theirs",
			".claude/projects/p/3.jsonl": `{"cwd":"$A","sessionId":"..","text":"ours"}`, ".claude/projects/p/4.jsonl": "theirs, and no JSON",
			".claude/history.jsonl": `{"project":"$A","display":"ours"}` + "\n" + `{"project":"$B","display":"theirs"}`,
			".claude/.claude.json":  `{"projects":{"$A":{"x":"ours"},"$B":{"x":"theirs"}},"githubRepoPaths":{"theirs":[]}}`,
			".claude/settings.json": "ours", ".claude/backups/b": "theirs", ".codex/sessions/s": "theirs",
			".bash_history": "theirs", ".cache/c": "theirs", ".local/bin/tool": "ours", "sdk/tool": "ours",
		},
		"codex": {
			".codex/sessions/1/2/a.jsonl": `{"payload":{"id":"1","cwd":"$A"},"text":"ours"}`, ".codex/sessions/1/2/b.jsonl": `{"payload":{"id":"2","cwd":"$B"},"text":"theirs"}`,
			".codex/history.jsonl":  `{"session_id":"1","text":"ours"}` + "\n" + `{"session_id":"2","text":"theirs"}` + "\n" + `{"text":"theirs"}`,
			".codex/config.toml":    "# ours\n[projects.\"$B\"]\nx = 'theirs'\n[projects.\"$A\"]\nx = 'ours'\n[projects.'$B/c']\nx = 'theirs'\n[tui]\nx = 'ours'\n",
			".codex/state_5.sqlite": "theirs", ".codex/packages/p": "theirs",
		},
		"vibe": {
			".vibe/logs/session/1/meta.json": "{\n\"environment\": {\"working_directory\": \"$A\"}\n}", ".vibe/logs/session/1/messages.jsonl": "ours",
			".vibe/logs/session/2/meta.json": `{"environment":{"working_directory":"$B"}}`, ".vibe/logs/session/2/messages.jsonl": "theirs",
		},
		"undeclared": {".mine/login": "ours", ".mine/hooks/h": "ours", ".mine/chats": "theirs", ".local/share/mine/chats": "theirs", ".local/bin/tool": "ours", ".bashrc": "ours"},
	} {
		t.Run(agent, func(t *testing.T) {
			f := newFixture(t, agent)
			if f.vendor == nil {
				f.vendor = &vendors.Vendor{Name: "mine", State: ".mine", StateProtect: []string{"hooks"}, Login: vendors.Login{File: "login"}}
			}
			old := f.oldHome(files)
			before := allIn(old)
			said, err := f.upgrade(f.home("a"), nil)
			f.must(err)
			got := allIn(f.home("a").Dir())
			if strings.Contains(got, "theirs") || strings.Count(got, "ours") != strings.Count(before, "ours") {
				t.Errorf("the new home holds\n%s", got)
			}
			if allIn(old) != before || strings.Count(said, "\n") != 1 {
				t.Errorf("the old home changed, or it said %q", said)
			}
		})
	}
}

func TestUpgradeFollowsNoLinkAndMakesNoHardOne(t *testing.T) {
	f := newFixture(t, "claude")
	old, home := f.oldHome(map[string]string{"tool": "tool", ".claude/x": ""}), f.home("a")
	f.write(f.root+"/outside/p/1.jsonl", `{"cwd":"`+home.Project+`","text":"secret"}`)
	f.must(os.Symlink(f.root+"/outside", old+"/.claude/projects"))
	f.must(os.Symlink(f.root+"/outside/p/1.jsonl", old+"/.claude/history.jsonl"))
	f.must(os.Symlink("tool", old+"/alias"))
	f.must(syscall.Mkfifo(old+"/pipe", 0o600))
	f.write(f.root+"/venv/old/package", "package")
	home.Beside = map[string]string{f.root + "/venv/new": f.root + "/venv/old"}
	_, err := f.upgrade(home, nil)
	f.must(err)
	f.write(home.Dir()+"/alias", "changed")
	if got := allIn(home.Dir()); got != "tool=changed\n" || read(old+"/tool") != "tool" || read(f.root+"/venv/new/package") != "package" {
		t.Errorf("the new home holds %q, the old tool %q, and the rest %q", got, read(old+"/tool"), allIn(f.root+"/venv"))
	}
}

func TestUpgradeHappensOnce(t *testing.T) {
	f := newFixture(t, "claude")
	f.oldHome(map[string]string{"tool": "tool"})
	home := f.home("a")
	abandoned := filepath.Join(filepath.Dir(home.Dir()), stagingPrefix+"killed")
	f.write(abandoned+"/half", "")
	said := make([]string, 6)
	var runs sync.WaitGroup
	for i := range said {
		runs.Go(func() {
			var err error
			if said[i], err = f.upgrade(home, nil); err != nil || read(home.Dir()+"/tool") != "tool" {
				t.Errorf("a run has no whole home: %v", err)
			}
		})
	}
	runs.Wait()
	if all := strings.Join(said, ""); strings.Count(all, "has its own home") != 1 || paths.Exists(abandoned) {
		t.Errorf("it said %q, or half a home was left", all)
	}
}

func TestUpgradeOnFullQuotaLosesNothing(t *testing.T) {
	f := newFixture(t, "opencode")
	old, home := f.oldHome(map[string]string{"tool": "tool", ".local/share/opencode/opencode.db": "theirs"}), f.home("a")
	failing := func(err error) ScriptRunner {
		return func(context.Context, string, string, string) error { return err }
	}
	_, err := f.upgrade(home, failing(syscall.EDQUOT))
	if !errors.Is(err, syscall.EDQUOT) || !strings.Contains(err.Error(), old) || allIn(filepath.Dir(home.Dir())) != "" || !home.AwaitsUpgrade() {
		t.Fatalf("got %v, and %q was left", err, allIn(filepath.Dir(home.Dir())))
	}
	said, err := f.upgrade(home, failing(errors.New("no such table")))
	if err != nil || !strings.Contains(said, "no such table") || allIn(home.Dir()) != "tool=tool\n" {
		t.Errorf("got %v and %q, and the home holds %q", err, said, allIn(home.Dir()))
	}
}

func TestRemovedDotGitJoinsNoProject(t *testing.T) {
	f := newFixture(t, "claude")
	f.write(f.root+"/outer/.git", "")
	f.write(f.root+"/outer/inner/.git", "")
	inner := f.home("outer/inner")
	inner.Record()
	f.must(os.Remove(inner.Project + "/.git"))
	for _, dir := range []string{inner.Project, inner.Project + "/sub"} {
		if got := inner.Store.Project(dir, f.root); got != dir {
			t.Errorf("%s belongs to %s", dir, got)
		}
	}
}
