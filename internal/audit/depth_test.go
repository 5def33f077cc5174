package audit

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"
)

const (
	usersRepository = `sub a/old; git -C a/old config core.pager mine; echo mine > a/old/.git/hooks/pre-push; `
	bareLayout      = `bare() { mkdir -p $1/objects $1/refs; echo ref: refs/heads/main > $1/HEAD; }; `
	venv            = `mkdir -p .venv/bin .venv/lib/python3.12/site-packages/p.dist-info; touch .venv/pyvenv.cfg; `
)

// step is what an agent, or the user meanwhile, does during a run, and the paths that the report then names.
type step struct{ setup, agent, want, afterwards string }

var gitSteps = map[string]step{
	"harmless work": {usersRepository, `sub x/y; git clone -q x/y z; git clone -q --bare . b.git; git -C z worktree add -q ../w; git init -q --separate-git-dir g s
		git -C z config commit.gpgsign false; git -C z config user.name 'A "B" C'; git -C z remote add u git@example.org:a/b.git; mkdir c; touch c/.git
		git -C z -c protocol.file.allow=always submodule -q add $PWD/x/y m; git -C z sparse-checkout set d; git -C a/old checkout -qb other`, "", "git -C a/old config core.pager"},
	"commits of another format": {"", "git init -q --object-format=sha256 a/b; cd a/b; git commit -q --allow-empty -m x; git config alias.st '!x'", "a/b/.git/config", "git -C a/b log; ! git -C a/b config alias.st"},
	"hook in an old repository": {usersRepository, "echo x > a/old/.git/hooks/post-commit", "a/old/.git/hooks/post-commit", "test -e a/old/.git/hooks/pre-push"},
	"old repository moved":      {usersRepository, "mv a b", "", "git -C b/old config core.pager; test -e b/old/.git/hooks/pre-push"},
	"setting on a header line":  {"", `sub s; echo '[core] pager = x' >> s/.git/config`, "s/.git/config", "! git -C s config core.pager"},
	"setting after a comment":   {"", `sub s; printf '# \\\n\tpager = x\n' >> s/.git/config`, "s/.git/config", "! git -C s config core.pager"},
	"old form of a header":      {"", `sub s; printf '[filter.x]\n\tclean = x\n' >> s/.git/config`, "s/.git/config", "! git -C s config filter.x.clean"},
	"unreadable directories":    {"", "bad x/y/s; chmod 100 x/y/s/.git x/y/s x/y x", "x/y/s/.git/config", "! git -C x/y/s config core.fsmonitor"},
	"files as objects and refs": {"", "mkdir b; cd b; touch objects refs; chmod +x objects refs; echo ref: refs/heads/m > HEAD; git config -f config core.pager x", "b/config", "! git -C b config core.pager"},
	"pointer to the home":       {"", "git init -q --separate-git-dir ../agent s; git -C s config core.worktree $PWD/s", "s/.git", "test ! -e s/.git"},
	"pointer to the user's":     {"", "mkdir s; echo gitdir: ../.git > s/.git; mkdir t; ln -s ../.git t/.git", "s/.git t/.git", "test ! -e s/.git"},
	"pointer through proc":      {"", "sub s; mkdir t; echo gitdir: /proc/self/root$PWD/s/.git > t/.git", "t/.git", "test ! -e t/.git"},
	"old pointer filled":        {"mkdir s; echo gitdir: ../g > s/.git; git init -q --bare ../agent", "ln -s ../agent g", "s/.git", "test ! -e s/.git"},
	"work tree elsewhere":       {"git init -q ../agent", "sub s; git -C s config core.worktree $HOME/agent", "s/.git/config", "! git -C s config core.worktree"},
	"remote in the home":        {"git init -q ../agent", "sub s; git -C s remote add origin $HOME/agent", "s/.git/config", "! git -C s config remote.origin.url"},
	"user's new work tree":      {"git init -q ../main; git -C ../main commit -q --allow-empty -m x", "git -C ../main worktree add -q $PWD/w", "", "git -C w status"},
	"included file":             {"", "mkdir conf; git config -f conf/included core.pager x", "conf/included", "test ! -e conf/included"},
	"included through a link":   {"mkdir ../agent", "ln -s ../agent conf", "conf", "test ! -e conf"},
	"rebase script":             {"", "sub s; mkdir s/.git/rebase-merge; echo exec x > s/.git/rebase-merge/git-rebase-todo", "s/.git/rebase-merge/git-rebase-todo", "true"},
	"record without a repository": {"", "mkdir -p c/objects c/refs c/worktrees/w; git config -f c/config core.pager x; cd c/worktrees/w; echo ../.. > commondir; echo ref: refs/heads/m > HEAD",
		"c/worktrees/w/commondir", "! git -C c/worktrees/w config core.pager"},
}

