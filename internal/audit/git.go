package audit

import (
	"io/fs"
	"maps"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/agent-container/agent-container/internal/paths"
)

// A git directory is made harmless where it lies, whatever leads to it: its hooks and its unusual
// settings are set aside, and its commits stay. What leads to one is judged in pointers.go.

// metadataFile is a file that can make git run a command, as it was before the run.
type metadataFile struct {
	Digest string
	// Config is set for the files that a repository needs, which are put back.
	Config *configFile
}

// gitDir is what matters of a git directory.
type gitDir struct {
	path string
	// files can make git run a command. A link in the place of a directory of them is one too.
	files []string
	// aside are the names that this audit has set aside there.
	aside []string
}

func isConfig(path string) bool {
	return slices.Contains([]string{"config", "config.worktree", "commondir"}, strings.ToLower(filepath.Base(path)))
}

// gitDirs lists the git directory at top, and after it those of its submodules and work trees.
func (c *check) gitDirs(top string) (found []*gitDir) {
	children := func(owner *gitDir, dir string) (all []string) {
		if c.stat(dir).Mode&fs.ModeSymlink != 0 {
			owner.files = append(owner.files, dir)
		}
		for _, name := range c.list(dir) {
			if path := filepath.Join(dir, name); strings.Contains(name, c.Suffix) {
				owner.aside = append(owner.aside, path)
			} else if !strings.Contains(name, setAsideMark) {
				all = append(all, path)
			}
		}
		return all
	}
	var visit func(owner *gitDir, dir string)
	visit = func(owner *gitDir, dir string) {
		if owner != nil && !c.exists(dir+"/HEAD") && c.GitDirs[dir] == 0 { // a submodule's name may hold slashes
			for _, nested := range children(owner, dir) {
				visit(owner, nested)
			}
			return
		}
		own := &gitDir{path: dir}
		found = append(found, own)
		for _, path := range children(own, dir) {
			// In lower case, since a macOS disk ignores it.
			switch base := strings.ToLower(filepath.Base(path)); {
			case isConfig(path) && !c.stat(path).Mode.IsDir():
				own.files = append(own.files, path)
			case base == "hooks", base == "rebase-merge", base == "sequencer":
				listed := children(own, path)
				own.files = append(own.files, slices.DeleteFunc(listed, func(file string) bool { return !canRun(base, filepath.Base(file)) })...)
			case base == "modules" || base == "worktrees":
				for _, nested := range children(own, path) {
					visit(own, nested)
				}
			}
		}
	}
	if c.stat(top).Mode.IsDir() {
		visit(nil, top)
	}
	return found
}

// canRun reports whether git runs a file of its directory dir, or what the file names.
func canRun(dir, name string) bool {
	if dir == "hooks" {
		return !strings.HasSuffix(name, ".sample")
	}
	return slices.Contains([]string{"git-rebase-todo", "strategy", "opts"}, strings.ToLower(name))
}

// recordGitDirs reads many at once, since on NFS each one mostly waits.
func (a *Audit) recordGitDirs(tops []string) {
	var readers errgroup.Group
	readers.SetLimit(16)
	var recording sync.Mutex
	inodes := map[string]uint64{}
	for _, top := range slices.Compact(slices.Sorted(slices.Values(tops))) {
		readers.Go(func() error {
			c := a.newCheck()
			defer c.close()
			c.recording = true
			for _, dir := range c.gitDirs(top) {
				inode, files := c.stat(dir.path).Inode, c.record(dir.files)
				recording.Lock()
				inodes[dir.path] = inode
				maps.Copy(a.Metadata, files)
				recording.Unlock()
			}
			return nil
		})
	}
	_ = readers.Wait()
	a.GitDirs = inodes
}

func (c *check) record(files []string) map[string]metadataFile {
	recorded := make(map[string]metadataFile, len(files))
	for _, path := range files {
		found := c.read(path)
		file := metadataFile{Digest: found.digest()}
		if found.mode.IsRegular() && isConfig(path) {
			file.Config = recordConfig(found.text, c.stat(path).Mode.Perm())
		}
		recorded[path] = file
	}
	return recorded
}

