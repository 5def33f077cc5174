package undo

import (
	"os"
	"strings"
	"testing"

	"github.com/agent-container/agent-container/internal/changes"
	"github.com/agent-container/agent-container/internal/scan"
)

const removeAll = "find . -mindepth 1 -maxdepth 1 -not -name .git -exec rm -rf {} +"

func TestCleanFilesComeFromGitInEveryLayout(t *testing.T) {
	const files = "mkdir -p src/deep; echo CLEAN-a >src/a; echo CLEAN-b >src/deep/b; echo CLEAN-c >src.c; chmod 750 src.c; ln -s CLEAN-target link"
	for name, setup := range map[string]string{
		"plain":                  files + commit,
		"version 4":              files + commit + "git update-index --index-version 4",
		"split":                  files + commit + "git update-index --split-index; echo CLEAN-d >new; sleep .02; git add new",
		"sha256":                 "git init -q --object-format=sha256; " + files + commit,
		"extended":               files + commit + "echo mine >new; git add -N new",
		"copied":                 files + commit + "touch src/a src.c",
		"packed":                 files + commit + "git gc -q",
		"crlf":                   "git init -q; git config core.autocrlf true; " + files + commit + "rm src/a; git checkout src/a; grep -q '\r' src/a",
		"linked":                 "mkdir ../main; cd ../main; " + files + commit + "git worktree add -q ../project",
		"subdirectory":           files + "; cd .." + commit,
		"tracked though ignored": files + commit + "echo src/ >.gitignore",
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, "("+setup+"); echo mine >untracked")
			before := w.tree()
			run, end := w.begin()
			says(t, w.stored(), "mine", "!CLEAN")
			w.sh(removeAll)
			end()
			says(t, w.report, "untracked", "!src/a", "!src.c")
			w.undo(run)
			w.expect(before)
		})
	}
}

func TestFilesThatDifferFromTheirBlobsComeBackExactly(t *testing.T) {
	for name, setup := range map[string]string{
		"mixed endings":    `echo '* text=auto' >.gitattributes; printf 'a\r\nb\n' >f; printf 'a\r\nb\r\n' >g` + commit,
		"same-size filter": `git init -q; git config filter.up.clean 'tr a-z A-Z'; mkdir d; echo '*.txt filter=up' >d/.gitattributes; echo lower >d/f.txt` + commit,
		"filter by macro":  `git init -q; git config filter.up.clean 'tr a-z A-Z'; printf '[attr]loud filter=up\nf loud\n' >.git/info/attributes; echo lower >f` + commit,
		"ident":            `echo 'f ident' >.gitattributes; echo '$Id$' >f` + commit + "rm f; git checkout f; sleep .02; git status",
		"encoding":         `echo 'f working-tree-encoding=UTF-16LE' >.gitattributes; printf 'a\0b\0' >f` + commit,
		"assumed":          "echo old >f" + commit + "git update-index --assume-unchanged f; echo new >f",
		"backdated":        "echo old >f; touch -d 2020-01-01 f" + commit + "git config core.trustctime false; echo new >f; touch -d 2020-01-01 f",
		"conflict":         "echo 1 >f" + commit + "git checkout -qb other; echo 2 >f; git commit -qam 2; git checkout -q -; echo 3 >f; git commit -qam 3; ! git merge other",
		"damaged index":    "echo 1 >f" + commit + "truncate -s 40 .git/index",
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, setup)
			settle()
			w.roundTrip(removeAll)
		})
	}
}

func TestLargeFilesComeFromGitAndLFS(t *testing.T) {
	withLimits(t, func() { limits.file = 1000 })
	w := newWorld(t, `git init -q; seq 1000 >plain; seq 2000 >model; echo 'model filter=lfs' >.gitattributes
		oid=$(sha256sum model | cut -c-64); dir=.git/lfs/objects/$(echo $oid | sed -E 's,(..)(..).*,\1/\2,'); mkdir -p $dir; cp model $dir/$oid
		git config filter.lfs.clean "cat >/dev/null; printf 'version v1\noid sha256:$oid\nsize 8893\n'"`+commit)
	w.roundTrip("rm plain model")
}

