package merge

import (
	"context"
	"path/filepath"
	"strings"
	"testing"

	"github.com/agent-container/agent-container/internal/merge/treetest"
)

type project struct {
	*world
	Repository
	head string
}

// newProject runs script in a new repository with the committed files.
func newProject(t *testing.T, committed files, script string) *project {
	p := &project{world: newWorld(t, committed, nil)}
	p.Repository = Repository{Programs: treetest.Programs(treetest.Identity...), GitDir: p.path(".git"), WorkTree: p.Workspace}
	p.head = strings.TrimSpace(p.shell("git init -q -b main; git add -A; " + script + " git commit -qm start >/dev/null && git rev-parse HEAD || true"))
	return p
}

func (p *project) source(name string, before, edits files) BranchSource {
	return BranchSource{Source: Source{name, treetest.Set(p.t, before, before.With(edits))}, Base: p.head, Message: "Do the task"}
}

// branch checks that only refs and objects change.
func (p *project) branch(sources ...BranchSource) ([]Branched, error) {
	p.t.Helper()
	const look = "cat .git/HEAD; cksum .git/index 2>&1 || true; ls .git | grep -v logs"
	before, tree := p.shell(look), treetest.Read(p.t, p.Workspace)
	all, err := Branch(context.Background(), p.Repository, "agent/", sources)
	if now := p.shell(look); now != before {
		p.t.Fatalf("the repository was:\n%s\nand is:\n%s", before, now)
	}
	p.expect(tree)
	p.shell("git fsck --strict")
	return all, err
}

func (p *project) one(source BranchSource) Branched {
	p.t.Helper()
	all, err := p.branch(source)
	check(p.t, err)
	return all[0]
}

func (p *project) prints(script, want string) {
	p.t.Helper()
	if got := strings.Join(strings.Fields(p.shell(script)), " "); got != want {
		p.t.Fatalf("%s: got %q, want %q", script, got, want)
	}
}

func TestBranchHoldsWhatGitAddWould(t *testing.T) {
	base := files{
		"dos": text("a\r\n"), "x.auto": text("a\r\n"), "gone": text("1"), "file": text("1"), "dir/f": text("1"), "secret.up": text("a\n"),
		"clean": withMode(0o755, "#!/bin/sh\ntr a-z A-Z\n"),
	}
	attributes := files{".gitattributes": text("* text=auto\n*.up filter=upper\n*.raw -text\n*.txt text\n*.sh !text eol=lf\n*.auto eol=lf\n")}
	edits := files{
		"dos": text("a\r\nb\r\n"), "unix": text("a\r\n"), "x.raw": text("a\r\n"), "x.txt": text("\x00\r\n"), "gone": gone, "file": gone, "file/f": withMode(0o700, "2"), "dir/f": gone,
		"x.sh": text("\x00\r\n"), "x.auto": text("b\r\n"), "dir": link("file"), "secret.up": text("b\n"), "caf\xe9\n": text("\x00\r\n"),
	}
	for _, format := range []string{"sha1", "sha256"} {
		p := newProject(t, base, "rm -rf .git; git init -q --object-format="+format+"; git add -A; git config filter.upper.clean ./clean;")
		attributes.Write(t, p.Workspace)
		p.head = strings.TrimSpace(p.shell("git add --renormalize secret.up; git add .gitattributes; git commit -qm more; git rev-parse HEAD"))
		b := p.one(p.source("task", base, files{"ignored/out": text(""), "new": text("")}))
		p.prints("git ls-tree -r "+b.Branch+" ignored", "")
		b = p.one(p.source("task", base, edits))
		p.shell("rm -r gone file dir")
		edits.With(nil).Write(t, p.Workspace)
		p.prints("git add -A; git diff --cached --name-status "+b.Branch+"; git log --format=%an:%s "+b.Branch, "Ada:Do the task Ada:more Ada:start")
	}
}

func TestBranchRunsNothingOfTheAgentAndNoHook(t *testing.T) {
	p := newProject(t, files{"f": text("1")}, "")
	ran := filepath.Join(p.root, "ran")
	p.shell(`for h in reference-transaction post-index-change pre-commit post-commit monitor; do printf '#!/bin/sh\necho $0 >>` + ran + `\n' >.git/hooks/$h; chmod +x .git/hooks/$h; done
git config filter.mark.clean .git/hooks/monitor; git config core.splitIndex true`)
	p.Programs = treetest.Programs(append([]string{"GIT_CONFIG_COUNT=1", "GIT_CONFIG_KEY_0=core.fsmonitor", "GIT_CONFIG_VALUE_0=.git/hooks/monitor", "GIT_INDEX_FILE=" + ran}, treetest.Identity...)...)
	p.one(p.source("task", nil, files{".gitattributes": text("* filter=mark text\n"), "new": text("a\r\n")}))
	p.prints("test ! -e "+ran+"; git cat-file -s agent/task:new", "3")
}

