package plan

import (
	"iter"
	"strings"

	"github.com/agent-container/agent-container/backend"
	"github.com/agent-container/agent-container/internal/paths"
)

// view is a mount that was asked for, before any rule applies to it.
type view struct {
	backend.Mount
	kind viewKind
}

type viewKind int

const (
	// userView shows the user's files.
	userView viewKind = iota
	// homeView is the agent's home or its state folder, which stay writable.
	homeView
	// systemView is part of the host image.
	systemView
	// launcherView is the launcher's own, so no rule applies to it.
	launcherView
)

// visibility maps the source of each view to whether any view of it is writable.
type visibility map[string]bool

func visibleIn(views []view) visibility {
	visible := visibility{}
	for _, v := range views {
		visible[v.Source] = visible[v.Source] || !v.ReadOnly
	}
	return visible
}

// shows reports whether some view shows a real path.
func (v visibility) shows(path string) bool {
	for dir := range upFrom(path) {
		if _, found := v[dir]; found {
			return true
		}
	}
	return false
}

// writableRoot returns the source of the outermost writable view that shows a real path, or "".
func (v visibility) writableRoot(path string) (root string) {
	for dir := range upFrom(path) {
		if v[dir] {
			root = dir
		}
	}
	return root
}

func (v visibility) writable(path string) bool { return v.writableRoot(path) != "" }

// writableAround reports whether a real path, or anything below it, is writable.
func (v visibility) writableAround(path string) bool {
	if v.writable(path) {
		return true
	}
	for source, writable := range v {
		if writable && paths.Within(source, path) {
			return true
		}
	}
	return false
}

// upFrom yields a clean path and then each directory above it, short of the root.
func upFrom(path string) iter.Seq[string] {
	return func(yield func(string) bool) {
		for dir := path; len(dir) > 1 && yield(dir); {
			dir = dir[:max(strings.LastIndexByte(dir, '/'), 0)]
		}
	}
}
