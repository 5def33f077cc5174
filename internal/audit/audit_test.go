package audit

import (
	"bytes"
	"context"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/agent-container/agent-container/internal/autorun"
	"github.com/agent-container/agent-container/internal/host"
	"github.com/agent-container/agent-container/internal/paths"
	"github.com/agent-container/agent-container/internal/scan"
)

// project is a repository with one commit, watched as `--git write` does.
type project struct {
	testing.TB
	dir, home string
	programs  host.Programs
	// unseen stands for a start whose budget covered nothing.
	unseen bool
	saved  scan.Saved
}

const addSubmodule = `sub() { git init -q "$1"; git -C "$1" commit -q --allow-empty -m x; git add "$1" 2>/dev/null; }
	bad() { sub "$1"; git -C "$1" config core.fsmonitor x; }; `

func newProject(tb testing.TB, setup string) *project {
	p := &project{TB: tb, home: paths.Real(tb.TempDir())}
	p.dir = filepath.Join(p.home, "project")
	p.programs = p.programsOn(os.Getenv("PATH"))
	p.sh(`git config --global user.name T; git config --global user.email t@example.org; git init -q project`)
	p.sh(`echo 1 > file; git add file; git commit -qm first; ` + setup)
	return p
}

func (p *project) programsOn(path string) host.Programs {
	return host.Facts{Env: map[string]string{"PATH": path, "HOME": p.home, "GIT_CONFIG_NOSYSTEM": "1"}}.Programs(nil)
}

func (p *project) must(err error) {
	p.Helper()
	if err != nil {
		p.Fatal(err)
	}
}

func (p *project) sh(script string) string {
	p.Helper()
	cmd := p.programsOn(os.Getenv("PATH")).Command(context.Background(), "sh", "-ec", addSubmodule+"cd; [ ! -d project ] || cd project; "+script)
	output, err := cmd.CombinedOutput()
	if err != nil {
		p.Fatalf("%s: %v\n%s", script, err, output)
	}
	return string(output)
}

func (p *project) begin() *Audit {
	if p.unseen {
		time.Sleep(30 * time.Millisecond) // past the tick of the last change
	}
	walk, err := scan.Begin(p.Context(), []scan.Root{{Path: p.dir}})
	p.must(err)
	p.Cleanup(walk.Close)
	p.saved, err = walk.Save(p.home + "/scan")
	p.must(err)
	if p.unseen {
		p.must(os.Remove(p.saved.File))
		walk = scan.Load(p.saved)
	}
	a, err := Begin(Rules{AutoRun: autorun.Names(nil), Hooks: []string{"githooks"}, Unchecked: []string{p.home + "/agent"}, Watches: []Watch{
		{Kind: AutoRun, Root: p.dir, Name: ".envrc"}, {Kind: GitDir, Root: p.dir, Name: ".git"}, {Kind: Included, Root: p.dir, Name: "conf/included"},
	}}, walk, p.programs)
	p.must(err)
	return a
}

func (p *project) save(a *Audit) []byte {
	var saved bytes.Buffer
	p.must(a.Save(&saved))
	return saved.Bytes()
}

func (p *project) load(saved []byte) *Audit {
	a, err := Load(bytes.NewReader(saved), scan.Load(p.saved), p.programs)
	p.must(err)
	return a
}

func (p *project) end(a *Audit) Report {
	a.walk.Finish(p.Context())
	return a.End()
}

// names lists a report's paths as the test wrote them.
func (p *project) names(r Report) string {
	var names []string
	for _, path := range slices.Concat(r.Changed, r.SetAside, r.Shadows) {
		name, _, _ := strings.Cut(paths.Rel(path, p.dir), setAsideMark)
		names = append(names, name)
	}
	return strings.Join(names, " ")
}

