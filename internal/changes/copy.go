package changes

import (
	"context"
	"errors"
	"io"
	"os"

	"golang.org/x/sys/unix"
)

// CopyTo fills an empty file from a regular one, and keeps its holes.
func (f *File) CopyTo(ctx context.Context, out *os.File) error {
	if f.Info.Used < f.Size() {
		return f.copyAroundHoles(ctx, out)
	}
	// Between two files, io.CopyN shares blocks or copies in the kernel.
	const chunk = 256 << 20
	for left := f.Size(); left > 0 && ctx.Err() == nil; left -= chunk {
		if _, err := io.CopyN(out, f.OS, min(left, chunk)); err != nil && !errors.Is(err, io.EOF) {
			return err
		}
	}
	return ctx.Err()
}

// copyAroundHoles also looks for zeros, because NFS 3 reports no holes.
func (f *File) copyAroundHoles(ctx context.Context, out *os.File) error {
	for end := int64(0); end < f.Size(); {
		start, err := f.OS.Seek(end, unix.SEEK_DATA)
		if errors.Is(err, unix.ENXIO) {
			break
		}
		if err != nil {
			start = end
		}
		if end, err = f.OS.Seek(start, unix.SEEK_HOLE); err != nil || end <= start {
			end = f.Size()
		}
		if _, err := out.Seek(start, io.SeekStart); err != nil {
			return err
		}
		if _, err := CopySparse(out, UntilDone(ctx, io.NewSectionReader(f, start, end-start))); err != nil {
			return err
		}
	}
	return out.Truncate(f.Size())
}

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(p []byte) (int, error) { return f(p) }

// UntilDone lets ctx end the reading of a large file.
func UntilDone(ctx context.Context, r io.Reader) io.Reader {
	return readerFunc(func(p []byte) (int, error) {
		if ctx.Err() != nil {
			return 0, context.Cause(ctx)
		}
		return r.Read(p)
	})
}
