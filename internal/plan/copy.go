package plan

import (
	"path/filepath"
	"slices"

	"github.com/agent-container/agent-container/config"
	"github.com/agent-container/agent-container/internal/audit"
	"github.com/agent-container/agent-container/internal/paths"
)

// workspaceCopy is Request.Copy, and its methods are all that a copy changes in a plan.
// If it is empty, the run works in place and they change nothing.
type workspaceCopy string

// limitSettings keeps the repository read-only, and publishes no port, since parallel tasks would all want it.
func (c workspaceCopy) limitSettings(cfg *config.Config) *config.Config {
	if c == "" {
		return cfg
	}
	limited := *cfg
	limited.Publish = nil
	if limited.Git == config.GitWrite {
		limited.Git = config.GitReadOnly
	}
	return &limited
}

// limitViews makes read-only the listed directories that the copy does not hold.
func (c workspaceCopy) limitViews(views []view, workspace string) []view {
	if c == "" {
		return views
	}
	limited := slices.Clone(views)
	for i, v := range limited {
		if !v.ReadOnly && !paths.Within(v.Source, workspace) {
			limited[i].ReadOnly, limited[i].Reason = true, v.Reason+", outside the task's copy"
		}
	}
	return limited
}

// limitWatches keeps only the agent's state folder. The copy is checked when it is applied.
func (c workspaceCopy) limitWatches(watches []audit.Watch, home agentHome) []audit.Watch {
	if c == "" {
		return watches
	}
	return slices.DeleteFunc(slices.Clone(watches), func(watch audit.Watch) bool { return watch.Root != home.state.resolved })
}

// redirect points the workspace's writable mounts at the copy. Read-only ones keep showing the original.
func (c workspaceCopy) redirect(mounts mountsByTarget, workspace string, home agentHome) mountsByTarget {
	if c == "" {
		return mounts
	}
	redirected := mountsByTarget{}
	for target, mount := range mounts {
		if !mount.ReadOnly && paths.Within(mount.Source, workspace) && !home.holds(mount.Source) {
			mount.Source = filepath.Join(string(c), paths.Rel(mount.Source, workspace))
		}
		redirected[target] = mount
	}
	return redirected
}