const secrets = `git remote add origin https://me:secret1@example.org/r; git config http.extraHeader 'Bearer secret2'; git config github.token secret3
	git config url.https://secret4@example.org/.insteadOf x; git remote add b 'https://example.org/r?key=secret5'; git remote add c https://example.org/secret6secret6secret6/r
	printf '[core]\n\tbare = false # secret7\n[user]\n\tname = a\\\n\temail = secret8\n[core] x = secret9\n' >> .git/config; echo secret10 > .git/hooks/pre-push; echo secret11 > .envrc
	mkdir new; echo secret12 > new/.git; chmod 600 .git/config`

func TestEndInEitherProcess(t *testing.T) {
	type scenario struct{ setup, agent, want, afterwards string }
	const keep, same = "; cp -p .git/config ../old", `cmp .git/config ../old; [ "$(ls -l .git/config | cut -c-10)" = "$(ls -l ../old | cut -c-10)" ]`
	scenarios := map[string]scenario{
		"everyday work":      {secrets, "echo 2 > file; git commit -qam x; git remote add up https://example.org/u; git init -q other", "", "git config remote.up.url"},
		"auto-run file":      {"", "echo x > .envrc", ".envrc", "test -e .envrc"},
		"start-up task":      {"mkdir -p .run .idea/runConfigurations", "touch .run/a.run.xml .idea/runConfigurations/a.xml paper.run.xml", ".idea/runConfigurations .run/a.run.xml", "true"},
		"hook":               {secrets, "echo x >> .git/hooks/pre-push", ".git/hooks/pre-push", "test ! -e .git/hooks/pre-push"},
		"setting added":      {secrets + keep, "git config core.fsmonitor x", ".git/config", same},
		"config overwritten": {"git remote add origin git@example.org:a/b.git" + keep, `printf '[core]\npager=x\n' > .git/config`, ".git/config", same},
		"config made a link": {"true" + keep, "mv .git/config c; ln -s ../c .git/config", ".git/config", same},
		"commondir":          {"git worktree add -q ../w", "echo /x > .git/worktrees/w/commondir", ".git/worktrees/w/commondir", "git -C ../w status"},
		"new repository":     {"", "git init -q new; git -C new config core.pager x", "new/.git/config", "test -e new/.git/HEAD"},
		"new pointer":        {"", "mkdir new; echo gitdir: x > new/.git", "new/.git", "test ! -e new/.git"},
		"first submodule":    {"", "bad s", "s/.git/config", "git -C s log; ! git -C s config core.fsmonitor"},
		"second submodule":   {"sub old", "bad s", "s/.git/config", "test -e old/.git"},
		"split index":        {"sub old; git update-index --split-index", "bad s", "s/.git/config", "test -e old/.git"},
		"index version 4":    {"sub old; git update-index --index-version 4", "bad s", "s/.git/config", "test -e old/.git"},
	}
	if runtime.GOOS == "linux" {
		scenarios["Latin-1"] = scenario{"sub caf\xe9; echo > .git/hooks/\xe9", "bad caf\xe8", "caf\xe8/.git/config", "test -e caf\xe9/.git; test -e .git/hooks/\xe9"}
	}
	for name, s := range scenarios {
		for _, process := range []string{"same", "other"} {
			t.Run(name+"/"+process, func(t *testing.T) {
				p := newProject(t, s.setup)
				a := p.begin()
				saved := p.save(a)
				if process == "other" {
					a = p.load(saved)
				}
				p.sh(s.agent)
				for round, audit := range []*Audit{a, a, p.load(saved)} {
					if report := p.end(audit); p.names(report) != s.want || report.Failed != nil || report.Missing != nil {
						t.Errorf("End %d gave %+v, want %q", round+1, report, s.want)
					}
					p.sh(s.afterwards)
				}
			})
		}
	}
}

func TestSavedStateHoldsNoSecretAndNoIndex(t *testing.T) {
	p := newProject(t, "seq 2000 | xargs touch; git add .; "+secrets)
	if saved := p.save(p.begin()); bytes.Contains(saved, []byte("secret")) || len(saved) > 4096 {
		t.Errorf("saved %d bytes: %q", len(saved), saved)
	}
}

