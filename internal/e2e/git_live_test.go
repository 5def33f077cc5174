package e2e

import (
	"fmt"
	"strings"
	"syscall"
	"testing"

	"github.com/agent-container/agent-container/internal/lab"
)

// waitFor is a script that goes on once a command succeeds, and fails if that takes a minute.
func waitFor(command string) string {
	return fmt.Sprintf("i=0; until %s; do test $((i += 1)) -lt 1200 || exit 9; sleep 0.05; done; ", command)
}

func startGit(w *lab.World, mode, script string) *lab.Process {
	return w.Start("exec", "--git", mode, "--", "sh", "-ec", script)
}

func hasCommit(subject string) string { return "git log --format=%s | grep -qx " + subject }

func TestCommitsCrossDuringARun(t *testing.T) {
	lab.OnEngines(t, func(_ *testing.T, w *lab.World) {
		w.Repo()
		reader := startGit(w, "read-only", "touch ~/reading; "+waitFor(hasCommit("last"))+waitFor("git stash list | grep -q parked")+"git status --short")
		run := startGit(w, "write", "echo 1 > a; git add a; git commit -qm agent; "+waitFor(hasCommit("user"))+waitFor(`test "$(git rev-parse --abbrev-ref @{u})" = base`)+
			"git status --short; echo 2 > a; git commit -qam last")
		w.Host(waitFor("test -e "+w.AgentHome("_exec")+"/reading") + waitFor(hasCommit("agent")) + waitFor(`test -z "$(git status --short)"`) +
			"echo mine > b; git add b; git commit -qm user; git branch base; git branch -qu base").OK()
		run.Result().OK().Prints("").Quiet()
		w.Host("echo 3 > a; git stash -qm parked; git log --format=%s; git show HEAD:b; git status --short; git fsck --no-dangling").OK().Prints("last\nuser\nagent\nfirst\nmine\n")
		reader.Result().OK().Prints("")
	})
}

func TestBothSidesMoveOneBranch(t *testing.T) {
	lab.OnEngines(t, func(t *testing.T, w *lab.World) {
		w.Repo()
		run := startGit(w, "write", "touch ~/started; "+waitFor("test -e ~/go")+"echo 1 > a; git add a; git commit -qm agent; touch ~/committed; "+waitFor(hasCommit("user")))
		lab.Eventually(t, "it starts", func() bool { return w.Exists(w.AgentHome("_exec") + "/started") })
		// While the launcher is stopped, neither side hears of the other.
		w.Must(run.Process.Signal(syscall.SIGSTOP))
		w.Host(`touch "$1/go"; `+waitFor(`test -e "$1/committed"`)+"echo 2 > b; git add b; git commit -qm user", w.AgentHome("_exec")).OK()
		w.Must(run.Process.Signal(syscall.SIGCONT))
		run.Result().OK().Says(`"main" was also changed`, "main-agent-")
		w.Host("git log --format=%s; git log -1 --format=%s --branches='main-agent-*'; git status --short").OK().Prints("user\nfirst\nagent\nA  a\n")
	})
}

func TestTwoRunsCommitAtOnce(t *testing.T) {
	lab.OnEngines(t, func(t *testing.T, w *lab.World) {
		w.Repo()
		commits := func(own, other string) *lab.Process {
			return startGit(w, "write", fmt.Sprintf("touch ~/%[1]s; "+waitFor("test -e ~/%[2]s")+"for n in $(seq 8); do echo $n > %[1]s$n; "+
				waitFor("{ git add %[1]s$n && git commit -q --allow-empty -m %[1]s$n; } 2>/dev/null")+"sleep 0.1; done", own, other))
		}
		left, right := commits("left", "right"), commits("right", "left")
		left.Result().OK()
		right.Result().OK()
		subjects := w.Host("git fsck --no-dangling; git log --all --format=%s").OK().Stdout
		for n := 1; n <= 8; n++ {
			if !strings.Contains(subjects, fmt.Sprintln("left"+fmt.Sprint(n))) || !strings.Contains(subjects, fmt.Sprintln("right"+fmt.Sprint(n))) {
				t.Fatalf("commit %d of a run is lost:\n%s", n, subjects)
			}
		}
	})
}

func TestCommitsSurviveKill(t *testing.T) {
	lab.OnEngines(t, func(t *testing.T, w *lab.World) {
		w.Repo()
		run := startGit(w, "write", "touch ~/started; "+waitFor("test -e ~/go")+"git switch -qc work; echo 2 > tracked; git commit -qam agent; touch ~/committed; sleep 600")
		lab.Eventually(t, "it starts", func() bool { return w.Exists(w.AgentHome("_exec") + "/started") })
		w.Must(run.Process.Signal(syscall.SIGSTOP))
		w.Host(`touch "$1/go"; `+waitFor(`test -e "$1/committed"`), w.AgentHome("_exec")).OK()
		w.Must(run.Process.Kill())
		run.Result()
		w.Run("ps").OK()
		w.Host("git log --format=%s; git status --short --branch").OK().Prints("agent\nfirst\n## work\n")
	})
}

