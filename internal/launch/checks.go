package launch

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/agent-container/agent-container/internal/audit"
	"github.com/agent-container/agent-container/internal/console"
	"github.com/agent-container/agent-container/internal/hardlinks"
	"github.com/agent-container/agent-container/internal/hostgit"
	"github.com/agent-container/agent-container/internal/plan"
	"github.com/agent-container/agent-container/internal/privategit"
	"github.com/agent-container/agent-container/internal/runs"
	"github.com/agent-container/agent-container/internal/scan"
)

// errMoreRepositories ends a sandbox before its command, so that it can be planned again.
var errMoreRepositories = errors.New("the plan lacks some repositories")

// checks are the walks and the audit of one command. The walks outlive a sandbox that has to be planned again.
type checks struct {
	walk, search *scan.Scan
	// found is set once the walks have found repositories that the first plan lacked.
	found []string
	// notes are those of the first plan, which the user has seen.
	notes   []string
	notices chan string
	// The rest is set once the command may start.
	audit               *audit.Audit
	stopGuard, stopUndo func()
}

// use starts the walks for the first plan, and fits them to a later one.
func (c *checks) use(ctx context.Context, p *plan.Plan, con console.Console) (err error) {
	if c.walk == nil {
		c.notes, c.notices = p.Notes, make(chan string, 16)
		if c.walk, err = scan.Begin(ctx, p.Scanned); err == nil {
			c.search, err = scan.Search(ctx, p.Searched)
		}
		return err
	}
	c.walk.Narrow(p.Scanned)
	for _, note := range p.Notes {
		if !slices.Contains(c.notes, note) {
			con.Say("%s", note)
		}
	}
	c.notes = p.Notes
	return nil
}

func (c *checks) repositories() []string {
	return slices.Concat(c.walk.Repositories(), c.search.Repositories())
}

func (c *checks) close() {
	for _, walk := range []*scan.Scan{c.walk, c.search} {
		if walk != nil {
			walk.Close()
		}
	}
}

// starting does all that must come before the command, while the engine starts.
func (e *execution) starting(ctx context.Context, p *plan.Plan, c *checks, needed recovery) (err error) {
	if c.found == nil {
		if c.found = p.Nested.Unknown(c.repositories()); c.found != nil {
			return errMoreRepositories
		}
	}
	if left := slices.Concat(c.walk.Unfinished(), c.search.Unfinished()); len(left) > 0 {
		e.console.Say("%d directories could not be read in time, so undo does not cover them, hard links there may be missed, and repositories there that no earlier run has found are only checked: %s",
			len(left), console.Few(left))
	}
	// This comes first, since it may replace files, and then makes the records again.
	if err := hardlinks.Separate(ctx, c.walk, e.record.LinksDir(), e.console); err != nil {
		return err
	}
	rules := p.Checks
	rules.Unchecked = append(slices.Clip(rules.Unchecked), needed.Scratch)
	if c.audit, err = audit.Begin(rules, c.walk, p.Git.Programs); err != nil {
		return err
	}
	needed.Scan, _ = c.walk.Save(e.record.ScanPath()) // without the records, the checks go by change times
	e.watchdog.arm(needed, c.audit)
	c.stopUndo = e.beginUndo(ctx, p, c.walk) // last, so that the exit checks have first call on the quota
	c.stopGuard = c.audit.Guard(c.notices)
	return nil
}

// ended does all that must come after the command, once the container is gone, and returns its part of the exit report.
func (e *execution) ended(ctx context.Context, p *plan.Plan, c *checks) []string {
	if c.audit == nil {
		return nil
	}
	c.stopGuard()
	c.stopUndo()
	slow := time.AfterFunc(3*time.Second, func() { e.console.Say("checking what the run has changed") })
	defer slow.Stop()
	report := finishChecks(context.WithoutCancel(ctx), e.record, p.Git, privategit.LendersOf(p.Repositories), c.walk, c.audit)
	c.audit.Close()
	c.audit = nil
	p.Nested.Remember(c.repositories())
	return report
}

// finishChecks ends the checks of a command, in its launcher or in another process.
func finishChecks(ctx context.Context, record *runs.Run, git hostgit.Git, lenders privategit.Lenders, walk *scan.Scan, checks *audit.Audit) []string {
	if walk.Finish(ctx); ctx.Err() != nil {
		return nil
	}
	found := checks.End()
	return slices.Concat(found.Messages(), lenders.CompleteClones(walk.Repositories()), hardlinks.Review(walk, record.LinksDir()), endUndo(record, git, walk, found))
}
