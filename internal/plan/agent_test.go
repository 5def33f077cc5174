package plan

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/agent-container/agent-container/backend"
	"github.com/agent-container/agent-container/internal/paths"
)

// sandboxed changes host paths as far as the kernel would let a process under these mounts. What it may not do is skipped.
type sandboxed struct{ mounts []backend.Mount }

// sees reports whether some name inside leads to a real host path, and whether one such name is writable.
func (s sandboxed) sees(path string) (visible, writable bool) {
	for _, m := range s.mounts {
		if !paths.Within(path, m.Source) {
			continue
		}
		inside := filepath.Join(m.Target, paths.Rel(path, m.Source))
		if !slices.ContainsFunc(s.mounts, func(over backend.Mount) bool {
			return len(over.Target) > len(m.Target) && paths.Within(inside, over.Target)
		}) {
			visible, writable = true, writable || !m.ReadOnly
		}
	}
	return visible, writable
}

// mayReplace reports whether the directory entry at path can be made, removed or renamed. A mount point cannot, by any name.
func (s sandboxed) mayReplace(path string) bool {
	dir, all := filepath.Dir(path), mountsByTarget(byTarget(s.mounts))
	_, writable := s.sees(dir)
	return writable && paths.Real(dir) == dir && !slices.ContainsFunc(s.mounts, func(m backend.Mount) bool {
		parent, found := all.enclosing(m.Target)
		return found && shownAt(parent, m.Target) == path
	})
}

func (s sandboxed) mkdir(dir string) {
	if !paths.Exists(dir) {
		s.mkdir(filepath.Dir(dir))
		if s.mayReplace(dir) {
			_ = os.Mkdir(dir, 0o755)
		}
	}
}

func (s sandboxed) remove(path string) {
	if paths.Real(path) == path {
		entries, _ := os.ReadDir(path)
		for _, entry := range entries {
			s.remove(filepath.Join(path, entry.Name()))
		}
	}
	if s.mayReplace(path) {
		_ = os.Remove(path)
	}
}

func (s sandboxed) write(path, text string) {
	s.remove(path)
	s.mkdir(filepath.Dir(path))
	if _, writable := s.sees(path); writable && paths.Real(path) == path && (paths.Exists(path) || s.mayReplace(path)) {
		_ = os.WriteFile(path, []byte(text), 0o644)
	}
}

func (s sandboxed) link(path, target string) {
	s.remove(path)
	s.mkdir(filepath.Dir(path))
	if s.mayReplace(path) {
		_ = os.Symlink(target, path)
	}
}

func (s sandboxed) rename(from, to string) {
	if s.mayReplace(from) && s.mayReplace(to) {
		_ = os.Rename(from, to)
	}
}

// fileAccess is how a file can be reached from inside.
type fileAccess struct {
	path              string
	visible, writable bool
}

// accessBelow returns the access to each regular file below root. Files go by identity, since they may be renamed.
func (s sandboxed) accessBelow(root string) map[fileID]fileAccess {
	files := map[fileID]fileAccess{}
	_ = filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			id, _ := identify(path)
			visible, writable := s.sees(path)
			files[id] = fileAccess{path, visible, writable}
		}
		return nil
	})
	return files
}
