package scan

import (
	"context"
	"errors"
	"io/fs"
	"slices"
	"time"

	"github.com/agent-container/agent-container/internal/changes"
)

// Poller finds repositories while the command runs. It looks at no file, and reads a directory again only
// if its change time has moved. Unlike inotify, that has no limit, and sees what other nodes write.
type Poller struct {
	scan  *Scan
	roots []node
}

// node is a directory as it was last read.
type node struct {
	name  string
	ctime int64
	// settled is false while a second change could still leave ctime as it is.
	settled  bool
	markers  markers
	children []node
}

// Poller returns a poller, for one goroutine.
func (s *Scan) Poller() *Poller { return &Poller{scan: s, roots: make([]node, len(s.Dirs))} }

// Repositories is Scan.Repositories as of now. Calls must be at least a second apart.
func (p *Poller) Repositories(ctx context.Context) (found []string) {
	for i, dir := range p.scan.Dirs {
		r := round{dir: dir, cursor: dir.Tree.Cursor(), old: time.Now().Add(-3 * time.Second).UnixNano()}
		r.refresh(&p.roots[i], ".")
		r.descend(ctx, &p.roots[i], ".")
		r.cursor.Close()
		found = append(found, r.found...)
	}
	slices.SortFunc(found, byDepth)
	return slices.Compact(found)
}

// Dirs lists the directories of the last look.
func (p *Poller) Dirs() (dirs []string) {
	var add func(n *node, path string)
	add = func(n *node, path string) {
		dirs = append(dirs, path)
		for i := range n.children {
			add(&n.children[i], path+"/"+n.children[i].name)
		}
	}
	for i, dir := range p.scan.Dirs {
		add(&p.roots[i], dir.Path)
	}
	return dirs
}

// round is one look at one root.
type round struct {
	dir    *Dir
	cursor *changes.Cursor
	old    int64
	found  []string
}

func (r *round) descend(ctx context.Context, n *node, path string) {
	r.found = n.markers.appendRepositories(r.found, r.dir.Path, path)
	if len(path) > maxPath || ctx.Err() != nil {
		return
	}
	for i := range n.children { // all of them first, while the cursor is at their parent
		r.refresh(&n.children[i], changes.Join(path, n.children[i].name))
	}
	for i := range n.children {
		r.descend(ctx, &n.children[i], changes.Join(path, n.children[i].name))
	}
}

// maxPath is past what a program can name.
const maxPath = 4096

func (r *round) refresh(n *node, path string) {
	info, err := r.cursor.Stat(path)
	if err != nil || !info.Mode.IsDir() {
		*n = node{name: n.name}
		return
	}
	same := n.ctime == info.Ctime
	if same && n.settled {
		return
	}
	// Git needs only to enter a directory. One that is closed to it too is left until the end.
	if err := r.read(n, path); errors.Is(err, fs.ErrPermission) && info.Mode&0o100 != 0 && r.dir.Unlock(path) {
		_ = r.read(n, path) // or at the end
	}
	n.ctime, n.settled = info.Ctime, same || info.Ctime < r.old
}

func (r *round) read(n *node, path string) error {
	opened, err := r.cursor.OpenDir(path)
	if err != nil {
		return err
	}
	defer opened.Close()
	earlier := make(map[string]node, len(n.children))
	for _, child := range n.children {
		earlier[child.name] = child
	}
	n.markers, n.children = 0, nil
	for {
		entries, err := opened.ReadDir(1024)
		for _, entry := range entries {
			name := entry.Name()
			if !entry.IsDir() && !isMarker(name) || r.dir.skips(changes.Join(path, name)) {
				continue
			}
			if n.markers |= markerOf(name); entry.IsDir() {
				child := earlier[name]
				child.name = name
				n.children = append(n.children, child)
			}
		}
		if err != nil {
			return err
		}
	}
}