func TestRemovedSecretLinesAreReported(t *testing.T) {
	p := newProject(t, "git config url.https://secret@example.org/.pager x")
	saved := p.save(p.begin())
	p.sh(`printf '[core]\n\tpager = x\n' > .git/config`)
	if report := p.end(p.load(saved)); len(report.Failed) != 1 || !strings.Contains(report.Failed[0].Error(), "without 2 of its lines") {
		t.Errorf("got %+v", report)
	}
	p.sh("git config core.bare; ! git config core.pager")
}

func TestEndFinishesAfterCrash(t *testing.T) {
	p := newProject(t, secrets+"; cp .git/config ../old")
	a := p.begin()
	p.sh("git config core.fsmonitor x; mv .git/config .git/config" + a.Suffix + "; echo half > .git/config.set-aside-restoring")
	if report := p.end(p.load(p.save(a))); p.names(report) != ".git/config" || report.Failed != nil {
		t.Errorf("got %+v", report)
	}
	p.sh("cmp .git/config ../old")
}

func TestSecondEndOverwritesNothing(t *testing.T) {
	p := newProject(t, "")
	a := p.begin()
	for _, text := range []string{"one", "two"} {
		p.sh("echo " + text + " > .git/hooks/h")
		p.end(a)
	}
	if got := p.sh("cat .git/hooks/h.*"); got != "one\ntwo\n" {
		t.Errorf("kept %q", got)
	}
}

func TestRootRemovedOrReplaced(t *testing.T) {
	p := newProject(t, "")
	saved := p.save(p.begin())
	p.sh("echo x > .git/hooks/h; sub s; cd; mv project elsewhere")
	if report := p.end(p.load(saved)); !slices.Contains(report.Missing, p.dir) || report.Failed != nil {
		t.Errorf("removed: %+v", report)
	}
	p.sh("ln -s elsewhere project")
	if report := p.end(p.load(saved)); len(report.Failed) == 0 || report.SetAside != nil {
		t.Errorf("replaced by a link: %+v", report)
	}
	p.sh("test -e .git/hooks/h; test -e s/.git")
}

// fakeGit is a host whose git runs script.
func (p *project) fakeGit(script string) host.Programs {
	dir := p.TempDir()
	p.must(os.WriteFile(dir+"/git", []byte("#!/bin/sh\n"+script+"\n"), 0o700))
	return p.programsOn(dir + ":" + os.Getenv("PATH"))
}

func TestUntouchedRepositoryRunsNoGit(t *testing.T) {
	p := newProject(t, "sleep .05") // until the index's stamp can be trusted
	p.programs = p.fakeGit(`touch "$HOME/ran"`)
	saved := p.save(p.begin())
	p.end(p.load(saved))
	p.sh("test ! -e ../ran; touch -r .git/index ../time; printf D | dd of=.git/index conv=notrunc; touch -r ../time .git/index")
	p.end(p.load(saved))
	p.sh("test -e ../ran")
}

func TestConfigIsNotTrustedWithoutGit(t *testing.T) {
	p := newProject(t, "")
	p.programs = host.Programs{}
	a := p.begin()
	p.sh("git config core.fsmonitor x")
	if report := p.end(a); p.names(report) != ".git/config" {
		t.Errorf("got %+v", report)
	}
}

func TestLoadRefusesWhatSaveDidNotWrite(t *testing.T) {
	p := newProject(t, "")
	saved := p.save(p.begin())
	bad := [][]byte{bytes.Replace(saved, []byte("audit 2"), []byte("audit 3"), 1)}
	for length := range saved {
		bad = append(bad, saved[:length])
	}
	for _, data := range bad {
		if _, err := Load(bytes.NewReader(data), &scan.Scan{}, p.programs); err == nil {
			t.Fatalf("loaded %q", data)
		}
	}
}

func BenchmarkBeginAndSave(b *testing.B) {
	p := newProject(b, secrets)
	for b.Loop() {
		a := p.begin()
		p.save(a)
		a.Close()
	}
}
