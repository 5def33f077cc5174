package plan

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"

	"github.com/agent-container/agent-container/internal/paths"
)

// hide covers the paths that match the patterns. A relative pattern is tried in each root.
func hide(patterns, roots []string, visible visibility, links paths.Links) (out restrictions, err error) {
	var matches listedPaths
	for _, pattern := range patterns {
		starts := roots
		if filepath.IsAbs(pattern) {
			starts = []string{"/"}
		}
		for _, root := range starts {
			for _, match := range candidates(pattern, root, visible, links) {
				if entry := resolvePath("hide", match, links); paths.Exists(entry.resolved) {
					out.restrict(entry.resolved, hidden, "hide "+pattern)
					matches = append(matches, entry)
				}
			}
			if len(out.rules) > 2*MaxListed {
				return out, fmt.Errorf("hide: %s matches over %d paths; hide their directory instead", pattern, MaxListed)
			}
		}
	}
	out.notes = warnOfLinks(matches, visible)
	return out, nil
}

// warnOfLinks names each path that is hidden only through a link that the agent can remove. No mount can pin a link.
func warnOfLinks(matches listedPaths, visible visibility) (notes []string) {
	var safe []string
	for _, match := range matches {
		if !slices.ContainsFunc(match.links, visible.writable) {
			safe = append(safe, match.resolved)
		}
	}
	for _, match := range matches {
		if len(match.links) > 0 && visible.shows(match.resolved) && !paths.WithinAny(match.resolved, safe) {
			safe = append(safe, match.resolved) // one note for each path
			notes = append(notes, fmt.Sprintf("hide: %q goes through a link that the agent can remove; hide %q too, or later runs may show it", match.spelled, match.resolved))
		}
	}
	return notes
}

// candidates lists the paths in root that a pattern may mean.
func candidates(pattern, root string, visible visibility, links paths.Links) []string {
	base, glob := doublestar.SplitPattern(pattern)
	base = filepath.Join(root, base)
	// The pattern may also be a name that merely holds glob characters.
	matches := []string{filepath.Join(root, pattern)}
	// Only ** walks a tree, so only there is it worth asking whether the tree is visible.
	if !strings.Contains(glob, "**") || visible.shows(links.Real(base)) {
		found, _ := doublestar.Glob(os.DirFS(base), glob, doublestar.WithNoFollow())
		for _, name := range found {
			matches = append(matches, filepath.Join(base, name))
		}
	}
	return matches
}
