package audit

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/agent-container/agent-container/config"
	"github.com/agent-container/agent-container/internal/autorun"
	"github.com/agent-container/agent-container/internal/changes"
	"github.com/agent-container/agent-container/internal/paths"
	"github.com/agent-container/agent-container/internal/scan"
	"github.com/agent-container/agent-container/internal/textfile"
)

// checkFiles reports the auto-run files that changed in a scanned directory.
func (c *check) checkFiles(dir *scan.Dir) {
	for _, left := range dir.After.Uncovered {
		// What the user cannot enter, git cannot either.
		if path := filepath.Join(dir.Path, left.Path); left.Reason != changes.Vanished && (left.Path == "." || c.isNew(path)) {
			c.fail(path, errors.New("it could not be read: "+left.Reason))
		}
	}
	names := autorun.NewMatcher(c.AutoRun)
	report := func(name string) {
		path := filepath.Join(dir.Path, name)
		if _, watched := c.Fingerprints[path]; !watched { // its content decides
			c.Changed = append(c.Changed, path)
		}
	}
	// linked has the auto-run paths that no name tells, by the path in dir that they lead to.
	linked := map[string][]string{}
	for _, name := range c.indirect(dir, names) {
		if to := c.follow(dir.Path, name); len(to.newLinks) > 0 {
			report(name)
		} else if paths.Within(to.path, dir.Path) {
			target := paths.Rel(to.path, dir.Path)
			linked[target] = append(linked[target], name)
		}
	}
	for name, entry := range dir.Changed() {
		if strings.Contains(entry.Name, c.Suffix) {
			c.SetAside = append(c.SetAside, filepath.Join(dir.Path, name))
		} else if entry.Mode == changes.LinkMode && c.leadsToUnchecked(filepath.Join(dir.Path, name)) {
			c.setAside(filepath.Join(dir.Path, name))
		} else if found, _ := names.Match(name); found != "" && !entry.Mode.IsDir() {
			report(found)
		}
		for ; len(linked) > 0 && name != "."; name, _ = changes.Split(name) {
			for _, link := range linked[name] {
				report(link)
			}
			delete(linked, name)
		}
	}
}

func (c *check) noteProjectFiles() {
	for _, path := range c.Changed {
		if c.Approvals != "" && strings.EqualFold(filepath.Base(path), config.ProjectFileName) {
			_ = config.NoteWrittenInRun(c.Approvals, filepath.Join(filepath.Dir(path), config.ProjectFileName)) // the report names it in any case
		}
	}
}

// leadsToUnchecked reports whether a link shows, as part of the project, a directory that the agent fills unseen.
func (c *check) leadsToUnchecked(link string) bool {
	resolved := c.links.Real(link)
	return c.isUnchecked(resolved) && !paths.IsFile(resolved)
}

// indirect lists the auto-run paths that lead through a link, and the hooks of each work tree.
func (c *check) indirect(dir *scan.Dir, names autorun.Matcher) (found []string) {
	for parent, listing := range dir.After.Dirs {
		for entry := range listing.All() {
			if entry.Mode == changes.LinkMode {
				found = append(found, c.autoRunThrough(dir, changes.Join(parent, entry.Name), names)...)
			}
			if entry.Name == ".git" {
				for _, hooks := range c.Hooks {
					found = append(found, changes.Join(parent, hooks))
				}
			}
		}
	}
	return found
}

// autoRunThrough lists the auto-run paths that a link is, or is a part of.
func (c *check) autoRunThrough(dir *scan.Dir, link string, names autorun.Matcher) []string {
	found, below := names.Match(link)
	if found != "" {
		return []string{link}
	}
	// A new link can be filled later, where no check looks.
	isNew := len(below) > 0 && c.isNew(filepath.Join(dir.Path, link))
	return slices.DeleteFunc(below, func(name string) bool { return !isNew && !paths.Exists(filepath.Join(dir.Path, name)) })
}

// fingerprint digests a watched file or directory; it is empty if there is none.
func fingerprint(watch Watch) string {
	const maxEntries = 2000
	root, err := os.OpenRoot(watch.Root)
	if err != nil {
		return ""
	}
	defer root.Close()
	if _, err := root.Lstat(watch.Name); errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) {
		return ""
	}
	digest, entries := sha256.New(), 0
	target, _ := root.Readlink(watch.Name)
	fmt.Fprintln(digest, target)
	_ = fs.WalkDir(root.FS(), watch.Name, func(path string, entry fs.DirEntry, err error) error {
		if entries++; entries > maxEntries {
			return fs.SkipAll
		}
		var info fs.FileInfo
		if err == nil {
			info, err = entry.Info()
		}
		if err != nil { // such as a link that leads out
			fmt.Fprintln(digest, path, err)
			return nil
		}
		target, _ := root.Readlink(path)
		fmt.Fprintln(digest, path, info.Mode(), target)
		if info.Mode().IsRegular() {
			fmt.Fprintln(digest, info.Size(), firstMiB(root, path))
		}
		return nil
	})
	return string(digest.Sum(nil))
}

// firstMiB is all of any real config or hook.
func firstMiB(root *os.Root, name string) string {
	file, err := root.OpenFile(name, textfile.OpenFlags, 0)
	if err != nil {
		return err.Error()
	}
	defer file.Close()
	if info, err := file.Stat(); err != nil || !info.Mode().IsRegular() {
		return "not a file"
	}
	data, _ := io.ReadAll(io.LimitReader(file, textfile.MiB))
	return string(data)
}