func TestBranchSeparatesTheUsersEdits(t *testing.T) {
	committed := files{"f": text("1\n"), "other": text("1\n"), "deleted": text("1\n")}
	p := newProject(t, files{"sub/f": committed["f"], "sub/other": committed["other"], "sub/deleted": committed["deleted"], "top": text("")}, "")
	p.Prefix = "sub"
	submitted := committed.With(files{"f": text("1\nuser\n"), "other": text("2\n"), "deleted": gone})
	source := p.source("task", submitted, files{"f": text("1\nuser\nagent\n"), "deleted/new": text("1\n")})
	b := p.one(source)
	p.prints("git show --format= --no-renames --numstat "+b.Branch, "1 0 sub/deleted/new 1 0 sub/f")
	p.prints("git show --format=%s --numstat "+b.Branch+"^", "Uncommitted changes that the task started from 0 1 sub/deleted 1 0 sub/f")
	if again := p.one(source); !b.Uncommitted || !again.Existed || again.Commit != b.Commit {
		t.Errorf("got %+v, and then %+v", b, again)
	}
}

func TestBranchStoresLargeFilesAsPointers(t *testing.T) {
	if _, err := treetest.Programs().Find("git-lfs"); err != nil {
		t.Skip("git-lfs is not installed")
	}
	p := newProject(t, files{".gitattributes": text("*.bin filter=lfs -text\n")}, "git lfs install --local >/dev/null; mkdir -p .git/lfs;")
	p.one(p.source("task", nil, files{"model.bin": text("weights")}))
	p.prints("git show agent/task:model.bin | tail -1; git checkout -q agent/task; cat model.bin", "size 7 weights")
}

func TestBranchNames(t *testing.T) {
	p := newProject(t, files{"f": text("1")}, "")
	p.shell("git branch agent/taken; git branch agent/dir/x")
	var sources []BranchSource
	for _, name := range []string{"taken", "dir", "$(touch x)\n#SBATCH ..lock", "a/b", "A b", "", "\xff", strings.Repeat("é", 300)} {
		sources = append(sources, p.source(name, nil, files{"new": text("1")}))
	}
	want := "agent/taken-2 agent/dir-2 agent/touch-x-SBATCH-lock agent/a-b agent/A-b-2 agent/task agent/task-2 agent/" + strings.Repeat("é", 50)
	for _, existed := range []bool{false, true} {
		all, err := p.branch(sources...)
		check(t, err)
		for i, name := range strings.Fields(want) {
			if all[i].Branch != name || all[i].Existed != existed {
				t.Errorf("got %+v, want %s", all[i], name)
			}
			p.prints("git rev-parse "+name+" agent/taken", all[i].Commit+" "+p.head)
		}
	}
	if b := p.one(p.source("idle", nil, files{"ignored": text("")})); b.Branch != "" {
		t.Errorf("a task without changes got %+v", b)
	}
}

func TestBranchWithoutACommit(t *testing.T) {
	p := newProject(t, nil, "")
	source := p.source("task", files{"f": text("1")}, files{"f": text("2")})
	p.one(source)
	p.prints("git rev-list --count agent/task; git show agent/task:f", "2 2")
	if !p.one(source).Existed {
		t.Error("a repeat made another branch")
	}
	p.shell("git branch -m agent/task agent")
	if b := p.one(source); b.Branch != "agent-task" {
		t.Errorf("beside a branch named agent, got %+v", b)
	}
}

func TestBranchesAreAllOrNone(t *testing.T) {
	p := newProject(t, files{"f": text("1")}, "git update-index --add --cacheinfo 160000,"+strings.Repeat("1", 40)+",lib;")
	fine := p.source("fine", nil, files{"new": text("1")})
	lost := fine
	lost.Base = strings.Repeat("2", 40)
	p.shell("mkdir .git/refs/heads/agent; touch .git/refs/heads/agent/locked.lock")
	for words, source := range map[string]BranchSource{
		"submodule, which a branch of this repository cannot hold:\n  lib/x.c": p.source("sub", nil, files{"lib/x.c": text("")}),
		"written into a .git":         p.source("git", nil, files{"a/.GIT/config": text("")}),
		".gitmodules":                 p.source("link", nil, files{".gitmodules": link("/etc/passwd")}),
		"locked.lock":                 p.source("locked", nil, files{"new": text("")}),
		"no longer in the repository": lost,
	} {
		_, err := p.branch(fine, source)
		expectError(t, err, words, "no branch was made")
		p.prints("git branch", "* main")
	}
	p.Programs = treetest.Programs()
	_, err := p.branch(fine)
	expectError(t, err, "git config --global user.email")
}
