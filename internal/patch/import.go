package patch

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/agent-container/agent-container/internal/changes"
	"github.com/agent-container/agent-container/internal/console"
	"github.com/agent-container/agent-container/internal/paths"
)

// ImportOptions say where to find the files that a patch was made from.
type ImportOptions struct {
	Workspace string
	// Blob, if set, writes the repository's object with an abbreviated id. An error means that there is none.
	Blob func(ctx context.Context, id string, w io.Writer) error
	// Umask gives new files their mode, since a patch only tells whether they are executable.
	Umask fs.FileMode
}

// ConflictError names the files whose earlier content is gone, and on whose present content the patch has no certain place.
type ConflictError struct{ Paths []string }

func (e *ConflictError) Error() string {
	return "the patch does not fit these files, which have changed since:" + console.Listing(e.Paths) + "\nnothing was changed; leave the task out, or make its changes by hand from `agent-container batch diff`"
}

// Import turns a patch of `git diff --binary --no-renames` into a change set in dir.
// The set depends on the workspace as it is now, so make it anew for each apply.
func Import(ctx context.Context, patchFile, dir string, options ImportOptions) (err error) {
	file, err := os.Open(patchFile)
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	options.Workspace = paths.Real(options.Workspace)
	m := &importer{ImportOptions: options, dir: dir}
	if m.root, err = os.OpenRoot(options.Workspace); err != nil {
		return err
	}
	defer m.root.Close()
	if m.set, err = changes.NewSetWriter(dir); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, m.set.Close()) }()
	var conflicts []string
	err = eachSection(file, info.Size(), func(s *section) error {
		err := errors.Join(context.Cause(ctx), m.add(ctx, s))
		if errors.Is(err, errNoFit) && ctx.Err() == nil {
			conflicts = append(conflicts, s.name)
		} else if err != nil {
			return fmt.Errorf("%s: %w", console.Line(s.name), err)
		}
		return nil
	})
	if err != nil {
		return fmt.Errorf("reading %s: %w", patchFile, err)
	}
	if len(conflicts) > 0 {
		return &ConflictError{Paths: conflicts}
	}
	return m.set.Commit(m.changes, m.leftOut)
}

type importer struct {
	ImportOptions
	dir     string
	root    *os.Root
	set     *changes.SetWriter
	changes []changes.Change
	leftOut []changes.LeftOut
	// open are the files that the current section uses.
	open []*os.File
}

func (m *importer) add(ctx context.Context, s *section) error {
	defer func() {
		for _, file := range m.open {
			_ = file.Close()
		}
		m.open = nil
	}()
	const submoduleMode = "160000"
	if s.oldMode == submoduleMode || s.newMode == submoduleMode {
		m.leftOut = append(m.leftOut, changes.LeftOut{Path: s.name, Reason: "a submodule"})
		return nil
	}
	if s.oldID == "" && (s.oldMode == "" || s.newMode == "") {
		return errMalformed
	}
	current, mode, err := m.current(s.name)
	if err != nil {
		return err
	}
	before, after, err := m.contents(ctx, s, current)
	if err != nil {
		return err
	}
	c := changes.Change{Path: s.name}
	if s.oldMode != "" {
		if c.Before, err = m.set.Store(withGitMode(mode, s.oldMode), rewound(before)); err != nil {
			return err
		}
	}
	if s.newMode != "" {
		if c.After, err = m.set.Store(withGitMode(mode, s.newMode), rewound(after)); err != nil {
			return err
		}
	}
	// A change of type is a deletion followed by an addition.
	if last := len(m.changes) - 1; last >= 0 && m.changes[last].Path == c.Path && m.changes[last].After == nil && c.Before == nil {
		m.changes[last].After = c.After
	} else {
		m.changes = append(m.changes, c)
	}
	return nil
}

// withGitMode makes a file executable for those who may read it, or for nobody.
func withGitMode(mode fs.FileMode, gitMode string) fs.FileMode {
	switch gitMode {
	case linkMode:
		return changes.LinkMode
	case executableMode:
		return mode | 0o100 | mode&0o044>>2
	}
	return mode &^ 0o111
}