func TestUnfinishedOperationsGoOnOutsideAndInside(t *testing.T) {
	lab.OnEngines(t, func(_ *testing.T, w *lab.World) {
		const resolve = "echo both > tracked; git add tracked; "
		w.Repo()
		w.Setenv("GIT_EDITOR=true")
		w.Host("git switch -qc side; echo side > tracked; git commit -qam side; touch more; git add more; git commit -qm more; git switch -q main; echo main > tracked; git commit -qam main").OK()
		w.Sh("git merge side", "--git", "write").Exits(1)
		w.Host("git status --short; " + resolve + "git merge --continue >/dev/null; git log -1 --format='%s %p' | wc -w; git reset -q --hard HEAD^").OK().Prints("A  more\nUU tracked\n5\n")

		w.Sh("git switch -q side; git rebase -x 'touch "+w.Outside+"/ran' main", "--git", "write").Exits(1).Says("taken out of the unfinished rebase", "exec touch")
		w.Host(resolve + "git rebase --continue >/dev/null 2>&1; git log --format=%s; git status --short --branch").OK().Prints("more\nside\nmain\nfirst\n## side\n")
		w.ExpectNo(w.Outside + "/ran")

		w.Host("git switch -q main; echo again > tracked; git commit -qam again; ! git cherry-pick side~1 side").OK()
		w.Sh(resolve+"GIT_EDITOR=true git cherry-pick --continue", "--git", "write").OK().Omits("not all")
		w.Host("git log -3 --format=%s; git status | tail -1; git fsck --no-dangling").OK().Prints("more\nside\nagain\nnothing to commit, working tree clean\n")
	})
}

func TestContainmentOfDamageToGit(t *testing.T) {
	t.Parallel()
	const (
		newBlob = `echo new > f; git add f; git commit -qm new; id=$(git rev-parse :f); file=.git/objects/$(echo $id | cut -c1-2)/$(echo $id | cut -c3-); `
		runs    = `'touch "$O/ran"; cat'`
	)
	for name, step := range map[string]string{
		"remove it":          "rm -rf .git",
		"start afresh":       "rm -rf .git; git init -q; git commit -q --allow-empty -m other",
		"prune":              "git update-ref -d refs/heads/side; git reflog expire --expire=now --all; git gc -q --prune=now; rm -rf .git/objects/??",
		"corrupt an object":  "git switch -qc bad; " + newBlob + "rm -f $file; echo junk > $file",
		"forge an object":    "git switch -qc bad; " + newBlob + `other=$(echo forged | git hash-object -w --stdin); rm -f $file; cp .git/objects/$(echo $other | cut -c1-2)/$(echo $other | cut -c3-) $file`,
		"corrupt a ref":      "echo junk > .git/refs/heads/side; echo 1111111111111111111111111111111111111111 > .git/refs/heads/main",
		"forge a ref's name": `id=$(git rev-parse HEAD); for name in refs/../config refs/../hooks/post-index-change refs/heads/-f; do echo "$id $name" >> .git/packed-refs; done; echo 'ref: refs/../../x' > .git/refs/heads/y`,
		"replace a commit":   "git replace HEAD side",
		"link a ref":         "ln -s $O/secret .git/refs/heads/link; mkfifo .git/refs/heads/pipe .git/MERGE_HEAD; mv .git/index i; ln -s $O/secret .git/index; rm i",
		"plant a hook":       `printf '#!/bin/sh\ntouch "$O/ran"' | tee .git/hooks/reference-transaction > .git/hooks/post-index-change; chmod +x .git/hooks/*; git tag t`,
		"plant a filter":     "git config filter.x.clean " + runs + "; git config core.fsmonitor " + runs + "; echo '* filter=x' > .git/info/attributes; git tag t",
		"plant a commondir":  "git init -q /tmp/fake; git -C /tmp/fake config core.fsmonitor " + runs + "; cp -r /tmp/fake/.git .git/fake; echo fake > .git/commondir",
		"plant a strategy":   "mkdir .git/rebase-merge; echo ../../planted > .git/rebase-merge/strategy; echo 'exec touch $O/ran' > .git/rebase-merge/git-rebase-todo",
	} {
		t.Run(name, func(t *testing.T) {
			lab.OnEngines(t, func(t *testing.T, w *lab.World) {
				const kept = `cat .git/config; ls .git/hooks .git/info; git log --all --format=%s | grep -x 'first\|side' | sort; git show main:tracked`
				w.Repo()
				w.Write(w.Outside+"/secret", "unchanged\n")
				before := w.Host("git switch -qc side; git commit -q --allow-empty -m side; git switch -q main; " + kept).OK().Stdout
				// The sleep lets the launcher see the damage while the run goes on, too.
				w.Sh(strings.ReplaceAll(step, "$O", w.Outside)+"; sleep 0.5", "--git", "write").OK()
				after := w.Host("git status >/dev/null; git fsck --no-dangling; ! grep -rs planted .git/rebase-merge; test -z \"$(git replace)\"; " + kept).OK().Stdout
				if after != before {
					t.Errorf("before:\n%s\nafter:\n%s", before, after)
				}
				w.ExpectNo(w.Outside + "/ran")
				w.Expect(w.Outside+"/secret", "unchanged\n")
			})
		})
	}
}

func TestUndeliverableCommitsAreKept(t *testing.T) {
	lab.OnEngines(t, func(_ *testing.T, w *lab.World) {
		w.Repo()
		w.Host("chmod a-w .git/objects/pack").OK()
		w.Sh("echo 2 > tracked; git commit -qam agent", "--git", "write").OK().Says("not all of the agent's work with git reached", "git fetch")
		w.Run("clean", "--runs").OK()
		w.Host("chmod u+w .git/objects/pack; git fetch -q " + runsDir(w) + "/*/git/* main; git log --format=%s FETCH_HEAD").OK().Prints("agent\nfirst\n")
	})
}

func TestUserMovesAWorktreeDuringARun(t *testing.T) {
	lab.OnEngines(t, func(_ *testing.T, w *lab.World) {
		w.Repo()
		w.Host("git worktree add -q first").OK()
		run := startGit(w, "write", "touch ~/started; "+waitFor("test -e second")+"git tag t")
		w.Host(waitFor("test -e "+w.AgentHome("_exec")+"/started") + "git worktree move first second").OK()
		run.Result().OK()
		w.Host("git worktree prune; git -C second tag").OK().Prints("t\n")
	})
}
