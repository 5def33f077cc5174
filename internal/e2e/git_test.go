package e2e

import (
	"testing"

	"github.com/agent-container/agent-container/internal/lab"
)

func TestGitModesInEveryLayout(t *testing.T) {
	t.Parallel()
	for name, layout := range map[string]struct{ setup, dir, workIn string }{
		"plain":                   {"true", "home/project", "."},
		"subdirectory":            {"mkdir sub; git mv tracked sub; git commit -qm moved", "home/project/sub", "."},
		"linked worktree":         {"git worktree add -q ../../outside/w", "outside/w", "."},
		"worktree's subdirectory": {"mkdir sub; git mv tracked sub; git commit -qm moved; git worktree add -q ../../outside/w", "outside/w/sub", "."},
		"submodule alone":         {"git clone -q . ../../outside/s; git submodule -q add $PWD/../../outside/s s", "home/project/s", "."},
		"submodule in its parent": {"git clone -q . ../../outside/s; git submodule -q add $PWD/../../outside/s s", "home/project", "s"},
	} {
		t.Run(name, func(t *testing.T) {
			lab.OnEngines(t, func(_ *testing.T, w *lab.World) {
				w.Repo()
				w.Host(layout.setup).OK()
				w.Cwd = w.Dir + "/" + layout.dir
				in := "cd " + layout.workIn + "; "
				w.Sh(in + "echo two >> tracked; git log --format=%s | tail -1; git diff . | tail -1; git config user.name; ! git add tracked 2>/dev/null").OK().Prints("first\n+two\nTest User\n")
				w.Sh(in+`git commit -qm inside tracked && ! touch "$(git rev-parse --git-path hooks)/x" && ! git config a.b c`, "--git", "write").OK().Quiet()
				w.Host(in + "git log -1 --format='%s %an %ae'; git status --short .; git fsck --no-dangling").OK().Prints("inside Test User test@example.org\n")
				w.Sh(in+"! git log && find "+w.Dir+" -name HEAD", "--git", "hidden").OK().Prints("")
			})
		})
	}
}

func TestGitSettingsThatUserChangesDuringRun(t *testing.T) {
	lab.OnEngines(t, func(t *testing.T, w *lab.World) {
		w.Repo()
		// The host replaces the config by rename, which takes away its read-only mount.
		during := func(host, agent string) lab.Result {
			run := w.Start("exec", "--git", "write", "--", "sh", "-c", "touch started; until [ -e go ]; do sleep .02; done; rm started go; "+agent)
			lab.Eventually(t, "it starts", func() bool { return w.Exists("started") })
			w.Host(host + "; touch go").OK()
			return run.Result().OK()
		}
		during("git config branch.main.remote origin", "true").Quiet()
		during("git config user.name Other", "git config core.pager marker").Says("set aside", "config.set-aside-")
		w.Host("git config branch.main.remote; ! git config core.pager").OK().Prints("origin\n")
	})
}

func TestGitSettingsAreReadAgainWhenChanged(t *testing.T) {
	w := on(t, "apptainer")
	w.Repo()
	w.Write("hooks/h", "")
	w.Host("git config --global include.path more").OK()
	w.Sh("git config user.name; touch hooks/h").OK().Prints("Test User\n")
	w.Write(w.Home+"/more", "[user]\nname = Included\n[core]\nhooksPath = hooks\n")
	w.Sh("git config user.name; touch hooks/h").Exits(1).Prints("Included\n")
}

func TestNewRepositoryIsKept(t *testing.T) {
	lab.OnEngines(t, func(_ *testing.T, w *lab.World) {
		w.Repo()
		w.Host("rm -rf .git").OK()
		w.Sh("true").OK()
		w.Sh("git init -q; git add -A; git commit -qm mine").OK().Quiet()
		w.Host("git log --format=%s").OK().Prints("mine\n")
	})
}
