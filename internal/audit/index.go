package audit

import (
	"bytes"
	"io"
	"os"
	"path/filepath"
	"slices"

	"github.com/agent-container/agent-container/internal/textfile"
)

func readIndex(gitDir *os.Root) []byte {
	const largest = 1 << 30
	if info, err := gitDir.Stat("index"); err != nil || !info.Mode().IsRegular() || info.Size() > largest {
		return nil
	}
	index, _ := gitDir.ReadFile("index")
	return index
}

// indexIs compares through one small buffer, several times faster than reading a large index again.
func indexIs(gitDir *os.Root, old []byte) bool {
	file, err := gitDir.OpenFile("index", textfile.OpenFlags, 0)
	if err != nil {
		return false
	}
	defer file.Close()
	if info, err := file.Stat(); err != nil || !info.Mode().IsRegular() || info.Size() != int64(len(old)) {
		return false
	}
	buffer := make([]byte, 128<<10)
	for chunk := range slices.Chunk(old, len(buffer)) {
		if _, err := io.ReadFull(file, buffer[:len(chunk)]); err != nil || !bytes.Equal(buffer[:len(chunk)], chunk) {
			return false
		}
	}
	return true
}

// checkIndex sets aside the repository of each new submodule. Git runs only if the index has changed.
func (a *Audit) checkIndex(report *Report, watch Watch, oldIndex []byte) {
	if indexIs(a.roots[watch.Root], oldIndex) {
		return
	}
	links, _ := a.git.Gitlinks(watch.Path(), "")
	if len(links) == 0 {
		return
	}
	var before []string
	if old, err := os.CreateTemp("", "agent-container-index-"); err == nil {
		defer os.Remove(old.Name())
		_, _ = old.Write(oldIndex)
		_ = old.Close()
		before, _ = a.git.Gitlinks(watch.Path(), old.Name())
	}
	root, err := a.root(*watch.Worktree)
	if err != nil {
		report.Failed = append(report.Failed, err)
		return
	}
	for _, link := range links {
		name, err := filepath.Rel(root.Name(), filepath.Join(watch.Worktree.Path(), link, ".git"))
		// All of it, since it could hold submodules of its own.
		if err == nil && filepath.IsLocal(name) && !slices.Contains(before, link) && pointer(root, name) != "" {
			setAside(report, root, name)
		}
	}
}
