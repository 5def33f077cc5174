package console

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"syscall"
	"time"
	"unicode/utf8"
)

// ErrAbandoned means that a write was given up, since nobody read it.
var ErrAbandoned = errors.New("nobody reads the output")

// ReaderLeft reports whether a write failed only because nobody is there: a pipe's reader, or a terminal.
func ReaderLeft(err error) bool {
	if failed, ok := errors.AsType[*fs.PathError](err); ok && errors.Is(err, syscall.EIO) {
		info, _ := os.Stat(failed.Path)
		return info == nil || !info.Mode().IsRegular()
	}
	return errors.Is(err, syscall.EPIPE) || errors.Is(err, syscall.ECONNRESET) || errors.Is(err, ErrAbandoned)
}

// Abandonable makes writes to a pipe or socket give up if they are stuck for a second after abandon is closed.
// Anything else is returned as it is.
func Abandonable(w io.Writer, abandon <-chan struct{}) io.Writer {
	if file, ok := w.(*os.File); ok && abandon != nil {
		if info, err := file.Stat(); err == nil && info.Mode()&(fs.ModeNamedPipe|fs.ModeSocket) != 0 {
			return &abandonable{file: file, abandon: abandon}
		}
	}
	return w
}

type abandonable struct {
	file    *os.File
	abandon <-chan struct{}
	// pending is a copy, since an abandoned write outlives its caller.
	pending []byte
	stuck   bool
}

func (a *abandonable) Write(data []byte) (int, error) {
	if a.stuck {
		return 0, ErrAbandoned
	}
	a.pending = append(a.pending[:0], data...)
	written := make(chan error, 1)
	go func() {
		_, err := a.file.Write(a.pending)
		written <- err
	}()
	abandon, patience := a.abandon, (<-chan time.Time)(nil)
	for {
		select {
		case err := <-written:
			return len(data), err
		case <-abandon:
			abandon, patience = nil, time.After(time.Second)
		case <-patience:
			a.stuck = true
			return 0, ErrAbandoned
		}
	}
}

// Settle returns the error that NFS keeps back until a file is closed, such as a spent quota. It leaves w open.
func Settle(w io.Writer) error {
	file, ok := w.(*os.File)
	if !ok {
		return nil
	}
	duplicate, err := syscall.Dup(int(file.Fd()))
	if err != nil {
		return nil //nolint:nilerr // it says nothing about what was written
	}
	return syscall.Close(duplicate)
}

// Harmless escapes the control characters in what is written to w, if that is a terminal.
func Harmless(w io.Writer) io.Writer {
	if !IsTerminal(w) {
		return w
	}
	return &escaping{to: w}
}

type escaping struct {
	to io.Writer
	// partial is the start of a character that the next write completes.
	partial []byte
}

func (e *escaping) Write(data []byte) (int, error) {
	text := append(e.partial, data...) //nolint:gocritic // partial is replaced below
	whole := len(text)
	for start := max(0, whole-utf8.UTFMax+1); start < len(text); start++ {
		if !utf8.FullRune(text[start:]) {
			whole = start
			break
		}
	}
	e.partial = text[whole:]
	_, err := io.WriteString(e.to, Text(string(text[:whole])))
	return len(data), err
}
