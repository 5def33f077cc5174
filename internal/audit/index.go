package audit

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/agent-container/agent-container/internal/textfile"
)

// indexState is what matters of an index before the run.
type indexState struct {
	// Stamp is empty if an equal stamp would not prove an equal index.
	Stamp    string
	Gitlinks []string
	// Unread means that git did not list the gitlinks.
	Unread bool
}

// Each index that holds a submodule has one of these in it. Few others have, and they cost only a question to git.
const (
	gitlinkMode     = "\x00\x00\xe0\x00"
	splitExtension  = "link\x00\x00"
	sparseExtension = "sdir\x00\x00"
)

// openIndex returns no file unless the index is a regular one. Its stamp has the change time, which no program can set back.
func openIndex(gitDir *os.Root) (file *os.File, stamp string) {
	const coarsestClock = 2 * time.Second // a second change within one tick leaves the same time
	file, err := gitDir.OpenFile("index", textfile.OpenFlags, 0)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, "none"
	} else if err != nil {
		return nil, ""
	}
	var stat unix.Stat_t
	if unix.Fstat(int(file.Fd()), &stat) != nil || stat.Mode&unix.S_IFMT != unix.S_IFREG {
		_ = file.Close()
		return nil, ""
	}
	if time.Since(time.Unix(stat.Ctim.Unix())) < coarsestClock {
		return file, ""
	}
	return file, fmt.Sprint(stat.Ino, stat.Size, stat.Ctim)
}

// search reports whether the index may hold gitlinks, many times faster than git lists it, and whether part of it may lie in another file.
func search(index io.Reader) (gitlinks, split bool) {
	const overlap = len(splitExtension)
	buffer := make([]byte, 128<<10)
	for {
		n, err := io.ReadFull(index, buffer[overlap:])
		holds := func(mark string) bool { return bytes.Contains(buffer[:overlap+n], []byte(mark)) }
		split = split || holds(splitExtension)
		gitlinks = gitlinks || split || holds(gitlinkMode) || holds(sparseExtension)
		if err != nil {
			return gitlinks || !errors.Is(err, io.EOF) && !errors.Is(err, io.ErrUnexpectedEOF), split
		}
		copy(buffer, buffer[n:])
	}
}

// recordIndex runs git only if the index may hold a submodule.
func (a *Audit) recordIndex(gitDir *os.Root, watch Watch) indexState {
	file, stamp := openIndex(gitDir)
	if file == nil {
		return indexState{Stamp: stamp, Unread: stamp == ""}
	}
	defer file.Close()
	gitlinks, split := search(file)
	if split {
		stamp = ""
	}
	if !gitlinks {
		return indexState{Stamp: stamp}
	}
	links, err := a.git.Gitlinks(watch.Path(), "")
	return indexState{Stamp: stamp, Gitlinks: links, Unread: err != nil || !a.git.Installed()}
}

// changedGitlinks lists the submodules of an index that may have changed.
func (a *Audit) changedGitlinks(watch Watch, before indexState) ([]string, error) {
	file, stamp := openIndex(a.roots[watch.Root])
	if file != nil {
		defer file.Close()
	}
	if stamp != "" && stamp == before.Stamp {
		return nil, nil
	}
	if file != nil && !a.git.Installed() {
		if gitlinks, _ := search(file); gitlinks {
			return nil, errors.New("there is no git on this host")
		}
	}
	if err := a.checkRoot(watch.Root); err != nil { // git goes by the path
		return nil, err
	}
	return a.git.Gitlinks(watch.Path(), "")
}

// checkIndex sets aside the repository of each new submodule.
func (a *Audit) checkIndex(report *Report, watch Watch, before indexState) {
	links, err := a.changedGitlinks(watch, before)
	if err != nil {
		report.Failed = append(report.Failed, fmt.Errorf("%q may list new submodules: %w", filepath.Join(watch.Path(), "index"), err))
	}
	root := a.roots[watch.Worktree.Root]
	for _, link := range links {
		name, err := filepath.Rel(root.Name(), filepath.Join(watch.Worktree.Path(), link, ".git"))
		if err != nil || !filepath.IsLocal(name) || slices.Contains(before.Gitlinks, link) {
			continue
		}
		a.reportEarlier(report, root, name)
		switch {
		case pointer(root, name) == "":
		case before.Unread:
			report.Failed = append(report.Failed, fmt.Errorf("%q may be new: git did not list the submodules before the run", filepath.Join(root.Name(), name)))
		default:
			a.setAside(report, root, name) // all of it, since it could hold submodules of its own
		}
	}
}