// checkGit makes harmless the repositories that were found, and those that were there before.
func (c *check) checkGit(found []string) {
	var closed []string
	for _, watch := range c.Watches {
		if path := watch.Path(); watch.Kind == ClosedGitDir && c.stat(path).Inode == c.GitDirs[path] {
			closed = append(closed, path)
		}
	}
	// One that was there before counts without its HEAD too, since a work tree's record can still use it.
	known := slices.DeleteFunc(slices.Collect(maps.Keys(c.GitDirs)), func(dir string) bool { return paths.WithinAny(dir, closed) })
	for _, top := range slices.Sorted(slices.Values(slices.Concat(found, known))) {
		if _, done := c.checked[top]; done || filepath.Base(top) != ".git" && c.GitDirs[top] == 0 && !c.exists(top+"/HEAD") {
			continue
		}
		for _, dir := range c.gitDirs(top) {
			c.checked[dir.path] = c.checkGitDir(dir)
		}
	}
	for _, path := range found {
		if filepath.Base(path) == ".git" {
			c.checkPointer(path)
		}
	}
	for _, watch := range c.Watches {
		if watch.Kind == Included {
			c.checkIncluded(watch.Path())
		}
	}
}

// formerPath is where a git directory was before the run, or "". The user may have moved it since.
func (c *check) formerPath(dir string) string {
	if c.GitDirs[dir] != 0 {
		return dir
	}
	inode := c.stat(dir).Inode
	for former, known := range c.GitDirs {
		if known == inode && c.stat(former).Inode != inode {
			return former
		}
	}
	return ""
}

// checkGitDir reports whether dir is still a git directory.
func (c *check) checkGitDir(dir *gitDir) bool {
	c.SetAside = append(c.SetAside, dir.aside...)
	former := c.formerPath(dir.path)
	before := func(path string) metadataFile {
		if former == "" {
			return metadataFile{}
		}
		return c.Metadata[filepath.Join(former, paths.Rel(path, dir.path))]
	}
	scanned, name := innermost(c.scanned, dir.path)
	unseen := former == "" && scanned != nil && !scanned.Saw(name)
	risky := slices.DeleteFunc(dir.files, func(path string) bool {
		if unseen && !c.isNew(path) {
			return true
		}
		now := c.read(path)
		return now.digest() == before(path).Digest || now.mode.IsRegular() && c.harmless(path, now.text, before(path).Config)
	})
	// An ordinary directory was made into a repository. Its config or hooks are the user's own files, and may be hidden ones.
	if former == "" && slices.ContainsFunc(risky, func(path string) bool { return !c.isNew(path) }) {
		c.setAside(dir.path + "/HEAD")
		return false
	}
	for _, path := range risky {
		if aside := c.setAside(path); aside != "" {
			c.replace(path, aside, before(path).Config)
		}
	}
	for _, aside := range dir.aside { // an earlier check may have been killed between the two steps
		if path, isFirst := strings.CutSuffix(aside, c.Suffix); isFirst && c.live == nil {
			c.replace(path, aside, before(path).Config)
		}
	}
	return true
}

// harmless reports whether a file is as everyday git commands leave it.
func (c *check) harmless(path, text string, before *configFile) bool {
	dir := filepath.Dir(path)
	name := strings.ToLower(filepath.Base(path))
	switch {
	case name == "commondir":
		records := filepath.Dir(dir)
		return text == "../..\n" && filepath.Base(records) == "worktrees" && c.checked[filepath.Dir(records)]
	case isConfig(path):
		old, _ := before.oldText(text)
		_, dropped := c.plainConfig(dir, text, old)
		return !dropped
	case c.live != nil && !strings.EqualFold(filepath.Base(dir), "hooks"): // the agent's own rebase is under way, and no editor goes on with one
		return true
	case name == "git-rebase-todo":
		return !regexp.MustCompile(`(?m)^\s*(x|exec)\s`).MatchString(text)
	}
	return name == "opts" && !strings.Contains(strings.ToLower(text), "strategy")
}

// replace gives a repository back the config that it had or, if it is new, the harmless part of the one that was set aside.
func (c *check) replace(path, aside string, before *configFile) {
	if !isConfig(path) || c.exists(path) {
		return
	}
	var text string
	if found := c.read(aside); found.mode.IsRegular() {
		text = found.text
	}
	if before != nil {
		old, lost := before.oldText(text)
		if err := c.create(path, old, before.Mode); err != nil {
			c.fail(path, err)
		} else if lost > 0 {
			c.fail(path, lostLinesError(lost))
		}
	} else if plain, _ := c.plainConfig(filepath.Dir(path), text, ""); plain != "" && !strings.EqualFold(filepath.Base(path), "commondir") {
		if err := c.create(path, plain, c.stat(aside).Mode.Perm()|0o600); err != nil {
			c.fail(path, err)
		}
	}
}
