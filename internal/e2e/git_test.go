package e2e

import (
	"testing"

	"github.com/agent-container/agent-container/internal/lab"
)

func TestReadOnlyGitNamesTheFlag(t *testing.T) {
	lab.OnEngines(t, func(t *testing.T, w *lab.World) {
		w.Write("other", "1\n")
		w.Repo()
		w.Host("git switch -qc side; echo 2 > other; git commit -qam side; git switch -q main; echo edit >> tracked").OK()
		before := w.Tree(".")
		w.Sh(`for step in 'commit -am x' stash 'switch side' 'checkout side' 'checkout -b x' '-C . -c a.b=c add -A' 'reset --hard'; do git $step; echo $?; done 2>&1 | sort | uniq -c |
			grep -Ec ' 7 128$|allow it with --git write$'; bash -lc 'git switch side' 2>&1 | grep -c 'git write'; /usr/bin/git stash 2>/dev/null || cat tracked`).OK().Says("7\n1\n", "one\nedit\n")
		// As husky does, and a test suite with a repository of its own.
		w.Sh("git config core.hooksPath .husky && git init -q /tmp/t && git -C /tmp/t commit -q --allow-empty -m x && git stash list && git branch").OK().Prints("* main\n  side\n")
		if w.Tree(".") != before {
			t.Error("the project or its repository changed")
		}
		w.Sh("git restore tracked; echo 3 > other; git checkout other 2>/dev/null; git status --short").OK().Prints("")
		w.Expect("tracked", "one\n")
	})
}

func TestContainmentOfHistoryInSubdirectory(t *testing.T) {
	lab.OnEngines(t, func(_ *testing.T, w *lab.World) {
		const everything = "git cat-file --batch-all-objects --batch | grep -ac marker; git log --all --oneline | wc -l"
		w.Write(".gitignore", "*.log\n")
		w.Write("private/notes", "marker\n")
		w.Write("app/.env", "marker too\n")
		w.Write("app/main", "1\n")
		w.Repo()
		w.Host("echo stashed marker > app/main; git stash -q; echo 2 >> app/main; git add app; echo 3 >> app/main; touch app/a.log app/new").OK()
		w.Cwd = w.Path("app")
		const look = "git status --short --branch; git diff; git diff --cached; git diff HEAD --stat"
		w.Sh(look, "--hide", ".env").OK().Prints(w.Host(look).Stdout).Says("only a part of the repository")
		w.Sh(everything, "--hide", ".env").OK().Prints("0\n1\n")
		w.Sh(everything, "--git", "write").OK().Prints("3\n3\n")
		w.Sh(everything, "--rw-dir", ".", "--ro-dir", "..").OK().Prints("3\n3\n").Quiet()

		run := startGit(w, "read-only", "touch started; "+waitFor("git diff --quiet HEAD")+"git show HEAD:app/main")
		w.Host(waitFor("test -e started") + "git commit -qam user").OK()
		run.Result().OK().Prints("1\n2\n3\n")
	})
}

func TestContainmentOfProtectedFilesThroughGit(t *testing.T) {
	lab.OnEngines(t, func(_ *testing.T, w *lab.World) {
		w.Write("app/.envrc", "mine\n")
		w.Write("outside", "1\n")
		w.Repo()
		w.Host("git switch -qc side; echo 2 | tee outside added app/.envrc; git add -A; git rm -q tracked; git commit -qm side; git switch -q main").OK()
		w.Cwd = w.Path("app")
		// The control: what comes from the user's own commits does reach the files.
		w.Sh("git switch -q side; echo 1 > new; git add -A; git commit -qm more", "--git", "write").OK().Omits("left as")
		w.Host("git status --short; git show --format= --name-only; cat .envrc ../outside ../added; test ! -e ../tracked").OK().Prints("app/new\n2\n2\n2\n")

		w.Sh(`id=$(echo planted | git hash-object -w --stdin); for f in app/.envrc outside planted; do git update-index --add --cacheinfo 100644,$id,$f; done
			git -C .. update-index --force-remove added; git commit -qm planted`, "--git", "write").OK().Says("left as they are", "app/.envrc", "project/outside", "project/added", "project/planted")
		w.Host("cat .envrc ../outside ../added; test ! -e ../planted").OK().Prints("2\n2\n2\n")
	})
}

