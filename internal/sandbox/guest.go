package sandbox

import (
	"context"
	"debug/elf"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"slices"

	"github.com/agent-container/agent-container/internal/cache"
	"github.com/agent-container/agent-container/internal/host"
	"github.com/agent-container/agent-container/internal/paths"
)

// guestProgram is this binary or, on macOS, the Linux build shipped beside it.
func guestProgram(facts host.Facts) string {
	if runtime.GOOS == "linux" {
		return facts.Executable
	}
	return filepath.Join(filepath.Dir(paths.Real(facts.Executable)), "agent-container-guest")
}

// guestKey identifies the program without reading its 20 MB on every run.
func guestKey(program string) string {
	stamp := ""
	if info, err := os.Stat(program); err == nil {
		stamp = fmt.Sprint(info.Size(), info.ModTime().UnixNano())
	}
	return "guest/" + runtime.GOARCH + "-" + paths.Digest(program, stamp)
}

// GuestPath leads to this build's guest, once a Runtime has put it in the cache.
func GuestPath(store cache.Cache, facts host.Facts) string {
	return filepath.Join(store.Current(guestKey(guestProgram(facts))), "guest")
}

// prepareGuest copies the guest into the cache, where every engine can see it and an upgrade does not touch it.
func prepareGuest(ctx context.Context, store cache.Cache, facts host.Facts) (string, error) {
	program := guestProgram(facts)
	dir, err := store.Ensure(ctx, guestKey(program), false, func(out, _ string) (string, error) {
		return "1", copyGuest(program, filepath.Join(out, "guest"))
	})
	return filepath.Join(dir, "guest"), err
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
