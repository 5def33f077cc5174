package idle

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"golang.org/x/sys/unix"
)

// Each watch reports once, so that a busy directory costs one event.
const changes = unix.IN_CREATE | unix.IN_DELETE | unix.IN_MOVE | unix.IN_MODIFY | unix.IN_CLOSE_WRITE | unix.IN_ATTRIB |
	unix.IN_DELETE_SELF | unix.IN_MOVE_SELF | unix.IN_ONLYDIR | unix.IN_ONESHOT

// shared is the process's one inotify instance, since a user may have as few as 128.
var shared struct {
	sync.Mutex
	fd int
	// waiting holds, for each watch, the channels to tell. It is nil until there is an instance.
	waiting map[int][]chan struct{}
}

// share is how many directories one loop may watch. The user's editor needs watches too.
var share = sync.OnceValue(func() (limit int) {
	text, _ := os.ReadFile("/proc/sys/fs/inotify/max_user_watches")
	_, _ = fmt.Sscan(string(text), &limit)
	return limit / 16
})

// watch has the next change in any of dirs sent to events, and reports whether one of them was not being watched.
func watch(events chan struct{}, dirs []string) (isNew bool, err error) {
	if len(dirs) > share() {
		return false, unix.ENOSPC
	}
	for _, dir := range dirs {
		added, err := add(events, dir)
		for (errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR)) && dir != filepath.Dir(dir) {
			dir = filepath.Dir(dir) // where it would appear
			added, err = add(events, dir)
		}
		if err != nil {
			return false, err
		}
		isNew = isNew || added
	}
	return isNew, nil
}

func add(events chan struct{}, dir string) (added bool, err error) {
	shared.Lock()
	defer shared.Unlock()
	if shared.waiting == nil {
		if shared.fd, err = unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK); err != nil {
			return false, err
		}
		shared.waiting = map[int][]chan struct{}{}
		go deliver(os.NewFile(uintptr(shared.fd), "inotify"))
	}
	id, err := unix.InotifyAddWatch(shared.fd, dir, changes)
	if added = err == nil && !slices.Contains(shared.waiting[id], events); added {
		shared.waiting[id] = append(shared.waiting[id], events)
	}
	return added, err
}

func deliver(instance *os.File) {
	for buffer := make([]byte, 4096); ; {
		n, err := instance.Read(buffer)
		if err != nil {
			return
		}
		shared.Lock()
		for event := buffer[:n]; len(event) > 0; event = event[unix.SizeofInotifyEvent+binary.NativeEndian.Uint32(event[12:]):] {
			if id := int(int32(binary.NativeEndian.Uint32(event))); id >= 0 {
				tell(id)
				continue
			}
			for id := range shared.waiting { // the queue has overflowed
				tell(id)
			}
		}
		shared.Unlock()
	}
}

func tell(id int) {
	for _, events := range shared.waiting[id] {
		select {
		case events <- struct{}{}:
		default:
		}
	}
	delete(shared.waiting, id)
}

func unwatch(events chan struct{}) {
	shared.Lock()
	defer shared.Unlock()
	for id, all := range shared.waiting {
		if shared.waiting[id] = slices.DeleteFunc(all, func(one chan struct{}) bool { return one == events }); len(shared.waiting[id]) == 0 {
			_, _ = unix.InotifyRmWatch(shared.fd, uint32(id))
			delete(shared.waiting, id)
		}
	}
}

// areLocal reports whether only this kernel can change dirs.
func areLocal(dirs []string) bool {
	const zfs = 0x2fc12fc1
	local := []uint32{unix.EXT4_SUPER_MAGIC, unix.XFS_SUPER_MAGIC, unix.BTRFS_SUPER_MAGIC, unix.F2FS_SUPER_MAGIC, unix.TMPFS_MAGIC, unix.OVERLAYFS_SUPER_MAGIC, zfs}
	return !slices.ContainsFunc(dirs, func(dir string) bool {
		var fs unix.Statfs_t
		for unix.Statfs(dir, &fs) != nil && dir != filepath.Dir(dir) {
			dir = filepath.Dir(dir)
		}
		return !slices.Contains(local, uint32(fs.Type))
	})
}
