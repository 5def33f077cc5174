package hardlinks

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"

	"golang.org/x/sys/unix"

	"github.com/agent-container/agent-container/internal/changes"
)

// stage makes the copy, with a name beside each of the file's. One that has gone needs none.
func (f *file) stage(ctx context.Context, onlyClone bool) error {
	if f.staged != nil {
		return nil
	}
	cursor := f.names[0].root.Tree.Cursor()
	defer cursor.Close()
	source, err := cursor.Open(f.names[0].path)
	if changes.Gone(err) && len(f.names) == 1 {
		return nil
	} else if err != nil {
		return err
	}
	defer source.Close()
	stat, err := f.names[0].stat()
	if err != nil || !f.isStill(source.Info) {
		return cmp.Or(err, errChanged)
	}
	for _, n := range f.names {
		f.staged = append(f.staged, n.newSibling())
	}
	first := f.staged[0]
	if source.OS == nil {
		err = copySymlink(first, source, &stat)
	} else {
		err = copyFile(ctx, first, source, &stat, onlyClone)
	}
	if err == nil {
		err = first.setTimes(&stat)
	}
	for _, other := range f.staged[1:] {
		if err != nil {
			break
		}
		err = first.at(func(fromDir int, from string) error {
			return other.write(func(dir int, base string) error { return unix.Linkat(fromDir, from, dir, base, 0) })
		})
	}
	return err
}

// isStill ignores the change time, which moves whenever another project links to the same store.
func (f *file) isStill(now changes.Info) bool {
	now.Ctime = f.Ctime
	return now.Stamp == f.Stamp
}

func copySymlink(to name, source *changes.File, stat *unix.Stat_t) error {
	target, err := io.ReadAll(source)
	if err != nil {
		return err
	}
	return to.write(func(dir int, base string) error {
		err := unix.Symlinkat(string(target), dir, base)
		if err == nil {
			_ = unix.Fchownat(dir, base, int(stat.Uid), int(stat.Gid), unix.AT_SYMLINK_NOFOLLOW) // a link's owner grants nothing
		}
		return err
	})
}

func copyFile(ctx context.Context, to name, source *changes.File, stat *unix.Stat_t, onlyClone bool) (err error) {
	out, err := to.create()
	if err != nil {
		return err
	}
	defer func() { err = cmp.Or(err, out.Close()) }()
	if source.Size() > 0 && !clone(out, source.OS) {
		if onlyClone {
			return errNoClone
		}
		if err := source.CopyTo(ctx, out); err != nil {
			return err
		}
	}
	return cmp.Or(copyAccess(out, source.OS, stat), out.Sync())
}

// copyAccess keeps the group, the ACL and the mode. Only root can keep another user as the owner.
func copyAccess(out, source *os.File, stat *unix.Stat_t) error {
	mode := modeOf(stat)
	if out.Chown(int(stat.Uid), int(stat.Gid)) != nil {
		mode &^= unix.S_ISUID
		if err := out.Chown(-1, int(stat.Gid)); err != nil && !hasGroup(out, stat.Gid) {
			if mode &^= unix.S_ISGID; mode>>3&7 != mode&7 { // otherwise the group makes no difference
				return fmt.Errorf("keeping its group, %d: %w", stat.Gid, err)
			}
		}
	}
	if err := changes.CopyAttributes(out, source); err != nil {
		return err
	}
	var now unix.Stat_t
	if err := unix.Fstat(int(out.Fd()), &now); err != nil || modeOf(&now) == mode {
		return err // on NFS 4, even a chmod that changes nothing may rewrite the ACL
	}
	return unix.Fchmod(int(out.Fd()), mode)
}

func hasGroup(file *os.File, gid uint32) bool {
	var stat unix.Stat_t
	return unix.Fstat(int(file.Fd()), &stat) == nil && stat.Gid == gid
}

// commit puts the copy in the place of each name.
func (f *file) commit() error {
	for i, staged := range f.staged {
		cursor := staged.root.Tree.Cursor()
		now, err := cursor.Stat(f.names[i].path)
		cursor.Close()
		if err != nil || !f.isStill(now) {
			return errChanged
		}
		if err := staged.write(func(dir int, base string) error { return unix.Renameat(dir, base, dir, now.Name) }); err != nil {
			return err
		}
	}
	f.staged = nil
	return nil
}

func (f *file) discard() error {
	for _, staged := range f.staged {
		staged.remove()
	}
	return nil
}
