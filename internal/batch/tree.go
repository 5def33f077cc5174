package batch

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/agent-container/agent-container/internal/textfile"
)

// copyTree copies the entries that wanted accepts, with modes and times. It follows no link.
func copyTree(ctx context.Context, from, to string, wanted func(name string) bool) error {
	source, err := os.OpenRoot(from)
	if err != nil {
		return err
	}
	defer source.Close()
	return fs.WalkDir(source.FS(), ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil || ctx.Err() != nil || name == ".":
			return errors.Join(err, ctx.Err())
		case wanted(name):
			return copyEntry(source, name, filepath.Join(to, name))
		case entry.IsDir():
			return fs.SkipDir
		}
		return nil
	})
}

func copyEntry(source *os.Root, name, to string) error {
	info, err := source.Lstat(name)
	switch {
	case err != nil:
		return err
	case info.IsDir():
		return os.Mkdir(to, info.Mode().Perm()|0o700)
	case info.Mode()&fs.ModeSymlink != 0:
		target, err := source.Readlink(name)
		return errors.Join(err, os.Symlink(target, to))
	case !info.Mode().IsRegular():
		return nil
	}
	in, err := source.OpenFile(name, textfile.OpenFlags, 0)
	if err != nil {
		return err
	}
	defer in.Close()
	out, err := os.OpenFile(to, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(out, in)
	return errors.Join(err, out.Chmod(info.Mode().Perm()), out.Close(), os.Chtimes(to, info.ModTime(), info.ModTime())) // make goes by times
}
