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

// view is a mount that was asked for.
type view struct {
	backend.Mount
	own      bool // the launcher's, so no rule applies to it
	isHome   bool
	isSystem bool // part of the host image
}

func (p *planner) add(mount backend.Mount) { p.views = append(p.views, view{Mount: mount}) }
func (p *planner) addOwn(mount backend.Mount) {
	p.views = append(p.views, view{Mount: mount, own: true})
}

// effect is what a rule does to a path. Of two rules on one path, the later effect wins.
type effect int

const (
	// reopened is writable below a protected path, and cannot be renamed.
	reopened effect = iota
	// listedReadOnly leaves alone a writable directory that is listed below it.
	listedReadOnly
	// protected is read-only, however the paths below it are mounted.
	protected
	// replaced shows a generated file instead.
	replaced
	// covered looks empty, though a directory below it can be listed.
	covered
	// hidden looks empty, and nothing below it can be mounted.
	hidden
)

// rule is about a host path, so it holds in every mount that shows the path.
type rule struct {
	path   string
	effect effect
	reason string
	source string // for replaced
}

// table is the mounts so far, by target.
type table map[string]backend.Mount

// enclosing returns the innermost mount above target.
func (t table) enclosing(target string) (backend.Mount, bool) {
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
func (t table) pin(mount backend.Mount) {
	parent, found := t.enclosing(mount.Target)
	for dir := filepath.Dir(mount.Target); found && !parent.ReadOnly && dir != parent.Target; dir = filepath.Dir(dir) {
		t[dir] = backend.Mount{Source: shownAt(parent, dir), Target: dir, Reason: "pinned against renaming"}
	}
}

// shownAt is the host path that mount shows at target.
func shownAt(mount backend.Mount, target string) string {
	return filepath.Join(mount.Source, paths.Rel(target, mount.Target))
}

// arrange turns views and rules into the list of mounts.
func (p *planner) arrange() error {
	if slices.ContainsFunc(p.views, func(v view) bool { return !v.own }) {
		if err := p.refuse(); err != nil {
			return err
		}
		p.coverOwnDirs()
	}
	strongest := map[string]rule{}
	for _, r := range p.rules {
		if old, found := strongest[r.path]; !found || r.effect > old.effect {
			strongest[r.path] = r
		}
	}
	mounts, err := p.placeViews(strongest)
	if err != nil {
		return err
	}
	p.applyRules(mounts, strongest)
	p.closeSubmounts(mounts)
	p.useCopy(mounts)
	p.planStubs(mounts)

	p.Mounts = slices.SortedFunc(maps.Values(mounts), func(a, b backend.Mount) int { return strings.Compare(a.Target, b.Target) })
	for _, mount := range p.Mounts {
		if strings.ContainsAny(mount.Source+mount.Target, "\r") {
			return fmt.Errorf("%q holds a carriage return, which engines drop; rename it", mount.Source)
		}
	}
	return nil
}

// placeViews puts each view in the table, under the rules on or above its source.
func (p *planner) placeViews(rules map[string]rule) (table, error) {
	mounts := table{}
	slices.SortStableFunc(p.views, func(a, b view) int { return cmp.Compare(len(a.Target), len(b.Target)) })
	for i, v := range p.views {
		for path, open := v.Source, false; !v.own && path != "/"; path = filepath.Dir(path) {
			switch r, found := rules[path]; {
			case !found:
			case r.effect == hidden && !v.isHome:
				return nil, fmt.Errorf("%s: %s is covered by %s; drop one of the two", v.Reason, v.Source, r.reason)
			case r.effect == replaced:
				v.Source, v.ReadOnly = r.source, true
			case r.effect == reopened:
				open = true
			case !v.ReadOnly && !v.isHome && (r.effect == protected && !open || r.effect == listedReadOnly && path == v.Source):
				v.ReadOnly, v.Reason = true, v.Reason+"; "+r.reason
			}
		}
		p.views[i] = v
		p.Writable = p.Writable || !v.ReadOnly && !v.own && !v.isHome
		old, taken := mounts[v.Target]
		if taken && old.Source != v.Source {
			return nil, fmt.Errorf("%s (%s) and %s (%s) would both be at %s; move or drop one", old.Source, old.Reason, v.Source, v.Reason, v.Target)
		}
		if !taken || v.ReadOnly && !old.ReadOnly {
			mounts[v.Target] = v.Mount
		}
	}
	return mounts, nil
}

// applyRules adds a mount for each rule in each view that shows its path, outer rules first.
func (p *planner) applyRules(mounts table, rules map[string]rule) {
	bySource := map[string][]view{}
	for _, v := range p.views {
		if !v.own {
			bySource[v.Source] = append(bySource[v.Source], v)
		}
	}
	for _, path := range slices.Sorted(maps.Keys(rules)) {
		for dir := path; dir != "/"; {
			dir = filepath.Dir(dir)
			for _, v := range bySource[dir] {
				p.applyRule(mounts, rules[path], v, filepath.Join(v.Target, paths.Rel(path, dir)))
			}
		}
	}
}

func (p *planner) applyRule(mounts table, r rule, v view, target string) {
	parent, _ := mounts.enclosing(target)
	if shownAt(parent, target) != r.path {
		return // something else is mounted on the way
	}
	mount, taken := mounts[target]
	if !taken {
		mount = backend.Mount{Source: r.path, Target: target, ReadOnly: true, Reason: r.reason}
		switch r.effect {
		case reopened:
			if mount.ReadOnly = false; v.ReadOnly || p.listedReadOnlyAbove(r.path) {
				return
			}
		case listedReadOnly, protected:
			if parent.ReadOnly {
				return
			}
		case replaced:
			mount.Source = r.source
		case covered, hidden:
			name := "empty/" + paths.Digest(target)
			if mount.Source = filesSource + "/" + name; r.effect == covered || paths.IsDir(r.path) {
				name += "/"
			}
			p.Files[name] = ""
		}
	}
	mounts[target] = mount
	mounts.pin(mount)
}

func (p *planner) listedReadOnlyAbove(path string) bool {
	holder := p.holder(path)
	return holder != nil && holder.readOnly
}

// closeSubmounts makes read-only the filesystems mounted below a read-only mount. Engines do only the top one.
func (p *planner) closeSubmounts(mounts table) {
	bySource := map[string][]backend.Mount{}
	for _, mount := range mounts {
		if mount.ReadOnly {
			bySource[mount.Source] = append(bySource[mount.Source], mount)
		}
	}
	for _, point := range slices.Sorted(maps.Keys(p.Host.Filesystems)) {
		for dir := point; dir != "/" && filepath.IsAbs(dir); {
			dir = filepath.Dir(dir)
			for _, outer := range bySource[dir] {
				target := filepath.Join(outer.Target, paths.Rel(point, dir))
				parent, _ := mounts.enclosing(target)
				if _, taken := mounts[target]; !taken && parent.ReadOnly && shownAt(parent, target) == point && paths.Exists(point) {
					mounts[target] = backend.Mount{Source: point, Target: target, ReadOnly: true, Reason: "mounted below a read-only path"}
				}
			}
		}
	}
}

// useCopy aims the workspace's writable mounts at the task's copy. Read-only ones keep showing the original.
func (p *planner) useCopy(mounts table) {
	if p.Copy == "" {
		return
	}
	for target, mount := range mounts {
		inHome := paths.Within(mount.Source, p.home.resolved) || paths.Within(mount.Source, p.state.resolved)
		if !mount.ReadOnly && paths.Within(mount.Source, p.Workspace) && !inHome {
			mount.Source = filepath.Join(p.Copy, paths.Rel(mount.Source, p.Workspace))
			mounts[target] = mount
		}
	}
}

// planStubs lists the mount points that we must create ourselves: Apptainer would
// follow a link on the way, and Docker would leave them owned by root.
func (p *planner) planStubs(mounts table) {
	for _, target := range slices.Sorted(maps.Keys(mounts)) {
		mount := mounts[target]
		parent, found := mounts.enclosing(target)
		if !found || shownAt(parent, target) == mount.Source {
			continue
		}
		name, generated := strings.CutPrefix(mount.Source, filesSource+"/")
		_, generatedFile := p.Files[name]
		stub := MountPoint{
			Root: parent.Source, Name: paths.Rel(target, parent.Target),
			IsDir:     generated && !generatedFile || slices.Contains(p.Dirs, mount.Source) || paths.IsDir(mount.Source),
			MustExist: parent.ReadOnly && !strings.HasPrefix(parent.Source, filesSource),
		}
		inHome := paths.Within(parent.Source, p.home.resolved) || paths.Within(parent.Source, p.state.resolved)
		stub.Keep = strings.HasPrefix(parent.Source, filesSource) || inHome && (stub.IsDir || generated)
		p.MountPoints = append(p.MountPoints, stub)
		if inHome { // or a concurrent run could swap a directory on the way for a link
			mounts.pin(mount)
		}
	}
}