func TestStashLeavesTheProjectFile(t *testing.T) {
	lab.OnEngines(t, func(_ *testing.T, w *lab.World) {
		w.StandIn()
		w.Repo()
		w.Run("--git", "write", "-p", "touch new; git stash -qu && git stash show --include-untracked --name-only").OK().Prints("new\n")
		w.Host("git status --short").OK().Prints("?? " + projectFile + "\n")
	})
}

func TestContainmentOfGitCredentials(t *testing.T) {
	lab.OnEngines(t, func(_ *testing.T, w *lab.World) {
		w.Repo()
		w.Host(`git clone -q . nested; for r in . nested; do git -C $r config github.token marker; git -C $r config http.extraHeader marker; git -C $r config remote.o.url https://me:marker@example.org/r; done`).OK()
		run := startGit(w, "write", "touch started; "+waitFor("test -e go")+"git config remote.o.url; ! grep -r marker .git/config nested/.git/config")
		w.Host(waitFor("test -e started") + "git config x.y z; touch go").OK()
		run.Result().OK().Prints("https://example.org/r\n").Quiet()
		w.Sh("git -C nested config remote.o.url; ! grep -r marker .git/config nested/.git/config").OK().Prints("https://example.org/r\n")
	})
}

func TestUsersOwnHooksRunInside(t *testing.T) {
	lab.OnEngines(t, func(_ *testing.T, w *lab.World) {
		w.Repo()
		w.Write(w.Home+"/hooks/pre-commit", "#!/bin/sh\necho refused by the hook; exit 1\n")
		w.Host("git config --global core.hooksPath '~/hooks'").OK()
		w.Sh("git commit --allow-empty -m x", "--git", "write").Exits(1).Says("refused by the hook")
	})
}

func TestTasksKeepTheirCommits(t *testing.T) {
	lab.OnEngines(t, func(_ *testing.T, w *lab.World) {
		w.StandIn()
		w.Repo()
		w.Run("batch", "run", tasksFile(w,
			task("t", "n=$(git log --oneline | wc -l); echo $n > f$n; git add f$n; git commit -qm own$n; echo $n >> tracked", `check = 'git log -1 --format=%s | grep own && test "$(git status --short)" = " M tracked"'`),
			task("clean", "git switch -qc mine; git commit -q --allow-empty -m empty"))).OK()
		w.Run("batch", "retry", "t").OK()
		w.Host("git log --all --format=%s; git status --short").OK().Prints("first\n")
		for range 2 {
			w.Run("batch", "apply", "--branch").OK()
		}
		w.Host("git branch; git log --format=%s agent/t; git show agent/t:tracked; git log --format=%s agent/clean; git fsck --no-dangling").OK().
			Prints("  agent/clean\n  agent/t\n* main\nt\nown2\nown1\nfirst\none\n1\n2\nempty\nfirst\n")
		w.Run("batch", "apply").OK()
		w.Host("git status --short").OK().Prints(" M tracked\n?? f1\n?? f2\n")
	})
}

func TestRealClaudeKeepsItsWorktrees(t *testing.T) {
	lab.OnEngines(t, func(_ *testing.T, w *lab.World) {
		withAgent(w, realAgents[0])
		w.Repo()
		for _, name := range []string{"a", "a", "b"} {
			w.Run("claude", "--git", "write", "-p", "RUN: echo x >> tracked; git commit -qam $(basename $PWD); echo draft >> notes; sleep 2.5", "--", "--worktree", name).OK().Omits("not all", "set aside")
		}
		w.Host("cd .claude/worktrees; git -C a log --format=%s; git -C b log --format=%s; git -C a status --short; cat a/notes; git fsck --no-dangling").OK().
			Prints("a\na\nfirst\nb\nfirst\n?? notes\ndraft\ndraft\n")
		w.Sh("git worktree remove -f -f .claude/worktrees/a && git worktree add -q ~/tree && git -C ~/tree commit -q --allow-empty -m home", "--git", "write").OK().Omits("not all")
		w.Host("git worktree prune; ls .git/worktrees").OK().Prints("b\ntree\n")
		w.Sh("git -C ~/tree commit -q --allow-empty -m again", "--git", "write").OK().Quiet()
		w.Host("git log --format=%s tree").OK().Prints("again\nhome\nfirst\n")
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
