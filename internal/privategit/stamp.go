package privategit

import (
	"syscall"
	"time"

	"github.com/agent-container/agent-container/internal/textfile"
)

// stamp changes when a file is replaced, or a name in a directory. Opening it makes NFS ask the server.
type stamp struct {
	Inode      uint64
	Size, Time int64
}

func (d dir) stamp(name string) stamp {
	file, err := d.OpenFile(name, textfile.OpenFlags, 0)
	if err != nil {
		return stamp{}
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return stamp{}
	}
	return stamp{info.Sys().(*syscall.Stat_t).Ino, info.Size(), info.ModTime().UnixNano()}
}

// stamps tell when a repository needs another look.
type stamps map[string]stamp

// note is called before name is read. A stamp that is too recent to trust is left to differ.
func (s stamps) note(d dir, name string) {
	const coarsestClock = 1100 * time.Millisecond
	now := d.stamp(name)
	if time.Since(now.time()).Abs() < coarsestClock {
		now.Size = -1
	}
	s[name] = now
}

func (s stamps) hold(d dir) bool {
	for name, then := range s {
		if d.stamp(name) != then {
			return false
		}
	}
	return len(s) > 0
}

func (s stamp) time() time.Time { return time.Unix(0, s.Time) }
