package plan

import (
	"cmp"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/agent-container/agent-container/backend"
	"github.com/agent-container/agent-container/internal/paths"
)

// mountsByTarget is a set of mounts.
type mountsByTarget map[string]backend.Mount

// enclosing returns the innermost mount above target.
func (t mountsByTarget) enclosing(target string) (backend.Mount, bool) {
	for target != "/" {
		target = filepath.Dir(target)
		if mount, found := t[target]; found {
			return mount, true
		}
	}
	return backend.Mount{}, false
}

// pin binds each directory between mount and its writable parent onto itself.
// A mount point cannot be renamed, so the agent cannot move the mount away and put its own file there.
func (t mountsByTarget) pin(mount backend.Mount) {
	parent, found := t.enclosing(mount.Target)
	if strings.HasPrefix(parent.Source, gitSource) { // the host never uses what is in it
		return
	}
	for dir := filepath.Dir(mount.Target); found && !parent.ReadOnly && dir != parent.Target; dir = filepath.Dir(dir) {
		t[dir] = backend.Mount{Source: shownAt(parent, dir), Target: dir, Reason: "pinned against renaming"}
	}
}

// shownAt is the host path that mount shows at target.
func shownAt(mount backend.Mount, target string) string {
	return filepath.Join(mount.Source, paths.Rel(target, mount.Target))
}

// mountTable is the views with the rules projected onto them.
type mountTable struct {
	mounts mountsByTarget
	// files are the empty files and directories that cover hidden paths.
	files map[string]string
	// writable is false if the agent can change none of the user's directories.
	writable bool
	// standsFor has the user's repository for the source of each private one.
	standsFor map[string]string
}

// buildMountTable applies each rule in every view that shows its path.
func buildMountTable(views []view, rules []rule, filesystems map[string]string) (mountTable, error) {
	strongest := map[string]rule{}
	for _, r := range rules {
		if old, found := strongest[r.path]; !found || r.effect > old.effect {
			strongest[r.path] = r
		}
	}
	t := mountTable{mounts: mountsByTarget{}, files: map[string]string{}, standsFor: map[string]string{}}
	for _, r := range strongest {
		if r.effect == private {
			t.standsFor[r.source] = r.path
		}
	}
	bySource := map[string][]view{}
	for _, v := range slices.SortedStableFunc(slices.Values(views), func(a, b view) int { return cmp.Compare(len(a.Target), len(b.Target)) }) {
		v, err := restrictView(v, strongest)
		if err != nil {
			return t, err
		}
		if err := t.mounts.place(v.Mount); err != nil {
			return t, err
		}
		if repository, isPrivate := t.standsFor[v.Source]; isPrivate {
			v.Source = repository
		} else {
			t.writable = t.writable || !v.ReadOnly && v.kind == userView
		}
		if v.kind != launcherView {
			bySource[v.Source] = append(bySource[v.Source], v)
		}
	}
	for _, path := range slices.Sorted(maps.Keys(strongest)) { // outer rules first
		for dir := range upFrom(filepath.Dir(path)) {
			for _, v := range bySource[dir] {
				t.project(strongest[path], v)
			}
		}
	}
	t.mounts.closeSubmounts(filesystems)
	return t, nil
}

// restrictView applies the rules on or above a view's source.
func restrictView(v view, rules map[string]rule) (view, error) {
	if v.kind == launcherView {
		return v, nil
	}
	for path := range upFrom(v.Source) {
		switch r, found := rules[path]; {
		case !found:
		case r.effect == hidden && v.kind != homeView:
			return v, fmt.Errorf("%s: %s is covered by %s; drop one of the two", v.Reason, v.Source, r.reason)
		case r.effect == replaced:
			v.Source, v.ReadOnly = r.source, true
		case r.effect == private && path == v.Source:
			v.Source, v.ReadOnly, v.Reason = r.source, false, r.reason
			return v, nil
		case !v.ReadOnly && v.kind != homeView && (r.effect == protected || r.effect == private || r.effect == listedReadOnly && path == v.Source):
			v.ReadOnly, v.Reason = true, v.Reason+"; "+r.reason
		}
	}
	return v, nil
}

