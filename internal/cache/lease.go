package cache

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/agent-container/agent-container/internal/host"
	"github.com/agent-container/agent-container/internal/paths"
)

// leaseLife bounds how long a run that died on another node keeps its files.
const leaseLife = 30 * 24 * time.Hour

func (c Cache) leasePath(run string) string { return filepath.Join(c.Dir, "runs", run+".lease") }

// Lease tells Versions, on any node, that a run uses the given paths.
func (c Cache) Lease(run string, used ...string) {
	content := []byte(strings.Join(append([]string{string(host.Self())}, used...), "\x00"))
	if os.WriteFile(c.leasePath(run), content, 0o600) != nil && os.Mkdir(filepath.Dir(c.leasePath(run)), 0o700) == nil {
		_ = os.WriteFile(c.leasePath(run), content, 0o600) // a cache that is read-only to us is not ours to clean
	}
}

// Release ends a lease.
func (c Cache) Release(run string) { _ = os.Remove(c.leasePath(run)) }

// Leased lists the paths that live runs use.
func (c Cache) Leased() (used []string) {
	entries, _ := os.ReadDir(filepath.Join(c.Dir, "runs"))
	for _, entry := range entries {
		run, isLease := strings.CutSuffix(entry.Name(), ".lease")
		info, err := entry.Info()
		if !isLease || err != nil {
			continue
		}
		content, _ := os.ReadFile(c.leasePath(run))
		if fields := strings.Split(string(content), "\x00"); host.Process(fields[0]).Liveness() != host.Dead && time.Since(info.ModTime()) < leaseLife {
			used = append(used, fields[1:]...)
		}
	}
	return used
}

// Item is one version of an entry, or what a builder left.
type Item struct {
	Path           string
	Current, InUse bool
}

// Versions lists everything in the user's own cache, given the paths that are in use.
func (c Cache) Versions(used []string) (items []Item) {
	if paths.Within(c.Dir, c.Shared) { // other users' runs leave no lease there
		return nil
	}
	for _, kind := range Kinds {
		entries, _ := os.ReadDir(filepath.Join(c.Dir, kind))
		for _, entry := range entries {
			key := filepath.Join(kind, entry.Name())
			dir := filepath.Join(c.Dir, key)
			current, _ := lookupIn(c.Dir, key)
			building := isLocked(dir)
			versions, _ := os.ReadDir(dir)
			for _, version := range versions {
				if path := filepath.Join(dir, version.Name()); version.IsDir() {
					inUse := slices.ContainsFunc(used, func(file string) bool { return paths.Within(file, path) })
					items = append(items, Item{Path: path, Current: path == current, InUse: inUse || building})
				}
			}
		}
	}
	return items
}

// Kinds are the first elements of keys.
var Kinds = []string{"agents", "images", "guest"}

// Remove deletes an item so that no run can find half of it.
func (i Item) Remove() error {
	if i.Current {
		_ = os.Remove(filepath.Join(filepath.Dir(i.Path), currentLink))
	}
	if discard(i.Path); paths.Exists(i.Path) {
		return paths.RemoveTree(i.Path) // for its error
	}
	_ = os.Remove(filepath.Dir(i.Path)) // if that was the last version
	return nil
}
