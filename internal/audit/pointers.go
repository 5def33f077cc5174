package audit

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/agent-container/agent-container/config"
	"github.com/agent-container/agent-container/internal/changes"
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
		return paths.Within(path, "/proc") || c.isUnchecked(path)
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
	if found.mode&fs.ModeIrregular != 0 || !to.steady || !c.belongsTo(to.path, dotGit) || c.isStale(to.path, dotGit) {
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

// isStale reports whether a foreign repository named this work tree before the run, as when the user had removed
// it without telling git. The .git that has appeared would bring that repository into a later run.
func (c *check) isStale(gitDir, dotGit string) bool {
	const clockSkew = time.Minute
	scanned, _ := innermost(c.scanned, dotGit)
	if scanned == nil || c.checked[gitDir] || paths.WithinAny(gitDir, c.Repositories) {
		return false
	}
	record, err := os.Stat(gitDir + "/gitdir")
	if err != nil {
		record, err = os.Stat(gitDir + "/config")
	}
	return err == nil && record.ModTime().Before(scanned.Before.Started.Add(-clockSkew))
}

func (a *Audit) recordDotGitLinks() {
	a.DotGitLinks = map[string]string{}
	for _, dir := range a.walk.Dirs {
		if entry, _ := dir.Before.Finder()(".git"); entry.Mode == changes.LinkMode {
			a.DotGitLinks[dir.Path], _ = os.Readlink(filepath.Join(dir.Path, ".git"))
		}
	}
}

// restoreDotGitLinks puts back those that are gone, since a later run would then get the repository around the directory.
func (c *check) restoreDotGitLinks() {
	for root, target := range c.DotGitLinks {
		dotGit, cursor := filepath.Join(root, ".git"), c.cursors[root]
		if cursor == nil || c.exists(dotGit) {
			continue
		}
		dir, err := cursor.Dir(".")
		if err == nil {
			err = unix.Symlinkat(target, dir, ".git")
		}
		if err != nil {
			c.fail(dotGit, fmt.Errorf("this link was removed, and cannot be put back: %w", err))
			continue
		}
		c.Restored = append(c.Restored, dotGit)
		c.checkPointer(dotGit) // what it leads to may have been replaced too
	}
}

// isWritable errs on the side of yes.
func (c *check) isWritable(path string) bool {
	return c.isScanned(path) || slices.ContainsFunc(c.Watches, func(watch Watch) bool { return watch.Kind == GitDir && paths.Within(path, watch.Path()) })
}

// checkIncluded judges a file that has appeared where a config of the user's looks for one.
func (c *check) checkIncluded(path string) {
	to := c.follow("/", path)
	if len(to.newLinks) > 0 && c.isWritable(to.newLinks[0]) {
		c.setAside(to.newLinks[0])
	} else if entry := c.stat(to.path); entry.Name != "" && !entry.Mode.IsDir() {
		// It may also be a script, to which a comment or a harmless line can be a command.
		c.setAside(to.path)
	}
}
