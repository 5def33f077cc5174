package homes

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"time"

	"github.com/agent-container/agent-container/internal/cache"
	"github.com/agent-container/agent-container/internal/console"
	"github.com/agent-container/agent-container/internal/paths"
)

const stagingPrefix = ".staging-"

// AwaitsUpgrade reports whether the project's home is yet to be made from the old one.
func (h Home) AwaitsUpgrade() bool {
	return h.IsOwn && h.Project != "" && isPending(h.Old(), h.Dir())
}

func isPending(old, dir string) bool { return !paths.Exists(dir) && paths.IsDir(old) }

// Upgrade gives a project that has no home yet its part of the old one, which it only reads.
// It reports whether anything is there now that was not before.
func (h Home) Upgrade(ctx context.Context, run ScriptRunner, con console.Console) (upgraded bool, err error) {
	if !h.IsOwn || h.Project == "" {
		return false, nil
	}
	var bytes atomic.Int64
	var chosen *selection
	for dir, old := range h.Beside {
		if isPending(old, dir) {
			upgraded = true
			err = errors.Join(err, copyOnce(ctx, old, dir, con, func(c copier) error { return c.copyAll(ctx, &bytes) }))
		}
	}
	if err == nil && h.AwaitsUpgrade() {
		upgraded = true
		err = copyOnce(ctx, h.Old(), h.Dir(), con, func(c copier) (err error) {
			if chosen, err = h.choose(c.from); err != nil {
				return err
			}
			if err := c.copy(ctx, chosen.entries, chosen.filters, &bytes); err != nil {
				return err
			}
			// A database that the script does not understand must not keep the user from working.
			if err = chosen.divideDatabase(ctx, c, run); err != nil && ctx.Err() == nil && !cache.IsFull(err) {
				chosen.declared.Leaves = "the conversations in its database (" + console.Line(err.Error()) + ")"
				return nil
			}
			return err
		})
	}
	switch {
	case err != nil:
		return false, fmt.Errorf("this project's home could not be made from %s, which is unchanged; --tool-state-dir with that path goes on using it: %w", h.Old(), err)
	case chosen != nil:
		con.Say("this project now has its own home, with settings, tools and any conversations of its own (%s) copied from %s, which is kept%s",
			console.Size(bytes.Load()), console.Line(h.Old()), chosen.remarks())
	case bytes.Load() > 0:
		con.Say("this project now has its own copy of the tools that were kept beside %s (%s)", console.Line(h.Old()), console.Size(bytes.Load()))
	}
	return upgraded, nil
}

// copyOnce makes dir from old, unless another run was quicker. Nobody ever sees half of it.
func copyOnce(ctx context.Context, old, dir string, con console.Console, fill func(copier) error) error {
	parent := filepath.Dir(dir)
	if err := os.MkdirAll(parent, 0o700); err != nil {
		return err
	}
	slow := time.AfterFunc(3*time.Second, func() { con.Say("copying from %s, once for this project", console.Line(old)) })
	defer slow.Stop()
	unlock, err := cache.Lock(ctx, parent, func(string) {})
	if err != nil {
		return err
	}
	defer unlock()
	if paths.Exists(dir) {
		return nil
	}
	siblings, _ := os.ReadDir(parent)
	for _, sibling := range siblings {
		if strings.HasPrefix(sibling.Name(), stagingPrefix) { // of a run that was killed
			_ = paths.RemoveTree(filepath.Join(parent, sibling.Name()))
		}
	}
	staging := filepath.Join(parent, stagingPrefix+rand.Text())
	if err := os.Mkdir(staging, 0o700); err != nil {
		return err
	}
	defer func() { _ = paths.RemoveTree(staging) }()
	from, err := os.OpenRoot(old)
	if err != nil {
		return err
	}
	defer from.Close()
	to, err := os.OpenRoot(staging)
	if err != nil {
		return err
	}
	defer to.Close()
	if err := fill(copier{from: from, to: to}); err != nil {
		return err
	}
	return os.Rename(staging, dir)
}
