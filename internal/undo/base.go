package undo

import (
	"encoding/gob"
	"path/filepath"
	"strings"
	"time"

	"github.com/agent-container/agent-container/internal/changes"
	"github.com/agent-container/agent-container/internal/gitignore"
	"github.com/agent-container/agent-container/internal/hostgit"
	"github.com/agent-container/agent-container/internal/plan"
)

const baseFormat = "agent-container undo base 1"

// root is a writable directory, and the repositories that its files may be in.
type root struct {
	Path string
	// Prefix is Path as seen from the top of the work tree around it, where the keys of Objects start.
	Prefix  string
	Objects map[string]hostgit.Objects
}

// key turns a path in the root into one from the top of its work tree.
func (r root) key(path string) string { return changes.Join(r.Prefix, path) }

func (r root) relativeTo(dir, path string) string {
	relative, _ := filepath.Rel(dir, filepath.Join(r.Path, path)) // both are absolute
	return relative
}

// nameFrom spells a path in the root for someone in dir. A final slash stays.
func (r root) nameFrom(dir, path string) string {
	name := r.relativeTo(dir, path)
	if strings.HasPrefix(name, "../../../") {
		name = filepath.Join(r.Path, path)
	}
	if strings.HasSuffix(path, "/") {
		name += "/"
	}
	return name
}

// base is what is known of a root before a run, beside its record.
type base struct {
	Root    root
	Started time.Time
	Rules   gitignore.Rules

	// slots lacks the ignored directories that have no tracked file.
	slots   map[string]slots
	matcher *gitignore.Matcher
}

func (b *base) isIgnoredDir(dir string) bool {
	return dir != "." && b.matcher.Excluded(b.Root.key(dir), true)
}

// baseHeader is followed by one baseDir after another, and then an empty one.
type baseHeader struct {
	Bases  []*base
	Hidden plan.Hidden
}

type baseDir struct {
	Base  int
	Path  string
	Slots slots
	// Listing is there if any file was read, so that the next run can tell whether it has changed.
	Listing changes.Listing
}

func wasRead(s slot) bool { return s.source() == kept || s.source() == inGit }

func (p place) writeBase(header baseHeader, records []*changes.Record) error {
	return p.write(beforeSuffix, baseFormat, false, func(encoder *gob.Encoder) error {
		if err := encoder.Encode(header); err != nil {
			return err
		}
		for i, b := range header.Bases {
			for path, known := range b.slots {
				dir := baseDir{Base: i, Path: path, Slots: known}
				if known.has(wasRead) {
					dir.Listing = records[i].Dirs[path]
				}
				if err := encoder.Encode(dir); err != nil {
					return err
				}
			}
		}
		return encoder.Encode(baseDir{})
	})
}

// readBase goes through a file from writeBase, and keeps no directory itself.
func readBase(file string, each func(*base, baseDir)) (header baseHeader, err error) {
	err = changes.ReadChecked(file, baseFormat, func(decoder *gob.Decoder) error {
		if err := decoder.Decode(&header); err != nil {
			return err
		}
		for {
			var dir baseDir
			if err := decoder.Decode(&dir); err != nil || dir.Path == "" {
				return err
			}
			each(header.Bases[dir.Base], dir)
		}
	})
	return header, err
}

func (p place) loadBase() (baseHeader, error) {
	header, err := readBase(p.own(beforeSuffix), func(b *base, dir baseDir) {
		if b.slots == nil {
			b.slots = map[string]slots{}
		}
		b.slots[dir.Path] = dir.Slots
	})
	for _, b := range header.Bases {
		b.matcher = gitignore.NewMatcher(b.Rules)
	}
	return header, err
}
