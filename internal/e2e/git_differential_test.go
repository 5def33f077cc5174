package e2e

import (
	"fmt"
	"math/rand/v2"
	"regexp"
	"strings"
	"testing"

	"github.com/agent-container/agent-container/internal/lab"
)

// everydayGit makes sense in this order, and is also drawn from at random. $n is the number of the step.
var everydayGit = strings.Split(strings.TrimSpace(`
git status --short --branch
git log --format=%H%d -3
echo $n >> a.txt; git diff
git add a.txt
git diff --cached --stat
git commit -qm "edit $n"
echo $n > new$n; echo secret > local.env; echo $n > out.log; git add -A
git commit -qam "all $n"
git commit -q --amend -m "amended $n"
git show --stat --format=%H
git blame -s a.txt
git grep -n one -- a.txt b.txt
git mv b.txt c.txt
git rm -q dir/d.txt
git restore --staged --worktree dir/d.txt
git commit -qm "moved $n"
git mv c.txt b.txt && git commit -qm "back $n"
echo $n > intent$n; git add -N intent$n
git reset -q
git clean -fq -- 'intent*' 'new*'
chmod +x a.txt; ln -sf a.txt link$n; git add a.txt link$n; git commit -qm "modes $n"
echo "large $n" > data$n.bin; git add data$n.bin; git commit -qm "lfs $n"
touch -d 2001-01-01 model.bin; git commit -qam "touched $n"
git lfs ls-files
git tag v$n
git tag -a -m note release
git describe
git tag -d release
git tag -d old-tag
git branch topic
git switch -q topic
echo $n > dir/topic.txt; git add dir; git commit -qm "topic $n"
git checkout -q -
git merge -q --no-ff -m "merge $n" topic
git branch -d topic
git checkout -q other
cat model.bin
echo $n >> b.txt; git commit -qam "other $n"
git rebase -q main
git checkout -q main
git merge -q --ff-only other
git revert --no-edit HEAD
git cherry-pick side
git reset -q --hard HEAD~1
git reset -q --soft HEAD~1
git commit -qm "again $n"
git checkout -qb tracking origin/main
git branch -m tracking renamed
git branch -vv
git switch -q main
git branch -u origin/main
git branch --unset-upstream other
git branch -c other copy/of/other
git branch -D copy/of/other; git branch copy
git fetch -q origin
git pull -q --no-rebase --no-edit origin main
git remote add second ../second; git remote
echo $n >> a.txt; git stash -q
echo $n > untracked$n; git stash -qu -m "named $n"
git stash list --format=%H%gs
git stash pop -q
git stash drop -q
git stash apply -q
git restore a.txt b.txt
git checkout -q HEAD~1 -- a.txt
git reset -q --hard
git checkout -q --detach HEAD~1
git commit -q --allow-empty -m "detached $n"
git switch -qC rescued
git notes add -f -m "note $n"
git config sample.key $n; git config sample.key
git merge -q conflicting
git merge --abort
git rebase -q conflicting
git rebase --abort
git cherry-pick conflicting
git checkout -q --theirs a.txt && git add a.txt && git cherry-pick --continue
GIT_SEQUENCE_EDITOR='sed -i 2s/pick/fixup/' git rebase -qi HEAD~2
git format-patch -1 --stdout side | git am -q
git am --abort
git worktree add -q -b tree$n trees/$n && git -C trees/$n commit -q --allow-empty -m "in a work tree $n"
git pack-refs --all
git gc -q --prune=now
git reflog -1 --format=%H
git rev-parse --abbrev-ref HEAD @{upstream}
git ls-files --stage
git switch -q main
`), "\n")

