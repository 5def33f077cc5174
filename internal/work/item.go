package work

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"

	"github.com/agent-container/agent-container/internal/changes"
	"github.com/agent-container/agent-container/internal/console"
	"github.com/agent-container/agent-container/internal/host"
	"github.com/agent-container/agent-container/internal/merge"
	"github.com/agent-container/agent-container/internal/patch"
	"github.com/agent-container/agent-container/internal/paths"
	"github.com/agent-container/agent-container/internal/privategit"
	"github.com/agent-container/agent-container/internal/runs"
)

// Item is the work of one run or task.
type Item struct {
	Name   string
	Origin Origin
	// Run holds the changes. It is nil for a task of format 1, which left only Patch.
	Run   *runs.Run
	Patch string
	// Applied is set if the changes, apart from ignored files, are in the workspace already.
	Applied bool
	// Summary is the start of the prompt.
	Summary string
}

// Of returns the work of a run on a copy.
func Of(run *runs.Run) (Item, error) {
	if run.Work == nil {
		return Item{}, fmt.Errorf("run %s worked in place, so its changes are in your files already; `agent-container undo %[1]s` takes them back, and apply is for runs with --copy", run.ID)
	}
	origin, err := ReadOrigin(run.Dir)
	if errors.Is(err, fs.ErrNotExist) || !changes.HasSet(run.ChangesDir()) {
		return Item{}, fmt.Errorf("run %s is %s, and has saved no changes; `agent-container logs %[1]s` shows more", run.ID, run.Current().Status)
	}
	return Item{Name: run.ID, Origin: origin, Run: run, Applied: run.Work.Applied, Summary: run.Summary}, err
}

func (o Origin) repository(programs host.Programs) merge.Repository {
	prefix := paths.Rel(string(o.Workspace), string(o.GitTop))
	if prefix == "." {
		prefix = ""
	}
	return merge.Repository{Programs: programs.Without([]string{string(o.Workspace)}), GitDir: string(o.GitDir), WorkTree: string(o.GitTop), Prefix: prefix}
}

// open returns the item's changes. scratch is a new directory for it to use.
func (i Item) open(ctx context.Context, scratch string, facts host.Facts, programs host.Programs) (*changes.Set, error) {
	if i.Run != nil {
		return changes.OpenSet(i.Run.ChangesDir())
	}
	options := patch.ImportOptions{Workspace: string(i.Origin.Workspace), Umask: fs.FileMode(facts.Umask)}
	if i.Origin.GitDir != "" {
		options.Blob = i.Origin.repository(programs).Blob
	}
	if err := patch.Import(ctx, i.Patch, scratch, options); err != nil {
		return nil, fmt.Errorf("%q does not fit: %w", i.Name, err)
	}
	return changes.OpenSet(scratch)
}

// DiffOptions say how to show changes.
type DiffOptions struct {
	Stat    bool `help:"Only count the changes to each file."`
	Ignored bool `help:"Include the files that git ignores."`
}

// Diff prints the item's changes. On a terminal, nothing in them can control it.
func (i Item) Diff(ctx context.Context, options DiffOptions, facts host.Facts, programs host.Programs, con console.Console) error {
	if i.Run == nil && !options.Stat {
		return runs.Follow(ctx, i.Patch, console.Harmless(con.Out), func() bool { return false })
	}
	scratch, err := os.MkdirTemp("", "agent-container-diff-")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(scratch) }()
	set, err := i.open(ctx, scratch, facts, programs)
	if err != nil {
		return err
	}
	defer set.Close()
	return Show(set, i.Name, options, con)
}

// Show prints a set of changes. name is whose they are.
func Show(set *changes.Set, name string, options DiffOptions, con console.Console) error {
	shown := patch.Options{Ignored: options.Ignored, Terminal: console.IsTerminal(con.Out)}
	if options.Stat {
		return patch.WriteStat(con.Out, set, shown)
	}
	if err := patch.Write(con.Out, set, shown); err != nil {
		return err
	}
	if summary := summarize(set); summary.Ignored > 0 && !options.Ignored {
		con.Say("%s also has ignored files, which --ignored shows: %s", console.Line(name), summary.IgnoredList())
	}
	return nil
}

// WritePatch writes a run's changes as a patch, apart from ignored files.
func WritePatch(out io.Writer, run *runs.Run) error {
	set, err := changes.OpenSet(run.ChangesDir())
	if err != nil {
		return err
	}
	defer set.Close()
	return patch.Write(out, set, patch.Options{})
}

// Summarize counts the changes that a run has saved.
func Summarize(run *runs.Run) (*runs.Work, error) {
	set, err := changes.OpenSet(run.ChangesDir())
	if errors.Is(err, fs.ErrNotExist) {
		return &runs.Work{}, nil
	} else if err != nil {
		return run.Work, err
	}
	defer set.Close()
	summary := summarize(set)
	summary.Commits = len(privategit.ListSaved(run.GitDir())) > 0
	return summary, nil
}

func summarize(set *changes.Set) *runs.Work {
	const fewFiles, named = 3, 20
	summary := &runs.Work{}
	var tops []string
	byTop := map[string][]string{}
	for _, change := range set.Changes {
		if !change.Ignored {
			summary.Files++
			continue
		}
		summary.Ignored++
		top, _, _ := strings.Cut(change.Path, "/")
		if byTop[top] == nil {
			tops = append(tops, top)
		}
		byTop[top] = append(byTop[top], change.Path)
	}
	for _, top := range tops {
		if files := byTop[top]; len(files) <= fewFiles {
			summary.IgnoredNames = append(summary.IgnoredNames, files...)
		} else {
			summary.IgnoredNames = append(summary.IgnoredNames, fmt.Sprintf("%s/ (%d files)", top, len(files)))
		}
	}
	if len(summary.IgnoredNames) > named {
		summary.IgnoredNames = append(summary.IgnoredNames[:named:named], "and more")
	}
	for _, left := range set.LeftOut[:min(len(set.LeftOut), named)] {
		summary.LeftOut = append(summary.LeftOut, left.Path+": "+left.Reason)
	}
	return summary
}
