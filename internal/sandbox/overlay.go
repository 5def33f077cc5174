package sandbox

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/agent-container/agent-container/backend"
	"github.com/agent-container/agent-container/internal/paths"
	"github.com/agent-container/agent-container/internal/plan"
)

// ErrNoOverlay means that a sandbox with overlays did not start. Its command has not run, so it can be tried without them.
var ErrNoOverlay = errors.New("the overlays could not be mounted")

// guardOverlays returns a check to make once the engine has mounted them. The engine follows links, and another
// run's agent could swap a lower directory for one meanwhile. Any such rename shows in a change time.
func guardOverlays(p *plan.Plan, overlays []backend.Overlay) (check func() error, err error) {
	for _, overlay := range overlays {
		if slices.ContainsFunc(p.Mounts, func(m backend.Mount) bool { return paths.Within(m.Source, overlay.Dir) }) {
			return nil, fmt.Errorf("%w: a mount lies in %s", ErrNoOverlay, overlay.Lower)
		}
	}
	stamps := func() (all []unix.Timespec, areDirs bool) {
		for _, overlay := range overlays {
			for dir := overlay.Lower; dir != p.Workspace && dir != "/"; dir = filepath.Dir(dir) {
				var stat unix.Stat_t
				if unix.Lstat(dir, &stat) != nil || stat.Mode&unix.S_IFMT != unix.S_IFDIR {
					return nil, false
				}
				all = append(all, stat.Ctim)
			}
		}
		return all, true
	}
	before, _ := stamps()
	return func() error {
		if after, areDirs := stamps(); !areDirs || !slices.Equal(before, after) {
			return errors.New("a directory changed while it was being mounted")
		}
		return nil
	}, nil
}
