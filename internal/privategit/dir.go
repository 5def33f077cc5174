package privategit

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"strings"
	"syscall"

	"github.com/agent-container/agent-container/internal/textfile"
)

// dir is a directory that an agent may have written, or may be writing. No link leads out of it, and no pipe blocks.
type dir struct{ *os.Root }

// errBusy means that git is at work in a repository, so that the next look may succeed.
var errBusy = errors.New("git holds a lock there")

func openDir(path string) (dir, error) {
	root, err := os.OpenRoot(path)
	return dir{root}, err
}

func isAbsent(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) || errors.Is(err, syscall.EISDIR)
}

// open opens a regular file.
func (d dir) open(name string) (*os.File, error) {
	file, err := d.OpenFile(name, textfile.OpenFlags, 0)
	if err != nil {
		return nil, err
	}
	if info, err := file.Stat(); err != nil || !info.Mode().IsRegular() {
		_ = file.Close()
		return nil, cmp.Or(err, error(&fs.PathError{Op: "open", Path: name, Err: syscall.EISDIR}))
	}
	return file, nil
}

// read returns a file's content, or nothing if there is no such file.
func (d dir) read(name string, limit int64) (string, error) {
	file, err := d.open(name)
	if isAbsent(err) {
		return "", nil
	} else if err != nil {
		return "", err
	}
	defer file.Close()
	var text strings.Builder
	if size, err := io.Copy(&text, io.LimitReader(file, limit+1)); err != nil || size > limit {
		return "", cmp.Or(err, fmt.Errorf("%q is too large", name))
	}
	return text.String(), nil
}

// line is the first line of a small file.
func (d dir) line(name string) string {
	text, _ := d.read(name, 1<<16)
	line, _, _ := strings.Cut(text, "\n")
	return strings.TrimSpace(line)
}

func (d dir) has(name string) bool {
	_, err := d.Lstat(name)
	return err == nil
}

// list returns nothing if there is no such directory.
func (d dir) list(name string) ([]fs.DirEntry, error) {
	file, err := d.OpenFile(name, textfile.OpenFlags|syscall.O_DIRECTORY, 0)
	if isAbsent(err) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	defer file.Close()
	entries, err := file.ReadDir(-1)
	if isAbsent(err) {
		return nil, nil
	}
	return entries, err
}

// walk calls visit for everything below name, and follows no link.
func (d dir) walk(name string, visit func(name string, entry fs.DirEntry) error) error {
	entries, err := d.list(name)
	for _, entry := range entries {
		inner := name + "/" + entry.Name()
		if err == nil {
			err = visit(inner, entry)
		}
		if errors.Is(err, fs.SkipDir) {
			err = nil
		} else if err == nil && entry.IsDir() {
			err = d.walk(inner, visit)
		}
	}
	return err
}

// create makes a new file, and the directories above it.
func (d dir) create(name string, mode fs.FileMode) (*os.File, error) {
	file, err := d.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if errors.Is(err, fs.ErrNotExist) && d.MkdirAll(path.Dir(name), 0o777) == nil {
		return d.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	}
	return file, err
}

// pending is the next version of a file.
type pending struct {
	*os.File
	dir        dir
	name, temp string
}

// lock takes git's lock on a file.
func (d dir) lock(name string) (*pending, error) {
	file, err := d.create(name+".lock", 0o666)
	if errors.Is(err, fs.ErrExist) {
		err = errBusy
	}
	return &pending{file, d, name, name + ".lock"}, err
}

func (p *pending) commit() error {
	err := p.Close()
	if err == nil {
		err = p.dir.Rename(p.temp, p.name)
	}
	if err == nil {
		p.temp = ""
	}
	return err
}

// drop gives up the new version, unless it was committed.
func (p *pending) drop() {
	if p.temp != "" {
		_, _, p.temp = p.Close(), p.dir.Remove(p.temp), ""
	}
}

// replace writes a file whole, or not at all.
func (d dir) replace(name string, mode fs.FileMode, write func(*os.File) error) error {
	temp := path.Join(path.Dir(name), ".tmp-"+rand.Text())
	file, err := d.create(temp, mode)
	if err != nil {
		return err
	}
	next := &pending{file, d, name, temp}
	defer next.drop()
	if err := write(file); err != nil {
		return err
	}
	return next.commit()
}

func (d dir) write(name, content string) error {
	return d.replace(name, 0o666, func(file *os.File) error {
		_, err := file.WriteString(content)
		return err
	})
}

// copyFrom gives the copy the permissions of the original.
func (d dir) copyFrom(source dir, from, to string) error {
	original, err := source.open(from)
	if err != nil {
		return err
	}
	defer original.Close()
	info, err := original.Stat()
	if err != nil {
		return err
	}
	return d.replace(to, info.Mode().Perm(), func(file *os.File) error {
		_, err := io.Copy(file, original)
		return err
	})
}
