package approval

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/agent-container/agent-container/config"
	"github.com/agent-container/agent-container/internal/console"
	"github.com/agent-container/agent-container/internal/paths"
	"github.com/agent-container/agent-container/internal/plan"
)

// Review is a request that has been planned as far as is safe before approval.
type Review struct {
	Request plan.Request
	Paths   *plan.ResolvedPaths
	Plan    *plan.Plan
	// Pending is what still needs approval.
	Pending []config.Grant
}

func resolve(request plan.Request) (*plan.ResolvedPaths, error) {
	if err := request.Host.CheckLocal(request.Remember); err != nil {
		return nil, err
	}
	return plan.ResolvePaths(request)
}

// build is the only way to a plan, so that none escapes the site's rules.
func build(request plan.Request, resolved *plan.ResolvedPaths) (*plan.Plan, error) {
	if err := request.Config.CheckSite(); err != nil {
		return nil, err
	}
	p, err := plan.Build(request, resolved)
	if err == nil {
		err = p.ApplySite(request)
	}
	if err != nil {
		return nil, err
	}
	return p, nil
}

// Inspect reviews a request, and asks nothing. Unless the request is a dry run, it puts new restrictions on record.
func Inspect(request plan.Request) (Review, error) {
	resolved, err := resolve(request)
	if err != nil {
		return Review{}, err
	}
	approvals := request.Config.Approvals()
	review := Review{Request: request, Paths: resolved, Pending: approvals.Pending(resolved.Grants())}
	request.Unapproved = len(review.Pending) > 0
	review.Plan, err = build(request, resolved)
	if err == nil && !request.Unapproved && request.Remember {
		err = approvals.Approve(nil)
	}
	return review, err
}

// Approve asks for what is new. It plans first, so that nobody is asked about a run that would be refused.
func Approve(ctx context.Context, request plan.Request, con console.Console) (*Approved, error) {
	review, err := Inspect(request)
	if err != nil {
		return nil, err
	}
	approved := &Approved{request: request, paths: review.Paths, planned: review.Plan}
	if len(review.Pending) == 0 {
		return approved, nil
	}
	if err := ask(ctx, request.Config, review.Pending, con); err != nil {
		return nil, err
	}
	return approved.Afresh(), nil // the review's plan left out the files that the settings name
}

// ApproveSettings is Approve for a command that mounts no project, but acts on its image or directories.
func ApproveSettings(ctx context.Context, request plan.Request, con console.Console) (*Approved, error) {
	resolved, err := resolve(request)
	if err != nil {
		return nil, err
	}
	if pending := request.Config.Approvals().Pending(resolved.Grants()); len(pending) > 0 {
		if err := ask(ctx, request.Config, pending, con); err != nil {
			return nil, err
		}
	}
	return &Approved{request: request, paths: resolved}, nil
}

// Trust approves what is pending. On a terminal it asks first; elsewhere, running it is the answer.
func Trust(ctx context.Context, request plan.Request, con console.Console) error {
	review, err := Inspect(request)
	switch cfg := request.Config; {
	case err != nil:
		return err
	case len(review.Pending) == 0:
		con.Say("nothing needs approval")
		return nil
	case !request.Remember:
		con.Say("%s", describe(cfg, review.Pending))
		return nil
	case con.CanAsk():
		return ask(ctx, cfg, review.Pending, con)
	default:
		con.Say("%s\napproved", describe(cfg, review.Pending))
		return cfg.Approvals().Approve(review.Pending)
	}
}

// describe words what needs approval. Nothing is left out, however long the list.
func describe(cfg *config.Config, pending []config.Grant) string {
	var lines []string
	for _, file := range cfg.ProjectPaths() {
		heading := []string{asker(cfg, file) + " asks to:"}
		for _, grant := range pending {
			if cmp.Or(grant.File, cfg.Project.Path) == file {
				lines, heading = append(append(lines, heading...), "  - "+grant.Text), nil
			}
		}
	}
	return strings.Join(lines, "\n")
}

func asker(cfg *config.Config, file string) string {
	switch {
	case paths.Exists(file):
		return console.Line(file)
	case file == cfg.Project.Path:
		return "with no " + config.ProjectFileName + " here, this run"
	}
	return "with " + console.Line(file) + " gone, this run"
}

// ask shows what is new, and records it if the user agrees.
func ask(ctx context.Context, cfg *config.Config, pending []config.Grant, con console.Console) error {
	if !con.CanAsk() {
		return fmt.Errorf("%s\nnothing was run; if you agree, run `agent-container trust`, with the same directories and flags", describe(cfg, pending))
	}
	con.Say("%s", describe(cfg, pending))
	if !con.Confirm(ctx, "Allow this, now and in later runs?") {
		return cmp.Or(context.Cause(ctx), errors.New("not approved, so nothing was run; edit the file, or run again to approve"))
	}
	return cfg.Approvals().Approve(pending)
}
