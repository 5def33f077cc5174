package workcopy

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"sync"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/agent-container/agent-container/internal/changes"
)

// placer writes files into a copy. It follows none of the links that are there.
type placer struct {
	target, project *changes.Tree
	// contents has the pinned files.
	contents *changes.Set
	shift    timeShift

	mu      sync.Mutex
	missing []changes.LeftOut
}

type placement struct {
	path  string
	entry changes.Entry
}

// placeAll makes the directories in order, and the files in parallel. Each comes from contents if
// it has a hash, and otherwise, if live is set, from the project.
func (p *placer) placeAll(ctx context.Context, record *changes.Record, live bool) error {
	// Files in one directory go to one worker, because creating them takes the directory's lock.
	const batchLength = 256
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(workers)
	var batch []placement
	var batchDir string
	flush := func() {
		files := batch
		group.Go(func() error { return p.placeFiles(ctx, files) })
		batch = nil
	}
	cursor := p.target.Cursor()
	defer cursor.Close()
	for path, entry := range record.All() {
		if entry.Mode.IsDir() {
			if err := makeDir(cursor, path, entry.Mode); err != nil || ctx.Err() != nil {
				return errors.Join(err, ctx.Err(), group.Wait())
			}
		} else if entry.IsFile() && (live || entry.Hash != changes.Hash{}) {
			dir, _ := changes.Split(path)
			if dir != batchDir || len(batch) == batchLength {
				flush()
			}
			batch, batchDir = append(batch, placement{path, entry}), dir
		}
	}
	flush()
	return group.Wait()
}

// dateDirs comes last, because making a file changes its directory's time.
func (p *placer) dateDirs(record *changes.Record) error {
	cursor := p.target.Cursor()
	defer cursor.Close()
	for path, entry := range record.All() {
		if entry.Mode.IsDir() {
			if err := p.date(cursor, path, entry); err != nil {
				return err
			}
		}
	}
	return nil
}

func (p *placer) date(cursor *changes.Cursor, path string, entry changes.Entry) error {
	dir, name, err := cursor.Parent(path)
	if err == nil {
		mtime := unix.NsecToTimespec(p.shift.of(entry.Mtime))
		err = unix.UtimesNanoAt(dir, name, []unix.Timespec{mtime, mtime}, unix.AT_SYMLINK_NOFOLLOW)
	}
	return pathError("set the time of", path, err)
}

func (p *placer) placeFiles(ctx context.Context, files []placement) error {
	target, project := p.target.Cursor(), p.project.Cursor()
	defer target.Close()
	defer project.Close()
	for _, file := range files {
		err := ctx.Err()
		switch {
		case err != nil:
		case file.entry.Hash == changes.Hash{}:
			err = copyLive(ctx, target, project, file.path)
		default:
			err = unpack(target, file.path, p.contents, &changes.Version{Mode: file.entry.Mode, Size: file.entry.Size, Hash: file.entry.Hash})
		}
		switch {
		case err == nil:
			err = p.date(target, file.path, file.entry)
		case !errors.As(err, new(readError)):
		case changes.Gone(err):
			err = nil
		default:
			p.mu.Lock()
			p.missing = append(p.missing, changes.LeftOut{Path: file.path, Reason: reason(err)})
			p.mu.Unlock()
			err = nil
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// makeDir leaves the directory writable for its owner, and accepts one that is there.
func makeDir(cursor *changes.Cursor, path string, mode fs.FileMode) error {
	dir, name, err := cursor.Parent(path)
	if err == nil {
		err = unix.Mkdirat(dir, name, 0o700)
	}
	if err == nil {
		err = unix.Fchmodat(dir, name, uint32(mode.Perm()|0o700), 0)
	}
	if errors.Is(err, fs.ErrExist) {
		return nil
	}
	return pathError("make", path, err)
}

func unpack(target *changes.Cursor, path string, set *changes.Set, version *changes.Version) error {
	content, err := set.Open(version)
	if err != nil {
		return pathError("unpack", path, err)
	}
	defer content.Close()
	return create(target, path, version.Mode, content, func(out *os.File) error {
		_, err := changes.CopySparse(out, content)
		return err
	})
}

func copyLive(ctx context.Context, target, project *changes.Cursor, path string) error {
	file, err := project.Open(path)
	if err != nil {
		return readError{err}
	}
	defer file.Close()
	return create(target, path, file.Info.Mode, file, func(out *os.File) error { return file.CopyTo(ctx, out) })
}

// create makes a link to what linkTarget reads, or a regular file that fill writes.
func create(cursor *changes.Cursor, path string, mode fs.FileMode, linkTarget io.Reader, fill func(*os.File) error) error {
	dir, name, err := cursor.Parent(path)
	if err != nil {
		return pathError("make", path, err)
	}
	if mode&fs.ModeSymlink != 0 {
		target, err := io.ReadAll(linkTarget)
		if err == nil {
			err = unix.Symlinkat(string(target), dir, name)
		}
		return pathError("make", path, err)
	}
	fd, err := unix.Openat(dir, name, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, 0o600)
	if err != nil {
		return pathError("make", path, err)
	}
	out := os.NewFile(uintptr(fd), path)
	err = fill(out)
	return errors.Join(err, out.Chmod(mode.Perm()), out.Close())
}

func pathError(op, path string, err error) error {
	if err == nil {
		return nil
	}
	return &fs.PathError{Op: op, Path: path, Err: err}
}
