// Package cache keeps images and agents in a directory that many nodes share.
//
// An entry is a directory of immutable versions and a link to the current one:
//
//	<key>/current -> v-1.2.3
//	<key>/v-1.2.3/
//	<key>/downloads/
//
// A version is built in a staging directory and appears by rename, so a killed
// builder leaves nothing that looks finished.
package cache

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/google/renameio/v2"

	"github.com/agent-container/agent-container/internal/console"
	"github.com/agent-container/agent-container/internal/paths"
)

const (
	currentLink   = "current"
	versionPrefix = "v-"
	stagePrefix   = "stage-"
	downloadsDir  = "downloads"
	manifestName  = ".complete"
)

// Cache is the user's cache directory, and the site's if there is one.
type Cache struct {
	Dir string
	// Shared is only read, unless FillsShared is set. Then it takes the place of Dir for every entry.
	Shared      string
	FillsShared bool

	Console console.Console
}

// Builder fills out, using work for anything temporary, and names the version it made.
type Builder func(out, work string) (version string, err error)

// Current is where the entry's current version is found once it is built.
func (c Cache) Current(key string) string { return filepath.Join(c.holder(key), key, currentLink) }

// Downloads is where the entry's builder may keep what a later one need not fetch again.
// It outlasts a failure, and is removed once a version is published or the disk is full.
func (c Cache) Downloads(key string) string { return filepath.Join(c.Target(), key, downloadsDir) }

// Lookup returns the directory of the entry's current version, if that is whole.
func (c Cache) Lookup(key string) (string, bool) { return lookupIn(c.holder(key), key) }

func lookupIn(cacheDir, key string) (string, bool) {
	name, err := os.Readlink(filepath.Join(cacheDir, key, currentLink))
	dir := filepath.Join(cacheDir, key, filepath.Base(name))
	return dir, err == nil && whole(dir)
}

// Version is the version held in a directory that Lookup or Ensure returned.
func Version(dir string) string { return strings.TrimPrefix(filepath.Base(dir), versionPrefix) }

// Ensure returns the directory of the entry's current version. It builds one if
// there is none or refresh is set; of many callers, one builds and the rest wait.
func (c Cache) Ensure(ctx context.Context, key string, refresh bool, build Builder) (string, error) {
	if dir, ok := c.Lookup(key); ok && !refresh && !abandoned(filepath.Join(c.Target(), key)) {
		return dir, nil
	}
	dir, err := c.build(ctx, key, refresh, build)
	return dir, ExplainFull(err, c.Target(), "--cache-dir")
}

func (c Cache) build(ctx context.Context, key string, refresh bool, build Builder) (string, error) {
	entry, err := c.makeEntry(key)
	if err != nil {
		return "", err
	}
	unlock, err := Lock(ctx, entry, func(owner string) { c.Console.Say("waiting for %s, which is preparing %s", owner, key) })
	if err != nil {
		return "", err
	}
	defer unlock()
	siblings, _ := os.ReadDir(entry)
	for _, sibling := range siblings {
		if sibling.IsDir() && !strings.HasPrefix(sibling.Name(), versionPrefix) && sibling.Name() != downloadsDir {
			discard(filepath.Join(entry, sibling.Name()))
		}
	}
	if dir, ok := c.Lookup(key); ok && !refresh {
		return dir, nil
	}

	stage := filepath.Join(entry, stagePrefix+rand.Text())
	defer discard(stage)
	out, work := filepath.Join(stage, "out"), filepath.Join(stage, "work")
	if err := errors.Join(os.Mkdir(stage, 0o700), os.Mkdir(out, 0o755), os.Mkdir(work, 0o700)); err != nil {
		return "", err
	}
	version, err := build(out, work)
	dir, found := c.Lookup(key)
	switch {
	case err != nil: // not every installer says that the disk is full, so ask the disk
		dir, err = "", errors.Join(err, TryWriting(work))
	case !found || Version(dir) != version: // else an update found nothing new, and may have built nothing
		dir, err = c.publish(entry, out, versionPrefix+version)
	}
	if err == nil || IsFull(err) {
		discard(c.Downloads(key))
	}
	return dir, err
}

func (c Cache) publish(entry, out, name string) (string, error) {
	dir := filepath.Join(entry, name)
	if !whole(dir) { // a whole one may be in use, and is the same anyway
		if err := writeManifest(out); err != nil {
			return "", err
		}
		if c.FillsShared {
			if err := makePublic(out); err != nil {
				return "", err
			}
		}
		discard(dir)
		if err := os.Rename(out, dir); err != nil {
			return "", err
		}
	}
	return dir, renameio.Symlink(name, filepath.Join(entry, currentLink))
}

// discard renames dir before removing it, so nobody can use or publish half of it.
func discard(dir string) {
	doomed := filepath.Join(filepath.Dir(dir), stagePrefix+rand.Text())
	if os.Rename(dir, doomed) != nil {
		doomed = dir // a full disk can refuse even the rename
	}
	_ = paths.RemoveTree(doomed)
}

// writeManifest lists the largest files. Scratch purgers delete old files one by
// one and leave the directories, so a directory alone proves nothing.
func writeManifest(dir string) error {
	const listed = 8
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	var names []string
	sizes := map[string]int64{}
	err = fs.WalkDir(root.FS(), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() {
			return err
		}
		info, err := entry.Info()
		if err == nil {
			names, sizes[name] = append(names, name), info.Size()
		}
		return err
	})
	if err != nil {
		return err
	}
	slices.SortFunc(names, func(a, b string) int { return cmp.Compare(sizes[b], sizes[a]) })
	return root.WriteFile(manifestName, []byte(strings.Join(names[:min(listed, len(names))], "\x00")), 0o644)
}

func whole(dir string) bool {
	manifest, err := os.ReadFile(filepath.Join(dir, manifestName))
	return err == nil && !slices.ContainsFunc(strings.Split(string(manifest), "\x00"), func(name string) bool {
		return !paths.Exists(filepath.Join(dir, name))
	})
}

// ExplainFull names the flag that moves dir if err says that its disk or quota is full.
func ExplainFull(err error, dir, flag string) error {
	if err != nil && IsFull(err) {
		return fmt.Errorf("%w\n%s is out of space or quota; free some, or move it with %s", err, dir, flag)
	}
	return err
}

// IsFull reads the text, since the error often comes from another program.
func IsFull(err error) bool {
	text := strings.ToLower(err.Error())
	return strings.Contains(text, "no space left") || strings.Contains(text, "quota exceeded")
}

// TryWriting finds a full disk or a spent quota, which statfs does not show.
func TryWriting(dir string) error {
	file, err := os.CreateTemp(dir, "write-test-")
	if err != nil {
		return err
	}
	_, err = file.Write(make([]byte, 1<<20))
	return errors.Join(err, file.Sync(), file.Close(), os.Remove(file.Name()))
}
