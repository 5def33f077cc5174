package scan

import (
	"path/filepath"
	"slices"
	"strings"

	"github.com/agent-container/agent-container/internal/changes"
)

// markers are the entries by which git knows a repository, as a set of bits.
type markers uint8

const (
	dotGit markers = 1 << iota
	head
	commonDir
	objects
	refs
)

// markerOf ignores case, as a macOS disk does.
func markerOf(name string) markers {
	for i, marker := range [...]string{".git", "HEAD", "commondir", "objects", "refs"} {
		if strings.EqualFold(name, marker) {
			return 1 << i
		}
	}
	return 0
}

func isMarker(name string) bool { return markerOf(name) != 0 }

// isGitDir does not ask what the entries are, since git takes even executable files for objects and refs.
func (m markers) isGitDir() bool {
	return m&head != 0 && (m&commonDir != 0 || m&objects != 0 && m&refs != 0)
}

// appendRepositories adds what git would find in dir.
func (m markers) appendRepositories(found []string, root, dir string) []string {
	if m.isGitDir() {
		found = append(found, filepath.Join(root, dir))
	}
	if m&dotGit != 0 {
		found = append(found, filepath.Join(root, dir, ".git"))
	}
	return found
}

// GitDirs lists the directories that a list of files would make into git directories.
func GitDirs(files []string) (dirs []string) {
	held := map[string]markers{}
	for _, file := range files {
		for file != "." {
			dir, name := changes.Split(file)
			if marker := markerOf(name); marker != 0 {
				held[dir] |= marker
			}
			file = dir
		}
	}
	for dir, m := range held {
		if m.isGitDir() {
			dirs = append(dirs, dir)
		}
	}
	slices.Sort(dirs)
	return dirs
}

// Repositories lists each .git, and each git directory of another name, in the latest records.
// The paths are absolute, and the shallowest come first.
func (s *Scan) Repositories() (found []string) {
	s.Wait()
	for _, d := range s.Dirs {
		record := d.After
		if record == nil {
			record = d.Before
		}
		for dir, listing := range record.Dirs {
			found = markersIn(listing).appendRepositories(found, d.Path, dir)
		}
	}
	slices.SortFunc(found, byDepth)
	return slices.Compact(found)
}

func markersIn(listing changes.Listing) (m markers) {
	for entry := range listing.All() {
		m |= markerOf(entry.Name)
	}
	return m
}
