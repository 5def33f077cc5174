package audit

import (
	"errors"
	"path/filepath"
	"slices"
	"strings"

	"github.com/agent-container/agent-container/internal/hostgit"
)

// checkIndexes sets aside an index that lists a path outside its work tree. Git writes none, but it reads
// one, and `git status` would enter a submodule there. It comes last, since it runs git in each repository.
func (c *check) checkIndexes() {
	git := hostgit.Git{Programs: c.programs}
	for dir, isGitDir := range c.checked {
		index := filepath.Join(dir, "index")
		if !isGitDir || !c.indexChanged(dir) {
			continue
		}
		if !c.stat(index).Mode.IsRegular() { // a link could lead to what changes later
			if c.isNew(index) {
				c.setAside(index)
			}
			continue
		}
		// An index that git refuses here, it refuses to the user too.
		listed, err := git.Indexed(dir, "")
		if errors.Is(err, hostgit.ErrTimeout) {
			c.fail(index, err)
			return
		}
		if slices.ContainsFunc(listed, func(path string) bool { return !filepath.IsLocal(path) || filepath.Clean(path) != path }) {
			c.setAside(index)
		}
	}
}

// indexStamp is the latest change time among the parts of an index, or 0 if there is none.
func (c *check) indexStamp(gitDir string) (latest int64) {
	for _, name := range c.list(gitDir) {
		if isIndex(name) {
			latest = max(latest, c.stat(filepath.Join(gitDir, name)).Ctime)
		}
	}
	return latest
}

func (c *check) indexChanged(gitDir string) bool {
	if before, known := c.Indexes[gitDir]; known {
		return c.indexStamp(gitDir) != before
	}
	return slices.ContainsFunc(c.list(gitDir), func(name string) bool { return isIndex(name) && c.isNew(filepath.Join(gitDir, name)) })
}

func isIndex(name string) bool {
	return strings.EqualFold(name, "index") || strings.HasPrefix(name, "sharedindex.")
}
