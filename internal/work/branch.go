package work

import (
	"context"
	"fmt"
	"strings"

	"github.com/agent-container/agent-container/internal/console"
	"github.com/agent-container/agent-container/internal/hostgit"
	"github.com/agent-container/agent-container/internal/merge"
	"github.com/agent-container/agent-container/internal/privategit"
)

const branchPrefix = "agent/"

func (a Applier) branch(ctx context.Context, items []Item, sources []merge.Source) error {
	origin := items[0].Origin
	if origin.GitDir == "" {
		return fmt.Errorf("%s had no git repository, so there can be no branch; apply without --branch", origin.Workspace)
	}
	var branches []merge.BranchSource
	var touched []string
	for i, item := range items {
		message := console.Line(item.Name) + "\n\n" + console.Text(item.Summary) + "\n"
		tip, committed, err := a.importCommits(ctx, item)
		if err != nil {
			return fmt.Errorf("the commits of %q cannot be brought in: %w\nno branch was made; without --branch, apply takes its files", item.Name, err)
		}
		branches, touched = append(branches, merge.BranchSource{Source: sources[i], Base: item.Origin.Commit, Tip: tip, Message: message}), append(touched, committed...)
		for _, change := range sources[i].Set.Changes {
			if !change.Ignored {
				touched = append(touched, change.Path)
			}
		}
	}
	if err := a.confirmAutoRun(ctx, items, touched, gitMetadata(string(origin.Workspace), touched)); err != nil { // switching to the branch would bring them in
		return err
	}
	if a.DryRun {
		a.Console.Say("would make %d branch(es), named %sNAME", len(items), branchPrefix)
		return nil
	}
	made, err := merge.Branch(ctx, origin.repository(a.Programs), branchPrefix, branches)
	for _, result := range made {
		switch name := console.Line(result.Task); {
		case result.Branch == "":
			a.Console.Say("%s changed nothing that git records", name)
		case result.Uncommitted:
			a.Console.Say("%s is on the branch %s, after a commit of your uncommitted changes to the same files", name, result.Branch)
		default:
			a.Console.Say("%s is on the branch %s", name, result.Branch)
		}
	}
	return err
}

// importCommits stores the commits of a run's HEAD in the repository, if it made any, and lists the paths in which that differs from its base.
func (a Applier) importCommits(ctx context.Context, item Item) (tip string, changed []string, err error) {
	for _, saved := range item.savedGit() {
		if a.DryRun || !saved.IsPinned {
			continue
		}
		if tip, err = saved.ImportCommits(hostgit.Git{Programs: a.Programs}); err != nil || tip == "" || tip == item.Origin.Commit {
			return "", nil, err
		}
		args := []string{"diff-tree", "-r", "-z", "--name-only", "--no-renames", item.Origin.Commit, tip}
		if item.Origin.Commit == "" {
			args = []string{"ls-tree", "-r", "-z", "--name-only", "--full-tree", tip}
		}
		listing, err := hostgit.Output(hostgit.Repository{Programs: a.Programs, GitDir: saved.Common}.Command(ctx, args...))
		return tip, strings.FieldsFunc(listing, func(r rune) bool { return r == 0 }), err
	}
	return "", nil, nil
}

func (i Item) savedGit() []privategit.Saved {
	if i.Run == nil {
		return nil
	}
	return privategit.ListSaved(i.Run.GitDir())
}
