package config

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/agent-container/agent-container/internal/paths"
)

const recordFormat = 1

// record is what is remembered about one project file.
type record struct {
	Format       int           `json:"format"`
	Project      string        `json:"project"`
	Grants       []string      `json:"grants"`
	Restrictions []restriction `json:"restrictions"`
	// Above lists the files above that have given settings, so that a new .git does not shed them.
	Above []string `json:"above,omitempty"`
}

// Approvals is the user's record for the project file, and for each file above it.
type Approvals struct {
	config *Config
	record record
	above  []*Approvals
	// restrictsOnly is set for a file whose grants this run has no use for.
	restrictsOnly bool
}

// Approvals reads the record. A missing or damaged one approves nothing.
func (c *Config) Approvals() *Approvals {
	stored := c.readRecord(c.Project.Path)
	if stored.Format == 0 && c.shadowed != "" && c.Project.Exists && !c.isAbove(c.shadowed) {
		// A file that appears in the workspace must not shed the restrictions of the one it replaces.
		stored.Restrictions = c.readRecord(c.shadowed).Restrictions
	}
	approvals := &Approvals{config: c, record: stored}
	for _, above := range c.Above {
		approvals.above = append(approvals.above, &Approvals{config: c.asProject(above), record: c.readRecord(above.Path), restrictsOnly: above.RestrictsOnly})
	}
	return approvals
}

func (c *Config) isAbove(project string) bool {
	return slices.ContainsFunc(c.Above, func(above Above) bool { return filepath.Dir(above.Path) == paths.Real(filepath.Dir(project)) })
}

// asked lists the grants that the file needs in this run.
func (a *Approvals) asked() []Grant {
	if a.restrictsOnly {
		return nil
	}
	return a.config.grants(a.config.Project.Settings)
}

func (c *Config) recordPath(project string) string {
	return filepath.Join(c.Dirs.Approvals, paths.Digest(paths.Real(filepath.Dir(project)), filepath.Base(project))+".json")
}

func (c *Config) readRecord(project string) (stored record) {
	if content, err := os.ReadFile(c.recordPath(project)); err != nil || json.Unmarshal(content, &stored) != nil {
		return record{}
	}
	return stored
}

// Pending lists what is not approved yet: from the project files, and among more.
func (a *Approvals) Pending(more []Grant) (pending []Grant) {
	for _, above := range a.above {
		for _, grant := range above.Pending(nil) {
			grant.File = above.config.Project.Path
			pending = append(pending, grant)
		}
	}
	seen := map[string]bool{}
	for _, grant := range slices.Concat(a.config.asksHere, a.asked(), more) {
		if !seen[grant.ID] && !a.covers(grant) {
			pending, seen[grant.ID] = append(pending, grant), true
		}
	}
	for _, r := range a.record.Restrictions {
		if !a.config.holds(r) {
			pending = append(pending, r.removal())
		}
	}
	return pending
}

func (a *Approvals) covers(grant Grant) bool {
	return slices.ContainsFunc(append(strings.Fields(grant.broader), grant.ID), func(id string) bool {
		_, found := slices.BinarySearch(a.record.Grants, id)
		return found
	})
}

// Saved lists the grants that saving the given flags amounts to: the user typed them.
func (a *Approvals) Saved(flags Settings) []Grant {
	flags.EnvVars = slices.Clone(flags.EnvVars)
	variables, _ := lookup("env_vars")
	for i, value := range flags.EnvVars {
		flags.EnvVars[i] = variables.withoutSecret(value)
	}
	grants := a.config.grants(flags)
	for _, above := range a.config.Above {
		grants = append(grants, reopenings(above, File{Settings: flags})...)
	}
	for _, r := range a.record.Restrictions {
		if d, _ := lookup(r.Key); d.key != "" && !d.isList() && len(d.get(&flags)) > 0 {
			grants = append(grants, r.removal())
		}
	}
	// Arguments typed onto an approved list leave it approved.
	for _, d := range declared {
		if d.trust != "sequence" || !d.addsUp() {
			continue
		}
		var before, after Settings
		d.set(&before, d.get(&a.config.Project.Settings))
		d.set(&after, slices.Concat(d.get(&before), d.get(&flags)))
		if old := a.config.grants(before); len(old) > 0 && slices.Contains(a.record.Grants, old[0].ID) {
			grants = append(grants, a.config.grants(after)...)
		}
	}
	return grants
}

// Approve records each grant with the file that asks for it, along with the restrictions that the files have now.
func (a *Approvals) Approve(grants []Grant) error {
	byFile := map[string][]Grant{}
	for _, grant := range grants {
		file := grant.File
		if grant.File = ""; strings.HasPrefix(grant.ID, linkPrefix) {
			file = ""
		}
		byFile[file] = append(byFile[file], grant)
	}
	for _, above := range a.above {
		if err := above.update(byFile[above.config.Project.Path]); err != nil {
			return err
		}
	}
	return a.update(byFile[""])
}

// update adds grants to one record. What the file no longer asks for is forgotten, so that putting
// it back asks again. It writes only if the record changes.
func (a *Approvals) update(grants []Grant) error {
	next := record{Format: recordFormat, Project: a.config.Project.Path, Above: slices.Clone(a.record.Above)}
	for _, above := range a.config.Above {
		if !above.RestrictsOnly && !slices.Contains(next.Above, above.Path) {
			next.Above = append(next.Above, above.Path)
		}
	}
	next.Grants = slices.DeleteFunc(slices.Clone(a.record.Grants), func(id string) bool { return !a.restrictsOnly && !strings.HasPrefix(id, linkPrefix) })
	for _, grant := range a.asked() {
		if a.covers(grant) {
			next.Grants = append(next.Grants, grant.ID)
		}
	}
	next.Restrictions = a.config.restrictions()
	for _, r := range a.record.Restrictions {
		if slices.Contains(grants, r.removal()) {
			grants = slices.DeleteFunc(slices.Clone(grants), func(g Grant) bool { return g == r.removal() })
		} else if !slices.Contains(next.Restrictions, r) && !a.config.holds(r) {
			next.Restrictions = append(next.Restrictions, r)
		}
	}
	for _, grant := range grants {
		next.Grants = append(next.Grants, grant.ID)
	}
	slices.Sort(next.Grants)
	next.Grants = slices.Compact(next.Grants)
	if slices.Equal(next.Grants, a.record.Grants) && slices.Equal(next.Restrictions, a.record.Restrictions) && slices.Equal(next.Above, a.record.Above) {
		return nil
	}
	content, err := json.MarshalIndent(next, "", "  ")
	if err == nil {
		err = writeRecord(a.config.recordPath(next.Project), content)
	}
	if err == nil {
		a.record = next
	}
	return err
}

func writeRecord(path string, content []byte) error {
	err := os.MkdirAll(filepath.Dir(path), 0o700)
	if err == nil {
		err = writeAtomically(path, content, 0o600)
	}
	if err != nil {
		return fmt.Errorf("cannot record the approval: %w; free some space, or point XDG_STATE_HOME elsewhere", err)
	}
	return nil
}