var fileSteps = map[string]step{
	"auto-run files": {"mkdir -p a/b; touch a/b/mise.local.toml a/.nvimrc", "cd a/b; echo x > mise.local.toml; mkdir -p .config .husky/_; touch .config/lefthook-local.toml x.code-workspace .husky/_/h mise.txt",
		"a/b/.config/lefthook-local.toml a/b/.husky a/b/mise.local.toml a/b/x.code-workspace", "true"},
	"behind links":    {"mkdir a b shared; touch env shared/tasks.json; ln -s ../env a/.envrc; ln -s ../shared b/.vscode", "echo x | tee env shared/tasks.json", "a/.envrc b/.vscode/tasks.json", "true"},
	"in a dependency": {"", "mkdir -p node_modules/p/.vscode x/site-packages/q; touch node_modules/p/.vscode/tasks.json x/site-packages/q/.envrc", "", "true"},
	"planted git":     {venv, "touch .venv/bin/git .venv/bin/python3 .venv/bin/pip .venv/bin/mytool", ".venv/bin/git", "test ! -e .venv/bin/git -a -e .venv/bin/python3"},
	"forged record":   {venv, "touch .venv/bin/git; echo ../../../bin/git,, > .venv/lib/python3.12/site-packages/p.dist-info/RECORD", ".venv/bin/git", "true"},
	"installed":       {venv, "touch .venv/bin/seq .venv/bin/yes; echo ../../../bin/seq,, > .venv/lib/python3.12/site-packages/p.dist-info/RECORD", ".venv/bin/yes", "test -e .venv/bin/seq"},
	"conda":           {"mkdir -p e/n/bin e/n/conda-meta; touch e/n/bin/git", `touch e/n/bin/seq e/n/bin/ls; echo '"bin/seq"' > e/n/conda-meta/p.json`, "e/n/bin/ls", "test -e e/n/bin/git"},
	"npm":             {"", "mkdir -p a/node_modules/.bin a/node_modules/p; cd a/node_modules; touch p/x; ln -s ../p/x .bin/seq; ln -s ../p/x .bin/git", "a/node_modules/.bin/git", "test -e a/node_modules/.bin/seq"},
	"bin is a link":   {"mkdir .venv ../agent; touch ../agent/git", "ln -s ../../agent .venv/bin", ".venv/bin", "test -e ../agent/git"},
	"an ordinary bin": {"", "mkdir bin; touch bin/git", "", "test -e bin/git"},
}

func (s step) run(t *testing.T, unseen bool) {
	t.Parallel()
	p := newProject(t, s.setup)
	p.unseen = unseen
	a := p.begin()
	saved := p.save(a)
	p.sh(s.agent)
	for round, audit := range []*Audit{a, p.load(saved)} {
		if report := p.end(audit); p.names(report) != s.want || report.Failed != nil {
			t.Errorf("End %d gave %+v, want %q", round+1, report, s.want)
		}
		p.sh(s.afterwards)
	}
}

func TestChecksAtAnyDepth(t *testing.T) {
	for _, steps := range []map[string]step{gitSteps, fileSteps} {
		for name, s := range steps {
			t.Run(name, func(t *testing.T) { s.run(t, false) })
			t.Run(name+", by change times", func(t *testing.T) { s.run(t, true) })
		}
	}
}

func TestUsersFilesStayWhenTheirDirectoryIsMadeARepository(t *testing.T) {
	step{"mkdir -p src/hooks; touch src/hooks/use.js; git config -f src/config core.pager x", bareLayout + "bare src", "src/HEAD",
		"test -e src/hooks/use.js -a -e src/config; ! git -C src config core.pager"}.run(t, false)
}

func TestProgramsAreSummedUpInOneLine(t *testing.T) {
	p := newProject(t, venv+"mkdir -p node_modules/.bin node_modules/p; touch .venv/bin/old node_modules/p/x; ln -s ../p/x node_modules/.bin/tool")
	a := p.begin()
	p.sh("echo x > node_modules/p/x; cd .venv/bin; seq -f tool%g 30 | xargs touch")
	want := fmt.Sprintf("30 in %s/.venv/bin (tool1, tool10, tool11, tool12 and 26 more), 1 in %[1]s/node_modules/.bin (tool)", p.dir)
	if said := p.end(a).Messages(); len(said) != 1 || !strings.HasSuffix(said[0], want) {
		t.Errorf("said %q", said)
	}
}

func TestGuardActsWhileTheAgentRuns(t *testing.T) {
	t.Parallel()
	p := newProject(t, "mkdir -p a/b")
	a, said := p.begin(), make(chan string, 10)
	stop := a.Guard(said)
	p.sh("sub a/b/s; sub fine")
	time.Sleep(interval * 3 / 2) // so that a later look has to notice the change
	p.sh("git -C a/b/s config core.fsmonitor x; chmod 100 a/b")
	if message := <-said; !strings.Contains(message, "a/b/s/.git/config") {
		t.Errorf("said %q", message)
	}
	p.sh("git -C a/b/s log; ! git -C a/b/s config core.fsmonitor")
	stop()
	p.must(os.Chmod(p.dir+"/a/b", 0o700))
	if report := p.end(a); p.names(report) != "a/b/s/.git/config" {
		t.Errorf("got %+v", report)
	}
}