// gitProject has protected, hidden, ignored and LFS files, and the first two differ between its branches.
const gitProject = `
git config --global core.excludesFile '~/ignored'; echo local.env > ~/ignored; git lfs install --skip-repo >/dev/null
mkdir -p ../run/project; cd ../run/project; git init -q; git lfs update >/dev/null; mkdir dir .vscode
seq 9 > a.txt; echo one | tee b.txt dir/d.txt .vscode/settings.json .env model.bin >/dev/null
printf '*.log\ntrees/\n' > .gitignore; echo '*.bin filter=lfs diff=lfs merge=lfs -text' > .gitattributes
printf '#!/bin/sh\necho "Hooked: yes" >> "$1"\n' > .git/hooks/commit-msg; chmod +x .git/hooks/commit-msg
git add -A; git commit -qm first; git tag -am old old-tag; git commit -q --allow-empty -m second
git switch -qc other; echo two | tee .vscode/settings.json .env model.bin >/dev/null; git commit -qam other
git switch -qc side main; echo side > side.txt; git add -A; git commit -qm side
git switch -qc conflicting main; echo clash >> a.txt; git commit -qam clash
git switch -q main; git clone -q --bare . ../origin; git remote add origin ../origin; git fetch -q; git branch -qu origin/other other
git -C ../origin branch -f main side; echo stashed >> b.txt; git stash -q
`

// gitOutcome is all that must agree afterwards, as the host's git sees it.
const gitOutcome = `
git for-each-ref --format='%(refname) %(objectname) %(upstream)' | grep -v ^refs/agent-container/
git stash list --format='%H %gs'; git rev-parse HEAD; git status --porcelain=v2 --branch; git ls-files --stage -t; git worktree list
git status | sed -n 2,3p; for tree in trees/*/; do test ! -e $tree || git -C $tree status --short; done
cat .env .vscode/settings.json; find .git/lfs/objects -type f | sort; git fsck --no-dangling 2>&1; git lfs fsck --objects
`

const fixedDates = "export GIT_AUTHOR_DATE='2020-01-01T00:00:00Z' GIT_COMMITTER_DATE='2020-01-01T00:00:00Z' GIT_EDITOR=true\n"

// sameAsBare runs steps on the host and then, from the same start, in a sandbox.
func sameAsBare(t *testing.T, w *lab.World, steps []string, pause string) {
	lab.Need(t, lab.Have("git-lfs"), "git-lfs")
	w.Repo()
	w.Host(fixedDates + gitProject + "cp -a ../../run ../../start").OK()
	lines := []string{fixedDates + "errors=$(mktemp)"}
	for n, step := range steps {
		lines = append(lines, fmt.Sprintf(`n=%d; echo step $n; { %s; } 2>>$errors; echo "exit $?"; %s`, n, step, pause))
	}
	script := strings.Join(append(lines, "cat $errors >&2; rm $errors"), "\n")
	w.Cwd = w.Home + "/run/project"
	bare := w.Command("sh", "-c", strings.ReplaceAll(script, "; "+pause+"\n", "\n")).Result().OK()
	want := bare.Stdout + w.Host(gitOutcome).OK().Stdout
	w.Host(`cd ~; rm -rf run; cp -a start run; git -C run/project status >/dev/null`).OK()
	inside := w.Sh(script, "--git", "write", "--hide", ".env", "--rw-dir", ".", "--ro-dir", "../origin", "--image", "host").OK()
	sparseLine := regexp.MustCompile(`You are in a sparse checkout.*\n\n`) // the manual lists this difference
	if got := sparseLine.ReplaceAllString(inside.Stdout, "") + w.Host(gitOutcome).Stdout; got != want {
		w.Write(w.Outside+"/bare", want)
		w.Write(w.Outside+"/inside", got)
		t.Errorf("%s\nscript:\n%s\ninside:\n%s", w.Host(`cd "$1"; diff -U2 bare inside`, w.Outside).Stdout, script, inside.Stderr)
	}
}

func TestGitInsideIsGitOutside(t *testing.T) {
	t.Parallel()
	// With a pause, the launcher delivers in the middle of things. Without one, it delivers all at the end.
	t.Run("in order", func(t *testing.T) {
		lab.OnEngines(t, func(t *testing.T, w *lab.World) { sameAsBare(t, w, everydayGit, "sleep 0.08") })
	})
	for seed := range uint64(6) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			lab.OnEngines(t, func(t *testing.T, w *lab.World) {
				random, steps := rand.New(rand.NewPCG(seed, uint64(len(w.Engine)))), make([]string, 40)
				for i := range steps {
					steps[i] = everydayGit[random.IntN(len(everydayGit))]
				}
				sameAsBare(t, w, steps, []string{"true", "sleep 0.05"}[seed%2])
			})
		})
	}
}
