package config

import (
	"os"
	"path/filepath"
	"strings"

	"github.com/agent-container/agent-container/internal/paths"
	"github.com/agent-container/agent-container/internal/textfile"
)

// GitDirOf returns the real path that top/.git leads to, as a directory, a link or a file, or "". top is a real path.
func GitDirOf(top string) string {
	dotGit := filepath.Join(top, ".git")
	switch info, err := os.Lstat(dotGit); {
	case err != nil:
		return ""
	case info.IsDir():
		return dotGit
	case info.Mode().IsRegular():
		return PathInFile(top, ".git", "gitdir:")
	case info.Mode()&os.ModeSymlink != 0:
		return paths.Real(dotGit)
	}
	return ""
}

// ForeignRepository returns the git directory outside root that listing path would bring in, or "".
// path lies in root, and both are real. The repository of root itself does not count.
func ForeignRepository(path, root string) string {
	for dir := path; dir != root && paths.Within(dir, root); dir = filepath.Dir(dir) {
		if gitDir := GitDirOf(dir); gitDir != "" && !paths.Within(gitDir, root) {
			return gitDir
		}
	}
	return ""
}

// PathInFile reads one of git's files that hold a path after a prefix, and returns the real path, or "".
func PathInFile(dir, name, prefix string) string {
	text, _ := textfile.ReadIn(dir, name, textfile.MiB)
	return RealFrom(dir, strings.TrimSpace(strings.TrimPrefix(text, prefix)))
}

// RealFrom resolves a path that may be relative to dir. An empty one stays empty.
func RealFrom(dir, path string) string {
	if path == "" {
		return ""
	}
	if !filepath.IsAbs(path) {
		path = dir + "/" + path
	}
	return paths.Real(path)
}
