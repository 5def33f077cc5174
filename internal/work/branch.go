package work

import (
	"context"
	"fmt"

	"github.com/agent-container/agent-container/internal/console"
	"github.com/agent-container/agent-container/internal/merge"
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
		branches = append(branches, merge.BranchSource{Source: sources[i], Base: item.Origin.Commit, Message: message})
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
