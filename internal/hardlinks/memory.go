package hardlinks

import (
	"context"
	"encoding/gob"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/google/renameio/v2"

	"github.com/agent-container/agent-container/internal/cache"
	"github.com/agent-container/agent-container/internal/changes"
	"github.com/agent-container/agent-container/internal/console"
	"github.com/agent-container/agent-container/internal/paths"
	"github.com/agent-container/agent-container/internal/scan"
)

const memoryFormat = "agent-container links 1"

// memory is what the last whole walk of some directories found. It spares later starts from making another.
type memory struct {
	// Pending is set while files are known to have names outside.
	Pending bool
	// Harmless are the linked files whose names are all inside, or that we cannot write to. That holds only for the same Rules.
	Harmless map[changes.Linked]bool
	Rules    string

	dir string
}

func recall(walk *scan.Scan, stateDir string) memory {
	groups, _ := os.Getgroups() // at worst, the memory is not used
	roots, rules := []string{}, []string{fmt.Sprint(os.Getegid(), slices.Sorted(slices.Values(groups)))}
	for _, dir := range walk.Dirs {
		roots = append(roots, dir.Path)
		rules = slices.Concat(rules, []string{dir.Path}, slices.Sorted(maps.Keys(dir.Skip)))
	}
	m := memory{dir: filepath.Join(stateDir, paths.Digest(roots...))}
	err := changes.ReadChecked(m.path(), memoryFormat, func(decoder *gob.Decoder) error { return decoder.Decode(&m) })
	if now := paths.Digest(rules...); err != nil || m.Rules != now {
		m.Harmless, m.Rules = nil, now
	}
	return m
}

func (m memory) path() string { return filepath.Join(m.dir, "known") }

// store may fail, as on a full disk. The next start then looks again.
func (m memory) store() {
	_ = os.MkdirAll(m.dir, 0o700)
	file, err := renameio.NewPendingFile(m.path(), renameio.WithTempDir(m.dir), renameio.WithPermissions(0o600))
	if err != nil {
		return
	}
	defer func() { _ = file.Cleanup() }()
	if changes.WriteChecked(file, memoryFormat, func(encoder *gob.Encoder) error { return encoder.Encode(m) }) == nil {
		_ = file.CloseAtomicallyReplace()
	}
}

// lock keeps two starts from making the same copies. Without it one of them may fail, but nothing is lost.
func (m memory) lock(ctx context.Context, con console.Console) (unlock func()) {
	_ = os.MkdirAll(m.dir, 0o700)
	unlock, err := cache.Lock(ctx, m.dir, func(owner string) { con.Say("waiting for %s, which is copying hard-linked files here", owner) })
	if err != nil {
		return func() {}
	}
	return unlock
}

// suspects reports whether a write to one of the files might reach a name outside.
func (m memory) suspects(links changes.Links) bool {
	for file := range links {
		if !links.HasAllNames(file) && !m.Harmless[file] {
			return true
		}
	}
	return false
}
