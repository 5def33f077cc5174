package plan

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/bmatcuk/doublestar/v4"

	"github.com/agent-container/agent-container/internal/paths"
)

// hide covers the paths that match the patterns. A relative pattern is tried in each root.
func hide(patterns, roots []string, visible visibility, links paths.Links) (out restrictions, err error) {
	for _, pattern := range patterns {
		starts := roots
		if filepath.IsAbs(pattern) {
			starts = []string{"/"}
		}
		for _, root := range starts {
			for _, match := range candidates(pattern, root, visible, links) {
				if resolved := links.Real(match); paths.Exists(resolved) {
					out.restrict(resolved, hidden, "hide "+pattern)
				}
			}
			if len(out.rules) > 2*MaxListed {
				return out, fmt.Errorf("hide: %s matches over %d paths; hide their directory instead", pattern, MaxListed)
			}
		}
	}
	return out, nil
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
