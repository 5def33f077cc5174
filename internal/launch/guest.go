package launch

import (
	"context"
	"debug/elf"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"slices"

	"github.com/agent-container/agent-container/internal/paths"
)

// guestProgram is this binary or, on macOS, the Linux build shipped beside it.
func (l *Launcher) guestProgram() string {
	if runtime.GOOS == "linux" {
		return l.Host.Executable
	}
	return filepath.Join(filepath.Dir(paths.Real(l.Host.Executable)), "agent-container-guest")
}

// guestKey identifies the program without reading its 20 MB on every run.
func (l *Launcher) guestKey() string {
	stamp := ""
	if info, err := os.Stat(l.guestProgram()); err == nil {
		stamp = fmt.Sprint(info.Size(), info.ModTime().UnixNano())
	}
	return "guest/" + runtime.GOARCH + "-" + paths.Digest(l.guestProgram(), stamp)
}

// prepareGuest copies the guest into the cache, where every engine can see it and an upgrade does not touch it.
func (l *Launcher) prepareGuest(ctx context.Context) (string, error) {
	if l.guest != "" {
		return l.guest, nil
	}
	dir, err := l.Cache.Ensure(ctx, l.guestKey(), false, func(out, _ string) (string, error) {
		return "1", copyGuest(l.guestProgram(), filepath.Join(out, "guest"))
	})
	if err == nil {
		l.guest = filepath.Join(dir, "guest")
	}
	return l.guest, err
}

func copyGuest(from, to string) error {
	source, err := os.Open(from)
	if err != nil {
		return fmt.Errorf("%w; the sandbox needs a Linux build there, which `make build` and the macOS archives provide", err)
	}
	defer source.Close()
	program, err := elf.NewFile(source)
	if err != nil || slices.ContainsFunc(program.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP }) {
		return fmt.Errorf("%s is not a static Linux binary, so it cannot run inside an image; "+
			"build it with `make build`, or `CGO_ENABLED=0 go install ./cmd/agent-container`", from)
	}
	copied, err := os.OpenFile(to, os.O_CREATE|os.O_WRONLY, 0o755)
	if err != nil {
		return err
	}
	if _, err := io.Copy(copied, source); err != nil {
		_ = copied.Close()
		return err
	}
	return copied.Close()
}

// SharedSelf is this program at a path that other nodes see and no agent can write to.
func (l *Launcher) SharedSelf() string {
	if l.guest != "" {
		return l.guest
	}
	return filepath.Join(l.Cache.Current(l.guestKey()), "guest")
}
