package audit

import (
	"slices"
	"testing"
)

func TestStaleRecordBringsInNoRepository(t *testing.T) {
	const (
		other = `git init -q ../other; git -C ../other commit -q --allow-empty -m x; `
		add   = `git -C ../other worktree add -q "$PWD/w"; `
		stale = other + add + `mv w/.git ../pointer; touch -t 200101010000 ../other/.git/worktrees/w/gitdir`
	)
	for name, c := range map[string]struct {
		setup, during, want string
		isPlanned           bool
	}{
		"revived":                 {stale, "cp ../pointer w/.git", "w/.git", false},
		"of the run's repository": {stale, "cp ../pointer w/.git", "", true},
		"added by the user":       {other, add, "", false},
	} {
		p := newProject(t, c.setup)
		a := p.begin()
		if c.isPlanned {
			a.Repositories = []string{p.home + "/other/.git"}
		}
		p.sh(c.during)
		if got := p.names(p.end(a)); got != c.want {
			t.Errorf("%s: set aside %q, want %q", name, got, c.want)
		}
	}
}

func TestRemovedDotGitLinkComesBack(t *testing.T) {
	for _, during := range []string{"rm .git", "rm .git; echo gitdir: nowhere > .git"} {
		p := newProject(t, "mv .git ../store; ln -s ../store .git; git config core.worktree ../project")
		saved := p.save(p.begin())
		p.sh(during)
		if report := p.end(p.load(saved)); !slices.Equal(report.Restored, []string{p.dir + "/.git"}) || report.Failed != nil {
			t.Errorf("after %s: %+v", during, report)
		}
		p.sh(`[ "$(readlink .git)" = ../store ]; git log`)
	}
}
