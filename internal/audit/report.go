package audit

import (
	"fmt"
	"maps"
	"slices"

	"github.com/agent-container/agent-container/internal/console"
)

// Report is what changed. Its paths are absolute.
type Report struct {
	Changed  []string // auto-run files, left in place
	SetAside []string // git metadata, by its new name
	Restored []string // links named .git
	Shadows  []string // programs that hid a host command, by their new names
	// Programs are the names of those that are new or changed in an environment, by directory.
	Programs map[string][]string
	Failed   []error  // what is still in place, or could not be checked
	Missing  []string // roots that no longer exist, or not on this node
}

func (r Report) sorted() Report {
	for _, names := range []*[]string{&r.Changed, &r.SetAside, &r.Restored, &r.Shadows, &r.Missing} {
		*names = slices.Compact(slices.Sorted(slices.Values(*names)))
	}
	r.SetAside = slices.DeleteFunc(r.SetAside, func(path string) bool { return slices.Contains(r.Shadows, path) })
	return r
}

// Messages says what the user should look at, and nothing if there is nothing.
func (r Report) Messages() (messages []string) {
	list := func(names []string, heading string) {
		if len(names) > 0 {
			messages = append(messages, heading+console.Listing(names))
		}
	}
	list(r.Changed, "these files run on the host unasked, and were created or changed during the run; read them first:")
	list(r.SetAside, "git metadata that could run commands appeared or changed, and was set aside; rename it back if it is yours:")
	list(r.Restored, "these links to a repository were removed during the run, and are back; remove one again if you meant to:")
	list(r.Shadows, "these programs would run in place of the host's commands, and were set aside; rename one back if you want it:")
	if len(r.Programs) > 0 {
		messages = append(messages, "new or changed programs, which run when you use the environment: "+r.programsLine())
	}
	var failed []string
	for _, err := range r.Failed {
		failed = append(failed, err.Error())
	}
	list(slices.Compact(slices.Sorted(slices.Values(failed))), "do not run git here before you have checked this yourself:")
	list(r.Missing, "these directories are gone, or not on this node, so they were not checked:")
	return messages
}

func (r Report) programsLine() string {
	var dirs []string
	for _, dir := range slices.Sorted(maps.Keys(r.Programs)) {
		dirs = append(dirs, fmt.Sprintf("%d in %s (%s)", len(r.Programs[dir]), dir, console.Few(r.Programs[dir])))
	}
	return console.Few(dirs)
}