func rewound(content *io.SectionReader) *io.SectionReader {
	return io.NewSectionReader(content, 0, content.Size())
}

func textContent(text string) *io.SectionReader {
	return io.NewSectionReader(strings.NewReader(text), 0, int64(len(text)))
}

// current returns the workspace's file, or nil, and the permissions to assume for it. It follows no link.
func (m *importer) current(name string) (*io.SectionReader, fs.FileMode, error) {
	mode := 0o666 &^ m.Umask
	if dir := filepath.Join(m.Workspace, filepath.Dir(name)); paths.Real(dir) != dir {
		return nil, mode, nil
	}
	info, err := m.root.Lstat(name)
	switch {
	case errors.Is(err, fs.ErrNotExist), errors.Is(err, syscall.ENOTDIR):
		return nil, mode, nil
	case err != nil:
		return nil, mode, err
	case info.Mode().Type() == fs.ModeSymlink:
		target, err := m.root.Readlink(name)
		return textContent(target), mode, err
	case !info.Mode().IsRegular():
		return nil, mode, nil
	}
	file, err := m.root.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, mode, err
	}
	m.open = append(m.open, file)
	return io.NewSectionReader(file, 0, info.Size()), info.Mode().Perm(), nil
}

// contents finds one side of the section by its id, and derives the other. Only if neither is found does it go by context.
func (m *importer) contents(ctx context.Context, s *section, current *io.SectionReader) (before, after *io.SectionReader, err error) {
	forward := func(before *io.SectionReader) (*io.SectionReader, *io.SectionReader, error) {
		after, err := m.derive(s, before, false, s.newID)
		return before, after, err
	}
	backward := func(after *io.SectionReader) (*io.SectionReader, *io.SectionReader, error) {
		before, err := m.derive(s, after, true, s.oldID)
		return before, after, err
	}
	switch {
	case s.oldMode == "":
		return forward(textContent(""))
	case s.newMode == "":
		return backward(textContent(""))
	case s.oldID == "" && current != nil:
		return current, current, nil
	case s.oldID == "":
		return nil, nil, errNoFit
	}
	switch id := idOf(current); {
	case strings.HasPrefix(id, s.oldID):
		return forward(current)
	case strings.HasPrefix(id, s.newID):
		return backward(current)
	}
	if m.Blob != nil {
		blob, err := m.spool(func(w io.Writer) error { return m.Blob(ctx, s.oldID, w) })
		if err == nil && strings.HasPrefix(idOf(blob), s.oldID) {
			return forward(blob)
		}
	}
	if current == nil {
		return nil, nil, errNoFit
	}
	after, err = m.spool(func(w io.Writer) error { return s.applyByContext(w, current) })
	return current, after, err
}

// idOf is empty for a content that is absent or cannot be read.
func idOf(content *io.SectionReader) string {
	if content == nil {
		return ""
	}
	id, err := blobID(rewound(content), content.Size())
	if err != nil {
		return ""
	}
	return id
}

func (m *importer) derive(s *section, source *io.SectionReader, reverse bool, id string) (*io.SectionReader, error) {
	result, err := m.spool(func(w io.Writer) error { return s.apply(w, source, reverse) })
	if errors.Is(err, errNoFit) || err == nil && !strings.HasPrefix(idOf(result), id) {
		return nil, errMalformed
	}
	return result, err
}

// spool keeps what write makes in a file without a name.
func (m *importer) spool(write func(io.Writer) error) (*io.SectionReader, error) {
	file, err := os.CreateTemp(m.dir, "import-")
	if err != nil {
		return nil, err
	}
	m.open = append(m.open, file)
	out := bufio.NewWriter(file)
	if err := errors.Join(os.Remove(file.Name()), write(out), out.Flush()); err != nil {
		return nil, err
	}
	size, err := file.Seek(0, io.SeekCurrent)
	return io.NewSectionReader(file, 0, size), err
}
