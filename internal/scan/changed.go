package scan

import (
	"crypto/rand"
	"iter"
	"time"

	"golang.org/x/sys/unix"

	"github.com/agent-container/agent-container/internal/changes"
)

// now is the time on the clock that sets change times. A file server has its own, so where
// change times will have to decide, a file is made to ask it.
func (d *Dir) now() int64 {
	const tick = 10 * time.Millisecond // by which the kernel's clock for files may lag
	local := time.Now().Add(-tick).UnixNano()
	if len(d.unseen) == 0 {
		return local
	}
	answer := make(chan int64, 1)
	go func() {
		cursor, name := d.Tree.Cursor(), ".agent-container-clock-"+rand.Text()
		defer cursor.Close()
		now := local
		defer func() { answer <- now }()
		dir, err := cursor.Dir(".")
		if err != nil || unix.Symlinkat(".", dir, name) != nil {
			return
		}
		if info, err := cursor.Stat(name); err == nil {
			now = info.Ctime
		}
		_ = unix.Unlinkat(dir, name, 0)
	}()
	select {
	case now := <-answer:
		return now
	case <-time.After(200 * time.Millisecond):
		return local
	}
}

func (d *Dir) isRecent(stamp changes.Stamp) bool {
	if second := int64(time.Second); stamp.Ctime%second == 0 { // Lustre, for one, keeps whole seconds
		return stamp.Ctime > d.since-second
	}
	return stamp.Ctime >= d.since
}

// Saw reports whether Before tells what dir held, if it existed.
func (d *Dir) Saw(dir string) bool { return !d.unseen.Covers(dir) }

// IsNew reports whether a path was created, changed or moved there since the start. Where Before
// does not tell, its change time does, which no program can set back.
func (d *Dir) IsNew(path string, stamp changes.Stamp) bool {
	dir, name := changes.Split(path)
	if path == "." || !d.Saw(dir) {
		return d.isRecent(stamp)
	}
	for entry := range d.Before.Dirs[dir].All() {
		if entry.Name == name {
			return entry.Stamp != stamp
		}
	}
	return true
}

// Changed yields what is new in After, in no order. A directory need not count because its entries do.
func (d *Dir) Changed() iter.Seq2[string, changes.Entry] {
	return func(yield func(string, changes.Entry) bool) {
		for dir, listing := range d.After.Dirs {
			if listing == d.Before.Dirs[dir] {
				continue
			}
			saw := d.Saw(dir)
			for old, now := range changes.Pairs(d.Before.Dirs[dir], listing) {
				isNew := saw && old.Stamp != now.Stamp || !saw && d.isRecent(now.Stamp)
				wasDir := now.Mode.IsDir() && (!saw || old.Mode.IsDir())
				if now.Name != "" && isNew && !wasDir && !yield(changes.Join(dir, now.Name), now) {
					return
				}
			}
		}
	}
}
