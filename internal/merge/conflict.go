package merge

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/agent-container/agent-container/internal/changes"
	"github.com/agent-container/agent-container/internal/console"
)

// Conflict is a file that cannot be merged.
type Conflict struct {
	Path string
	// Tasks are the sources involved, in their order. The last one is the one that does not fit.
	Tasks []string
	// User tells that the workspace is involved: the user's edit, or work that was applied earlier.
	User   bool
	Reason string
}

func (c Conflict) String() string {
	var others []string
	if c.User {
		others = append(others, "the workspace as it is now")
	}
	last := len(c.Tasks) - 1
	for _, task := range c.Tasks[:last] {
		others = append(others, strconv.Quote(task))
	}
	if len(others) == 0 {
		others = []string{"itself"}
	}
	return fmt.Sprintf("%s: %q does not fit with %s: %s", c.Path, c.Tasks[last], strings.Join(others, " and "), c.Reason)
}

// ConflictError lists the conflicts, sorted by path.
type ConflictError struct{ Conflicts []Conflict }

func (e *ConflictError) Error() string {
	lines := make([]string, len(e.Conflicts))
	for i, c := range e.Conflicts {
		lines[i] = c.String()
	}
	return "the changes conflict:" + console.Listing(lines) + "\nnothing was changed; leave a task out, or use `apply --branch` and merge with git"
}

// conflict records a conflict on the first path, between the sources that change any of the paths.
func (b *planner) conflict(reason string, byUser bool, names ...string) {
	c := Conflict{Path: names[0], User: byUser, Reason: reason}
	for _, source := range b.sources {
		if slices.ContainsFunc(names, func(name string) bool {
			i, found := findChange(source.Set, name)
			return found && (b.options.Ignored || !source.Set.Changes[i].Ignored)
		}) {
			c.Tasks = append(c.Tasks, source.Name)
		}
	}
	b.conflicts = append(b.conflicts, c)
}

// findChange returns where the change to a path is, or would be.
func findChange(set *changes.Set, name string) (index int, found bool) {
	return slices.BinarySearchFunc(set.Changes, name, func(c changes.Change, name string) int { return strings.Compare(c.Path, name) })
}
