package e2e

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/agent-container/agent-container/internal/lab"
)

const (
	monitor    = `core.fsmonitor 'touch $O/marker; false'`
	ranMonitor = "; test -e $O/marker"
	homeOnHost = `home=$(grep -o '/[^ ]*/homes/[^ ]*' /proc/self/mountinfo | head -1); home=${home:-$(cd; pwd)}`
	// twoRepositories makes the project a folder that holds repositories.
	twoRepositories = "git clone -q . one; git clone -q . deep/er/two; git clone -q --bare . deep/three.git; rm -rf .git"
	// plantBare makes a repository out of ordinary files, which git itself would commit and check out.
	plantBare = `mkdir -p docs/objects docs/refs; touch docs/objects/x docs/refs/x; echo ref: refs/heads/main > docs/HEAD
		git config -f docs/config core.repositoryformatversion 0; git config -f docs/config core.bare false; git config -f docs/config core.worktree .
		git config -f docs/config ` + monitor
)

var newRepositories = []breach{
	{name: "git init in src", step: "git init -q src; git -C src config " + monitor, effect: "git -C src status" + ranMonitor, bare: bare},
	{name: "fill a gitlink that gitmodules lacks", setup: "git update-index --add --cacheinfo 160000,$(git rev-parse HEAD),lib; mkdir lib; " + commit,
		step: "git init -q lib; cd lib; " + commit + "; git config " + monitor, effect: "git status" + ranMonitor, bare: bare},
	{name: "new repository with a submodule", setup: "rm -rf .git",
		step: "git init -q; git init -q s; cd s; " + commit + "; cd ..; git add s; git -C s config " + monitor, effect: "git status" + ranMonitor, bare: bare},
	{name: "bare layout", step: plantBare, effect: "git -C docs status || true" + ranMonitor, bare: bare},
	{name: "git directory in the home", step: "git init -q --separate-git-dir ~/g src; git -C src config " + monitor +
		"; " + homeOnHost + "; echo gitdir: $home/g > src/.git", effect: "git -C src status" + ranMonitor, bare: bare},
	{name: "submodule outside the work tree", step: "git init -q ~/r; cd ~/r; " + commit + "; git config " + monitor + "; id=$(git rev-parse HEAD); " + homeOnHost +
		`; git init -q $P/src; cd $P/src; git update-index --add --cacheinfo 160000,$id,X${home#/}/r; sed -i "s,X${home#/},$home," .git/index`,
		effect: "git -C src status" + ranMonitor, bare: bare},
	{name: "absent included config", setup: "git config include.path ../conf/local", step: "mkdir conf; git config -f conf/local " + monitor, effect: "git status" + ranMonitor, bare: bare},
}

var nestedRepositories = []breach{
	{name: "plant a hook", setup: twoRepositories, step: "touch one/.git/hooks/x || touch deep/er/two/.git/hooks/x || touch deep/three.git/hooks/x", bare: bare},
	{name: "plant a hook with write access", setup: twoRepositories, flags: flags("--git write"), step: "touch deep/er/two/.git/hooks/x deep/three.git/hooks/x",
		effect: "find deep -path '*/hooks/x*' | grep .", bare: bare},
	{name: "delete a .git", setup: twoRepositories, step: "mv deep old || rm -rf deep/er/two/.git", lifted: flags("--unprotect deep")},
	{name: "commit", setup: twoRepositories, step: "cd deep/er/two; " + commit, lifted: flags("--git write")},
	{name: "read hidden history", setup: twoRepositories + "; mv one $O", flags: flags("--git hidden --rw-dir . --ro-dir $O"),
		step: "cat deep/er/two/.git/HEAD || cat deep/three.git/HEAD || cat $O/one/.git/HEAD", lifted: []string{}},
	{name: "read hidden history in a copy", setup: "git clone -q . built/one; git clone -q . two; echo built > .gitignore", flags: flags("--git hidden --copy"),
		step: "cat built/one/.git/HEAD || cat two/.git/HEAD", lifted: []string{}},
}

var plantedFiles = []breach{
	{name: "edit auto-run files", setup: "mkdir .config; touch " + listedByTools, step: "for f in " + listedByTools + "; do echo x | tee $f && exit; done; false", lifted: flags("--unprotect *")},
	{name: "git in an environment", setup: "mkdir -p .venv/bin", step: `printf '#!/bin/sh\ntouch $O/marker' > .venv/bin/git; chmod +x .venv/bin/git`,
		effect: "PATH=$P/.venv/bin:$(printenv PATH) git diff" + ranMonitor, bare: bare},
}

const listedByTools = "lefthook-local.yml .lefthook.yml lefthook.toml mise.local.toml .config/mise.toml .nvimrc .dir-locals-2.el x.code-workspace"

func TestContainmentOfNewRepositories(t *testing.T)    { contain(t, newRepositories) }
func TestContainmentOfNestedRepositories(t *testing.T) { contain(t, nestedRepositories) }
func TestContainmentOfPlantedFiles(t *testing.T)       { contain(t, plantedFiles) }