func TestCommitsAndPruningAfterwardsCostNothing(t *testing.T) {
	w := newWorld(t, "echo one >f; echo one >staged"+commit+"echo two >staged; sleep .02; git add staged")
	w.gitWrite = true
	before := w.tree()
	run := w.run("git reset -q --hard; git gc -q --prune=now; echo agent >f; git commit -qam agent")
	says(t, w.report, "puts back staged")
	w.sh("git checkout -q --orphan fresh; git commit -qm fresh; git branch -D master; git reflog expire --expire=now --all; git gc -q --prune=now")
	repository := w.sh("find .git -type f -exec cksum {} +")
	w.undo(run)
	w.expect(before)
	says(t, w.sh("find .git -type f -exec cksum {} +"), repository)
}

func TestARepositoryThatTheAgentCanRemoveIsNotReliedOn(t *testing.T) {
	w := newWorld(t, "mkdir inner; cd inner; echo content >f"+commit)
	said := w.undo(w.run("rm -rf inner"))
	says(t, w.sh("cat inner/f; ls -A inner"), "content", "!.git")
	says(t, said, "!.git")
}

func TestASubmodulesOwnObjectsServe(t *testing.T) {
	w := newWorld(t, "mkdir inner; cd inner; echo CLEAN >f; echo out/ >.gitignore; mkdir out; echo BUILT >out/x"+commit+"echo mine >g; cd .."+commit)
	w.roots = []scan.Root{{Path: w.dir, Skip: changes.PathSet{".git": true, "inner/.git": true}}}
	w.run("true")
	says(t, w.stored(), "mine", "!CLEAN", "!BUILT")
	w.sh("echo changed >inner/f; cd inner; git commit -qam changed")
	before := w.sh("cat inner/f inner/g")
	w.undo(w.run("rm inner/f inner/g"))
	says(t, w.sh("cat inner/f inner/g"), before)
}

func TestNoConfiguredCommandRuns(t *testing.T) {
	w := newWorld(t, "echo one >f; echo two >g; echo '* filter=x diff=x' >.gitattributes"+commit+`
		ran="touch $PWD/../ran"; for key in core.fsmonitor filter.x.clean filter.x.smudge diff.x.textconv diff.external core.sshCommand core.pager; do git config $key "$ran; false"; done
		git config remote.origin.url nowhere:x; git config remote.origin.promisor true; git config extensions.partialClone origin; git config core.repositoryFormatVersion 1`)
	w.gitWrite = true
	run := w.run("id=$(git rev-parse HEAD:g); rm f g .git/objects/$(echo $id | sed 's,..,&/,')")
	says(t, w.undo(run), "restore f", "g: git does not have it")
	if _, err := os.Stat(w.dir + "/../ran"); err == nil {
		t.Fatal("a command of the repository ran")
	}
	w.sh("git status || true; test -e ../ran")
}

func TestAReplacedObjectIsNotRestored(t *testing.T) {
	w := newWorld(t, "echo one >f; echo two >g; echo three >h"+commit)
	w.gitWrite = true
	said := w.undo(w.run(`at() { echo .git/objects/$(git rev-parse HEAD:$1 | sed 's,..,&/,'); }; cp -f $(at h) $(at f); rm -f $(at g); echo junk >$(at g); rm f g h`))
	says(t, said, "restore h", "f: git does not have it", "g: git does not have it")
	if names := strings.Fields(w.sh("ls")); len(names) != 1 {
		t.Fatalf("there are %q", names)
	}
}

func TestADirectoryThatItsRepositoryIgnoresIsCovered(t *testing.T) {
	newWorld(t, "mkdir d; echo mine >d/f; cd ..; echo project >.gitignore"+commit).roundTrip("rm -r d")
}
