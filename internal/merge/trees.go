package merge

import (
	"context"
	"fmt"
	"io"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/agent-container/agent-container/internal/changes"
	"github.com/agent-container/agent-container/internal/console"
	"github.com/agent-container/agent-container/internal/paths"
)

// batchSize bounds the memory that a large set takes on its way into git.
const batchSize = 20000

// indexEntry is one file on its way into the index.
type indexEntry struct {
	// name is the path in the repository.
	name    string
	version *changes.Version
	// baseMode and baseID are those of the file in the index, if it is there.
	baseMode, baseID string
	id               string
}

// writeTrees returns the trees of the base, of what the task started from, and of what it left.
func (r Repository) writeTrees(ctx context.Context, base string, source BranchSource) (baseTree, before, after string, err error) {
	if base == "" {
		base = "--empty"
	}
	if _, err = r.git(ctx, nil, "read-tree", base); err != nil {
		return "", "", "", err
	}
	if err = r.checkPaths(ctx, source.Source); err != nil {
		return "", "", "", err
	}
	if baseTree, err = r.git(ctx, nil, "write-tree"); err != nil {
		return "", "", "", err
	}
	if err = r.removeObstacles(ctx, source.Set); err != nil {
		return "", "", "", err
	}
	if before, err = r.addSet(ctx, source.Set, func(c changes.Change) *changes.Version { return c.Before }); err != nil {
		return "", "", "", err
	}
	after, err = r.addSet(ctx, source.Set, func(c changes.Change) *changes.Version { return c.After })
	return baseTree, before, after, err
}

// listIndex calls read for each entry of our index.
func (r Repository) listIndex(ctx context.Context, read func(mode, id, name string)) error {
	return r.stream(ctx, func(io.Writer) error { return nil }, 0, func(record string) {
		mode, rest, _ := strings.Cut(record, " ")
		id, rest, _ := strings.Cut(rest, " ")
		_, name, _ := strings.Cut(rest, "\t")
		read(mode, id, name)
	}, "ls-files", "--stage", "-z")
}

// checkPaths refuses what a commit in this repository cannot hold.
func (r Repository) checkPaths(ctx context.Context, source Source) error {
	isSubmodule := map[string]bool{".": false}
	err := r.listIndex(ctx, func(mode, _, name string) {
		if mode == "160000" {
			isSubmodule[name] = true
		}
	})
	if err != nil {
		return err
	}
	var refused []string
	for _, c := range source.Set.Changes {
		if c.Ignored {
			continue
		}
		if err := checkPath(source.Name, c.Path); err != nil {
			return err
		}
		name := path.Join(r.Prefix, c.Path)
		inside := isSubmodule[name]
		for dir := path.Dir(name); dir != "." && !inside; dir = path.Dir(dir) {
			if _, known := isSubmodule[dir]; !known {
				isSubmodule[dir] = paths.Exists(filepath.Join(r.WorkTree, dir, ".git"))
			}
			inside = isSubmodule[dir]
		}
		if inside {
			refused = append(refused, c.Path)
		}
	}
	if len(refused) > 0 {
		return fmt.Errorf("it changes files in a submodule, which a branch of this repository cannot hold:%s\napply it without --branch", console.Listing(refused))
	}
	return nil
}

// removeObstacles drops the committed files that stand where the task made a directory, or below where it made
// a file. If the task did not delete them, the user had.
func (r Repository) removeObstacles(ctx context.Context, set *changes.Set) error {
	prefix := strings.TrimPrefix(path.Clean(r.Prefix)+"/", "./")
	var obstacles []*indexEntry
	err := r.listIndex(ctx, func(_, _, full string) {
		name, inWorkspace := strings.CutPrefix(full, prefix)
		if _, changed := findChange(set, name); changed || !inWorkspace {
			return
		}
		i, _ := findChange(set, name+"/")
		blocks := i < len(set.Changes) && strings.HasPrefix(set.Changes[i].Path, name+"/")
		for dir := path.Dir(name); dir != "." && !blocks; dir = path.Dir(dir) {
			_, blocks = findChange(set, dir)
		}
		if blocks {
			obstacles = append(obstacles, &indexEntry{name: full})
		}
	})
	if err != nil {
		return err
	}
	return r.addEntries(ctx, set, obstacles)
}

// addSet puts one side of a set into the index, and returns the tree.
// A Before that was too large to keep stays as the index has it.
func (r Repository) addSet(ctx context.Context, set *changes.Set, side func(changes.Change) *changes.Version) (string, error) {
	for _, absent := range []bool{true, false} { // removals first, since they may make room
		for batch := range slices.Chunk(set.Changes, batchSize) {
			var entries []*indexEntry
			for _, c := range batch {
				if v := side(c); !c.Ignored && (v == nil) == absent && (absent || isAvailable(set, v)) {
					entries = append(entries, &indexEntry{name: path.Join(r.Prefix, c.Path), version: v})
				}
			}
			if err := r.addEntries(ctx, set, entries); err != nil {
				return "", err
			}
		}
	}
	return r.git(ctx, nil, "write-tree")
}

func isAvailable(set *changes.Set, v *changes.Version) bool {
	content, err := set.Open(v)
	return err == nil && content.Close() == nil
}

func (r Repository) addEntries(ctx context.Context, set *changes.Set, entries []*indexEntry) error {
	if len(entries) == 0 {
		return nil
	}
	err := r.listIndex(ctx, func(mode, id, name string) {
		if i, found := slices.BinarySearchFunc(entries, name, func(e *indexEntry, name string) int { return strings.Compare(e.name, name) }); found {
			entries[i].baseMode, entries[i].baseID = mode, id
		}
	})
	if err == nil && entries[0].version != nil {
		err = r.writeBlobs(ctx, set, entries)
	}
	if err != nil {
		return err
	}
	trustMode, _ := r.git(ctx, nil, "config", "--type=bool", "core.fileMode") // unset means true
	var lines strings.Builder
	for _, e := range entries {
		switch {
		case e.version != nil:
			fmt.Fprintf(&lines, "%s %s\t%s\x00", e.mode(trustMode != "false"), e.id, e.name)
		case e.baseID != "":
			fmt.Fprintf(&lines, "0 %s\t%s\x00", e.baseID, e.name)
		}
	}
	cmd := r.command(ctx, "update-index", "-z", "--index-info")
	cmd.Stdin = strings.NewReader(lines.String())
	cmd.Env = append(cmd.Env, "LC_ALL=C")
	// Git skips a path that it finds unsafe, such as a link named .gitmodules, and still succeeds.
	if said, err := cmd.CombinedOutput(); err != nil || strings.Contains(string(said), "Ignoring path") {
		return fmt.Errorf("git cannot record the changes: %s\napply it without --branch", console.Text(strings.TrimSpace(string(said))))
	}
	return nil
}

func (e *indexEntry) mode(trustMode bool) string {
	switch {
	case isLink(e.version):
		return "120000"
	case trustMode && isExecutable(e.version), !trustMode && e.baseMode == "100755":
		return "100755"
	}
	return "100644"
}
