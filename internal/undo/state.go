package undo

import (
	"fmt"
	"strings"

	"github.com/agent-container/agent-container/internal/changes"
	"github.com/agent-container/agent-container/internal/console"
	"github.com/agent-container/agent-container/internal/runs"
)

// source says where a file's content can be had, or why it cannot. Files store the numbers.
type source uint8

const (
	unread source = iota
	kept
	// inGit is known to be its blob, but for line endings. indexed is taken to be, on the index's word.
	inGit
	indexed
	// filtered is what a filter made of its blob.
	filtered
	// hashed was kept for an earlier run, and may still be there.
	hashed
	tooLarge
	noRoom
	unreadable
	goneFromGit
	// later and moved are for a file after the run: it is newer than the run, or has the content of one that was not kept.
	later
	moved
	// setAside and unlocked are for what the exit checks did: they moved this file, or made this directory readable again.
	setAside
	unlocked
)

func (s source) hasBlob() bool { return s == inGit || s == indexed || s == filtered }

func (s source) isAvailable() bool { return s == kept || s.hasBlob() }

func (s source) reason() string {
	switch s {
	case tooLarge:
		return "it was over " + console.Size(limits.file)
	case noRoom:
		return "there was no room to keep it"
	case unreadable:
		return "it could not be read"
	case goneFromGit:
		return "git does not have it as it was"
	case setAside:
		return "the exit checks set it aside"
	case unread, hashed:
		return "there was no time to keep it"
	default:
		return "its copy is gone"
	}
}

// slot is what is known of one entry of a record: a source with flags, then a hash or a blob's id.
type slot []byte

const (
	slotSize = 1 + len(changes.Hash{})
	// trackedFlag marks a path in git's index, and cleanFlag one that git saw as it is.
	trackedFlag = 0x80
	cleanFlag   = 0x40
	flags       = trackedFlag | cleanFlag
)

// slots go with the entries of a directory's listing, in order.
type slots []byte

func (s slots) at(i int) slot { return slot(s[i*slotSize:][:slotSize]) }

func (s slots) has(wanted func(slot) bool) bool {
	for i := range len(s) / slotSize {
		if wanted(s.at(i)) {
			return true
		}
	}
	return false
}

func (s slot) source() source   { return source(s[0] &^ flags) }
func (s slot) isTracked() bool  { return s[0]&trackedFlag != 0 }
func (s slot) isClean() bool    { return s[0]&cleanFlag != 0 }
func (s slot) id() changes.Hash { return changes.Hash(s[1:]) }
func (s slot) set(to source)    { s[0] = s[0]&flags | byte(to) }

func (s slot) setHash(to source, hash changes.Hash) {
	s.set(to)
	copy(s[1:], hash[:])
}

// state is a file, link or directory at one time.
type state struct {
	changes.Stamp
	Source source
	// Hash and Blob are zero where they are not known.
	Hash, Blob changes.Hash
}

func (s *state) isFile() bool  { return s != nil && s.IsFile() }
func (s *state) isDir() bool   { return s != nil && s.Mode.IsDir() }
func (s *state) hasHash() bool { return s != nil && s.Hash != changes.Hash{} }

func (s *state) version() *changes.Version {
	if !s.isFile() {
		return nil
	}
	return &changes.Version{Mode: s.Mode, Size: s.Size, Hash: s.Hash}
}

// change is what happened to one path. A side is nil where there was nothing.
type change struct {
	Path          string
	Before, After *state
	Ignored       bool
}

// sameContent reports whether both sides are files with one content.
func (c change) sameContent() bool {
	return c.Before.isFile() && c.After.isFile() && c.Before.Mode.Type() == c.After.Mode.Type() && c.Before.hasHash() && c.Before.Hash == c.After.Hash
}

// tally counts paths, and remembers the first few.
type tally struct {
	count int
	names []string
}

// addIn takes a path in a root. That of a directory ends in a slash.
func (t *tally) addIn(run *runs.Run, r root, path string) {
	const named = 3
	if t.count++; t.count <= named {
		t.names = append(t.names, console.Line(r.nameFrom(string(run.Cwd), path)))
	}
}

func (t tally) String() string {
	text := strings.Join(t.names, ", ")
	if more := t.count - len(t.names); more > 0 {
		text += fmt.Sprintf(" and %d more", more)
	}
	return text
}
