package audit

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/agent-container/agent-container/config"
	"github.com/agent-container/agent-container/internal/paths"
	"github.com/agent-container/agent-container/internal/textfile"
)

// destination is where a path that git reads leads.
type destination struct {
	path string
	// newLinks are the links on the way that the agent may have made.
	newLinks []string
	// steady is false if git could arrive elsewhere, or at something that the agent wrote and no check reads.
	steady bool
}

func (c *check) follow(dir, path string) destination {
	if !filepath.IsAbs(path) {
		path = dir + "/" + path
	}
	resolved, links := c.links.Trace(path)
	// What /proc shows depends on who asks.
	steady := !slices.ContainsFunc(append(links, resolved), func(path string) bool {
		return paths.Within(path, "/proc") || paths.WithinAny(path, c.Unchecked)
	})
	if reached, err := os.Stat(path); err == nil { // the kernel can follow links past the longest path that we can name
		named, err := os.Lstat(resolved)
		steady = steady && err == nil && os.SameFile(reached, named)
	}
	return destination{resolved, slices.DeleteFunc(links, func(link string) bool { return !c.isNew(link) }), steady}
}

// checkPointer sets aside a .git that is a file or a link, unless it leads to a repository of its own.
// Another one's hooks and monitor may be relative paths, which git would then look for beside this .git.
func (c *check) checkPointer(dotGit string) {
	if entry := c.stat(dotGit); entry.Name == "" || entry.Mode.IsDir() {
		return
	}
	found := c.read(dotGit)
	target := found.text
	if found.mode.IsRegular() {
		rest, isPointer := strings.CutPrefix(target, "gitdir: ")
		if !isPointer { // git stops there, which is what uv puts an empty one in its cache for
			return
		}
		target = strings.TrimRight(rest, "\r\n")
	}
	to := c.follow(filepath.Dir(dotGit), target)
	if !c.isNew(dotGit) && len(to.newLinks) == 0 && (!c.isNew(to.path) || c.checked[to.path] || c.GitDirs[to.path] != 0) {
		return
	}
	if found.mode&fs.ModeIrregular != 0 || !to.steady || !c.belongsTo(to.path, dotGit) {
		c.setAside(dotGit)
	}
}

func (c *check) belongsTo(gitDir, dotGit string) bool {
	if !c.checked[gitDir] && c.isWritable(gitDir) {
		return false
	}
	if c.checked[gitDir] && c.formerPath(gitDir) == "" && !c.exists(gitDir+"/commondir") {
		return true // all in it is harmless
	}
	text, _ := textfile.ReadIn(gitDir, "config", textfile.MiB)
	return config.PathInFile(gitDir, "gitdir", "") == dotGit || config.RealFrom(gitDir, worktreeIn(text)) == filepath.Dir(dotGit)
}

// isWritable errs on the side of yes.
func (c *check) isWritable(path string) bool {
	if dir, name := innermost(c.scanned, path); dir != nil && !dir.Skip.Covers(name) {
		return true
	}
	return slices.ContainsFunc(c.Watches, func(watch Watch) bool { return watch.Kind == GitDir && paths.Within(path, watch.Path()) })
}

// checkIncluded judges a file that has appeared where a config of the user's looks for one.
func (c *check) checkIncluded(path string) {
	to := c.follow("/", path)
	if len(to.newLinks) > 0 {
		c.setAside(to.newLinks[0])
	} else if entry := c.stat(to.path); entry.Name != "" && !entry.Mode.IsDir() {
		// It may also be a script, to which a comment or a harmless line can be a command.
		c.setAside(to.path)
	}
}