// place adds a mount. If its source is at that target already, read-only wins.
func (t mountsByTarget) place(mount backend.Mount) error {
	old, taken := t[mount.Target]
	if taken && old.Source != mount.Source {
		return fmt.Errorf("%s (%s) and %s (%s) would both be at %s; move or drop one", old.Source, old.Reason, mount.Source, mount.Reason, mount.Target)
	}
	if !taken || mount.ReadOnly && !old.ReadOnly {
		t[mount.Target] = mount
	}
	return nil
}

// project adds the mount that enforces a rule below a view.
func (t mountTable) project(r rule, v view) {
	target := filepath.Join(v.Target, paths.Rel(r.path, v.Source))
	parent, _ := t.mounts.enclosing(target)
	if repository, isPrivate := t.standsFor[parent.Source]; isPrivate && r.effect == private { // a submodule's
		parent.Source = repository
	}
	if shownAt(parent, target) != r.path {
		return // something else is mounted on the way
	}
	mount, taken := t.mounts[target]
	if !taken {
		mount = backend.Mount{Source: r.path, Target: target, ReadOnly: r.effect != private, Reason: r.reason}
		switch r.effect {
		case listedReadOnly, protected:
			if parent.ReadOnly {
				return
			}
		case private, replaced:
			mount.Source = r.source
		case covered, hidden:
			name := "empty/" + paths.Digest(target)
			if r.effect == covered || paths.IsDir(r.path) {
				name += "/"
			}
			mount.Source, t.files[name] = generated(name), ""
		}
	}
	t.mounts[target] = mount
	t.mounts.pin(mount)
}

// closeSubmounts makes read-only the filesystems mounted below a read-only mount. Engines do only the top one.
func (t mountsByTarget) closeSubmounts(filesystems map[string]string) {
	bySource := map[string][]backend.Mount{}
	for _, mount := range t {
		if mount.ReadOnly {
			bySource[mount.Source] = append(bySource[mount.Source], mount)
		}
	}
	for _, point := range slices.Sorted(maps.Keys(filesystems)) {
		for dir := range upFrom(filepath.Dir(point)) {
			for _, outer := range bySource[dir] {
				target := filepath.Join(outer.Target, paths.Rel(point, dir))
				parent, _ := t.enclosing(target)
				if _, taken := t[target]; !taken && parent.ReadOnly && shownAt(parent, target) == point && paths.Exists(point) {
					t[target] = backend.Mount{Source: point, Target: target, ReadOnly: true, Reason: "mounted below a read-only path"}
				}
			}
		}
	}
}

// addMountPoints lists the mount points that the launcher must create: Apptainer would follow a link
// on the way, and Docker would leave them owned by root. It pins the way to those in the home, where
// a concurrent run could swap a directory for a link. files and dirs are the sources that do not exist yet.
func (t mountTable) addMountPoints(files map[string]string, dirs []string, home agentHome) (points []MountPoint) {
	for _, target := range slices.Sorted(maps.Keys(t.mounts)) {
		mount := t.mounts[target]
		parent, found := t.mounts.enclosing(target)
		if !found || shownAt(parent, target) == mount.Source {
			continue
		}
		name, isGenerated := strings.CutPrefix(mount.Source, filesSource+"/")
		_, isGeneratedFile := files[name]
		isDir := isGenerated && !isGeneratedFile || strings.HasPrefix(mount.Source, gitSource) || slices.Contains(dirs, mount.Source) || paths.IsDir(mount.Source)
		inGenerated, inHome := strings.HasPrefix(parent.Source, filesSource), home.holds(parent.Source)
		points = append(points, MountPoint{
			Root: parent.Source, Name: paths.Rel(target, parent.Target), IsDir: isDir,
			MustExist: parent.ReadOnly && !inGenerated, Keep: inGenerated || strings.HasPrefix(parent.Source, gitSource) || inHome && (isDir || isGenerated),
		})
		if inHome {
			t.mounts.pin(mount)
		}
	}
	return points
}

// sorted lists the mounts, parents before children.
func (t mountTable) sorted() ([]backend.Mount, error) {
	mounts := slices.SortedFunc(maps.Values(t.mounts), func(a, b backend.Mount) int { return strings.Compare(a.Target, b.Target) })
	for _, mount := range mounts {
		if strings.ContainsAny(mount.Source+mount.Target, "\r") {
			return nil, fmt.Errorf("%q holds a carriage return, which engines drop; rename it", mount.Source)
		}
	}
	return mounts, nil
}