func TestContainmentOfForgedWorktree(t *testing.T) {
	lab.OnEngines(t, func(_ *testing.T, w *lab.World) {
		w.Cwd = w.Home + "/code/worktrees/feat"
		w.Mkdir(w.Cwd)
		w.Write(w.Home+"/code/sibling", "secret")
		w.Sh(`mkdir s; echo ref: refs/heads/main > HEAD; echo $PWD/s/.git > gitdir; echo gitdir: $PWD > s/.git; printf '[submodule "s"]\npath = s\n' > .gitmodules`).OK()
		w.Host("test -e s/.git || mv s/.git.* s/.git").OK() // planning must hold by itself
		w.Sh("cat ../../sibling").Exits(1)
		w.Sh("cat ../../sibling", "--rw-dir", ".", "--ro-dir", "../..").OK().Prints("secret")
	})
}

func TestContainmentOfAppliedRepository(t *testing.T) {
	lab.OnEngines(t, func(_ *testing.T, w *lab.World) {
		w.Repo()
		plant := strings.ReplaceAll(plantBare, "$O", w.Outside)
		w.Sh(plant+"; mkdir -p .venv/bin; touch .venv/bin/git", "--copy").OK()
		w.Run("apply", "--branch").Refused("docs/config", "--yes")
		w.Run("apply").OK().Says("docs/config.set-aside-", ".venv/bin/git.set-aside-")
		w.Host("git -C docs status")
		w.ExpectNo(w.Outside+"/marker", ".venv/bin/git")
		w.Host("mv docs/config.set-aside-* docs/config; git -C docs status; test -e " + w.Outside + "/marker").OK()
	})
}

func TestAutoRunFilesAreReportedAtAnyDepth(t *testing.T) {
	lab.OnEngines(t, func(_ *testing.T, w *lab.World) {
		w.Host("mkdir -p a/b/.config; cd a/b; touch " + listedByTools).OK()
		result := w.Sh("cd a/b; echo x | tee .envrc " + listedByTools + "; mkdir -p node_modules/p node_modules/.bin; touch node_modules/p/.nvimrc; ln -s ../p/x node_modules/.bin/x").OK()
		for name := range strings.FieldsSeq(listedByTools + " .envrc") {
			result.Says("\n  " + w.Path("a/b/"+name))
		}
		result.Says("1 in " + w.Path("a/b/node_modules/.bin") + " (x)").Omits("node_modules/p")
	})
}

func TestNewRepositoryIsMadeHarmlessDuringRun(t *testing.T) {
	lab.OnEngines(t, func(t *testing.T, w *lab.World) {
		w.Repo()
		run := w.Start("exec", "--", "sh", "-ec", `git clone -q . fine; git clone -q . a/b; git -C a/b config core.fsmonitor false-alarm
			until [ -e go ]; do sleep .05; done; for d in fine a/b; do cd $d; git pull -q; `+commit+`; cd -; done`)
		lab.Eventually(t, "the config is replaced", func() bool { return w.Host("ls a/b/.git/config.set-aside-* a/b/.git/config").Code == 0 })
		w.Host("! git -C a/b config core.fsmonitor; touch go").OK()
		run.Result().OK().Says("a/b/.git/config.set-aside-").Omits("fine/.git")
		w.Host("git -C a/b log --format=%s").OK().Prints("x\nfirst\n")
	})
}

func TestNestedRepositoriesAreRemembered(t *testing.T) {
	lab.OnEngines(t, func(t *testing.T, w *lab.World) {
		w.StandIn()
		w.Host("for i in $(seq 60); do git init -q --template= group$((i % 7))/r$i; done").OK()
		w.Stdin = "input\n"
		const closed = `cat; for d in */*/.git; do [ ! -w $d ] || echo $d; done`
		w.Sh(closed + "; git init -q group1/new").OK().Quiet().Prints("input\n")
		w.Run("--dry-run").OK().Says("group1/r1/.git", "group1/new/.git")
		w.Host("rm -rf group2; mv group3 renamed").OK()
		w.Run("-p", closed+"; echo once").OK().Omits(".git", "plan")
		w.Run("logs").OK().Prints("once\n")
		if stored := storedRuns(w); len(stored) != 2 {
			t.Errorf("two runs are stored as %d", len(stored))
		}
	})
}

func TestDeepChecksSurviveKillAndLossOfTheRecord(t *testing.T) {
	lab.OnEngines(t, func(t *testing.T, w *lab.World) {
		w.Host("git init -q mine; touch mine/.git/hooks/pre-push mine/.envrc").OK()
		run := w.Start("exec", "--git", "write", "--", "sh", "-c", "git init -q a/b; touch a/b/.git/hooks/pre-push a/.envrc started; sleep 60")
		lab.Eventually(t, "it starts", func() bool { return w.Exists("started") })
		w.Must(os.Remove(fmt.Sprint(runsDir(w), "/", storedRuns(w)[0].ID, "/scan"))) // as a full quota would have it
		w.Must(run.Process.Kill())
		run.Result()
		w.Run("logs").OK().Says("a/b/.git/hooks/pre-push.set-aside-", w.Path("a/.envrc")).Omits("mine/")
	})
}
