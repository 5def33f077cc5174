package cache

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"
)

// holder returns the cache directory with the entry's current version. If both have a whole one, the later
// wins, so that the user gets what an administrator updates, and can still update for themselves.
func (c Cache) holder(key string) string {
	if c.Shared == "" || c.FillsShared {
		return c.Target()
	}
	published := func(cacheDir string) (when time.Time) {
		if _, ok := lookupIn(cacheDir, key); ok {
			if link, err := os.Lstat(filepath.Join(cacheDir, key, currentLink)); err == nil {
				return link.ModTime()
			}
		}
		return when
	}
	if published(c.Shared).After(published(c.Dir)) {
		return c.Shared
	}
	return c.Dir
}

// Target is the cache directory that new versions go into.
func (c Cache) Target() string {
	if c.FillsShared {
		return c.Shared
	}
	return c.Dir
}

// makeEntry creates an entry's directory. In the shared cache every user can read it, whatever the umask.
func (c Cache) makeEntry(key string) (string, error) {
	entry := filepath.Join(c.Target(), key)
	if !c.FillsShared {
		if err := os.MkdirAll(entry, 0o700); err != nil {
			return "", fmt.Errorf("%w; choose another place with --cache-dir", err)
		}
		return entry, nil
	}
	if err := makePublicDir(entry); err != nil {
		return "", fmt.Errorf("%w; fill the shared cache as the user who owns it", err)
	}
	return entry, nil
}

// makePublicDir leaves alone the directories that exist, so that an administrator can limit them to a group.
func makePublicDir(dir string) error {
	err := os.Mkdir(dir, 0o755)
	if errors.Is(err, fs.ErrNotExist) {
		if err = makePublicDir(filepath.Dir(dir)); err == nil {
			err = os.Mkdir(dir, 0o755)
		}
	}
	if errors.Is(err, fs.ErrExist) {
		return nil
	} else if err != nil {
		return err
	}
	info, err := os.Stat(dir)
	if err != nil {
		return err
	}
	return os.Chmod(dir, 0o755|info.Mode()&fs.ModeSetgid)
}

// makePublic lets everyone read a version, and only its owner change it. No file stays setuid, since an installer wrote it.
func makePublic(dir string) error {
	return filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.Type() == fs.ModeSymlink {
			return err
		}
		info, err := entry.Info()
		if err != nil {
			return err
		}
		if entry.IsDir() || info.Mode()&0o100 != 0 {
			return os.Chmod(path, 0o755)
		}
		return os.Chmod(path, 0o644)
	})
}
