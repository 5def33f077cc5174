package session

import (
	"io"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
	"golang.org/x/term"

	"github.com/agent-container/agent-container/internal/wire"
)

// Terminal stands in for the user's in a detached run.
type Terminal interface {
	Size() wire.Size
	Resized() <-chan wire.Size
}

// terminal is the user's, while the command has one of its own inside. Its methods accept nil.
type terminal struct {
	fd    int
	saved *term.State
}

func (t *terminal) takeOver() {
	if t != nil && t.saved == nil {
		t.saved, _ = term.MakeRaw(t.fd)
	}
}

func (t *terminal) restore() {
	if t != nil && t.saved != nil {
		_ = term.Restore(t.fd, t.saved)
		t.saved = nil
	}
}

func (t *terminal) size() *wire.Size {
	cols, rows, _ := term.GetSize(t.fd)
	return &wire.Size{Rows: uint16(rows), Cols: uint16(cols)}
}

// inBackground reports whether reading from in would stop this process.
func inBackground(in io.Reader) bool {
	file, ok := in.(*os.File)
	if !ok {
		return false
	}
	group, err := unix.IoctlGetInt(int(file.Fd()), unix.TIOCGPGRP)
	return err == nil && group != syscall.Getpgrp()
}

// awaitForeground keeps a run that was started with & from being stopped for input that it may never want.
func awaitForeground(in io.Reader) {
	for inBackground(in) {
		time.Sleep(200 * time.Millisecond)
	}
}
