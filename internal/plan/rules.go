package plan

import (
	"fmt"
	"slices"

	"github.com/agent-container/agent-container/internal/audit"
	"github.com/agent-container/agent-container/internal/paths"
	"github.com/agent-container/agent-container/internal/textfile"
)

// effect is what a rule does to a path. Of two rules on one path, the later effect wins.
type effect int

const (
	// pinned cannot be renamed, and is otherwise as the directory above it.
	pinned effect = iota
	// reopened is writable below a protected path, and cannot be renamed.
	reopened
	// listedReadOnly leaves alone a writable directory that is listed below it.
	listedReadOnly
	// protected is read-only, however the paths below it are mounted.
	protected
	// replaced shows a generated file instead.
	replaced
	// covered looks empty, though a directory below it can be listed.
	covered
	// hidden looks empty, and nothing below it can be mounted.
	hidden
)

// rule is about a host path, so it holds in every mount that shows the path.
type rule struct {
	path   string
	effect effect
	reason string
	source string // for replaced
}

// readUncovered reads a file whose text will reach the agent, so it must not be one that a rule covers.
func readUncovered(path string, limit int64, rules []rule, links paths.Links) (string, error) {
	resolved := links.Real(path)
	for _, r := range rules {
		if r.effect >= replaced && paths.Within(resolved, r.path) {
			return "", fmt.Errorf("%s is covered by %s", path, r.reason)
		}
	}
	return textfile.Read(resolved, limit)
}

// restrictions is what one step derives from the mounts. Its additions hold no view.
type restrictions struct {
	additions
	rules []rule
	// watches are checked at exit.
	watches []audit.Watch
	// autoRun lists the protected auto-run files, for the agent's instructions.
	autoRun []string
}

func (r *restrictions) restrict(path string, effect effect, reason string) {
	r.rules = append(r.rules, rule{path: path, effect: effect, reason: reason})
}

// watch adds a path to the exit checks, if the agent can write there.
func (r *restrictions) watch(kind audit.Kind, path string, visible visibility) {
	if root := visible.writableRoot(path); root != "" && (root != path || kind == audit.GitDir) {
		r.watches = append(r.watches, audit.Watch{Kind: kind, Root: root, Name: paths.Rel(path, root)})
	}
}

// deriveRestrictions returns the rules for a project, given every mount.
func deriveRestrictions(request Request, resolved *ResolvedPaths, project project, repos repositories, visible visibility, links paths.Links) restrictions {
	if request.Task.HomeOnly {
		return restrictions{}
	}
	cfg := request.Config
	autoRun, absent := findAutoRun(request, project.roots, visible, links)
	for _, repo := range repos.all {
		autoRun = append(autoRun, repo.autoRunPaths(links)...)
		for _, path := range repo.namedFiles(false) {
			if resolved := links.Real(path); !paths.Exists(resolved) && !unprotected(path, cfg.Unprotect, project.roots, links) {
				absent.watch(audit.Included, resolved, visible)
			}
		}
	}
	return combineRestrictions(
		project.readOnlyRules(), restrictGit(repos, visible, links),
		protectAutoRun(autoRun, cfg.Unprotect, project, visible, links), absent, protectInputs(request, resolved, visible, links),
	)
}

// combineRestrictions joins restrictions in order.
func combineRestrictions(parts ...restrictions) (all restrictions) {
	watched := map[audit.Watch]bool{}
	for _, part := range parts {
		all.additions = combine(all.additions, part.additions)
		all.rules = append(all.rules, part.rules...)
		all.autoRun = append(all.autoRun, part.autoRun...)
		all.watches = slices.Grow(all.watches, len(part.watches))
		for _, watch := range part.watches {
			if !watched[watch] {
				watched[watch] = true
				all.watches = append(all.watches, watch)
			}
		}
	}
	return all
}
