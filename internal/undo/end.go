package undo

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"iter"
	"math"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/agent-container/agent-container/internal/changes"
	"github.com/agent-container/agent-container/internal/host"
	"github.com/agent-container/agent-container/internal/hostgit"
	"github.com/agent-container/agent-container/internal/paths"
	"github.com/agent-container/agent-container/internal/runs"
	"github.com/agent-container/agent-container/internal/scan"
)

// What End spends on contents. Past that, a new file is known by its stamp, and an old one by its id in git.
const (
	endBudget = time.Second
	endRoom   = 100e6
)

// Ending is a run whose command has ended.
type Ending struct {
	Run *runs.Run
	// Dirs have both records.
	Dirs []*scan.Dir
	Git  hostgit.Git
	// SetAside has the absolute paths that the exit checks moved something from or to. Undo leaves those alone.
	SetAside []string
}

// End records what the run changed, and sums that up in Run.InPlace, which the caller saves.
// It returns a line for the exit report, or "". A second call gives the same answer.
func End(ending Ending) (report string) {
	run, place := ending.Run, placeOf(ending.Run)
	last, err := readJournal(place.own(changesSuffix), func(part) {})
	if err != nil {
		var marked unix.Stat_t
		if err = unix.Stat(place.own(beforeSuffix), &marked); errors.Is(err, fs.ErrNotExist) {
			return ""
		} else if err == nil {
			last, err = record(ending, place, time.Unix(marked.Ctim.Unix())) // by the file server's clock, as the files' times are
		}
	}
	if err != nil {
		_ = os.Remove(place.own(beforeSuffix))
		return "this run cannot be undone: " + explain(err, run)
	}
	if paths.Exists(place.own(beforeSuffix)) {
		_ = os.Remove(place.shared(lastName))                          // ext4 writes a file out when it is renamed over another
		_ = os.Rename(place.own(beforeSuffix), place.shared(lastName)) // else pruning removes it
	}
	run.InPlace = &last.Summary
	prune(storeOf(run), place)
	return last.Report
}

func record(ending Ending, place place, lastSeen time.Time) (part, error) {
	header, err := place.loadBase()
	if err != nil {
		return part{}, err
	}
	// If the launcher and its watchdog were both killed, this may be days later. The command died with the launcher.
	until := int64(math.MaxInt64)
	if ending.Run.Owner() != host.Self() {
		until = lastSeen.Add(limits.dying).UnixNano()
	}
	attempt := func(room int64) (part, error) {
		r := &recorder{
			run: ending.Run, place: place, bases: header.Bases, moves: moves{comparisons: comparisons(header, ending.Dirs, ending.SetAside)},
			blobs: blobReader{git: gitIn(storeOf(ending.Run), ending.Git)}, room: room, until: until,
		}
		defer r.blobs.close()
		defer func() { r.writer.close() }()
		return r.write()
	}
	last, err := attempt(endRoom)
	if err != nil { // the list alone may fit, and undo needs no more
		_ = os.Remove(place.shared(lastName))
		last, err = attempt(0)
	}
	return last, err
}

// recorder writes a journal.
type recorder struct {
	run   *runs.Run
	place place
	bases []*base
	moves moves
	blobs blobReader
	// A file that changed after until is not the run's work.
	until    int64
	deadline time.Time
	room     int64
	writer   *writer
	err      error

	changed int
	// atRisk are the files that only undo can give back, and lost those that nothing can.
	atRisk, lost tally
}

// write leaves no file for a run that changed nothing.
func (r *recorder) write() (part, error) {
	next, stop := iter.Pull(r.parts)
	defer stop()
	first, more := next()
	if !more {
		return part{}, r.err
	}
	var last part
	err := r.place.writeJournal(func(yield func(part) bool) {
		for p := first; more && yield(p); {
			p, more = next()
		}
	}, func() (part, error) {
		last = part{Report: r.report(), Summary: runs.InPlace{Changed: r.changed}}
		if r.err != nil {
			return last, r.err
		}
		return last, r.writer.commit()
	})
	return last, err
}

func (r *recorder) parts(yield func(part) bool) {
	for _, b := range r.bases {
		if slices.ContainsFunc(r.moves.comparisons, func(c *comparison) bool { return c.base == b }) {
			continue
		}
		r.changed++
		if !yield(part{Root: b.Root, Left: []changes.LeftOut{{Path: ".", Reason: notRead + "it could not be reached when the run ended"}}}) {
			return
		}
	}
	for _, c := range r.moves.comparisons {
		cursor := c.dir.Tree.Cursor()
		defer cursor.Close()
		next := part{Root: c.Root}
		for f := range c.covered() {
			if r.settle(c, cursor, f) {
				r.changed++
				next.Changes = append(next.Changes, f.change)
			}
			if len(next.Changes) == partLength {
				if !yield(next) {
					return
				}
				next.Changes = nil
			}
		}
		next.Left = c.leftOut()
		for _, dir := range next.Left {
			if c.removed[dir.Path] || dir.Path == "." { // either way, a bare undo must not pass over this run
				r.changed++
			}
			if c.removed[dir.Path] {
				r.lost.addIn(r.run, c.Root, dir.Path+"/")
			}
		}
		if len(next.Changes)+len(next.Left) > 0 && !yield(next) {
			return
		}
	}
}

// settle looks at the contents while there is time, and reports whether the path has changed.
func (r *recorder) settle(c *comparison, cursor *changes.Cursor, f found) bool {
	if r.deadline.IsZero() {
		r.deadline = time.Now().Add(endBudget)
	}
	before, after := f.Before, f.After
	var content []byte
	if after.isFile() && after.Size <= limits.file && (f.unsure || time.Now().Before(r.deadline)) {
		content = readAs(cursor, f.Path, after.Stamp)
	}
	if content != nil {
		after.Hash = sha256.Sum256(content)
		if before.isFile() && before.Size == after.Size && c.Root.comesFromBlob(f.Path, before.Blob, content) {
			before.Hash = after.Hash
		}
	}
	// Without hashes, a file whose time, size and inode are the same was only linked or given another mode.
	sameContent := f.sameContent()
	if before.isFile() && after.isFile() && (content == nil || !before.Source.isAvailable() || before.Source == filtered) {
		sameContent = sameContent || before.Mtime == after.Mtime && before.Size == after.Size && before.Inode == after.Inode
	}
	if sameContent && before.Mode == after.Mode {
		return false
	}
	if after.isDir() && after.Mode&ownerAccess != ownerAccess {
		if now, err := cursor.Stat(f.Path); err == nil && now.Mode != after.Mode {
			after.Source = unlocked
		}
	}
	if after.isFile() {
		switch {
		case after.Ctime > r.until:
			after.Source = later
		case sameContent && content != nil && !before.Source.isAvailable():
			before.Source, before.Hash = kept, after.Hash
		case !sameContent && r.moves.mayHold(c, after):
			after.Source = moved
		}
	}
	r.keep(c.Root, f.change, content)
	switch {
	case !before.isFile() || sameContent || after != nil && after.Source == later:
	case !before.Source.isAvailable():
		r.lost.addIn(r.run, c.Root, f.Path)
	case !f.clean && !onlyGrew(before, content):
		r.atRisk.addIn(r.run, c.Root, f.Path)
	}
	return true
}

// onlyGrew is true of a log, such as the one that the run's own output goes to.
func onlyGrew(before *state, content []byte) bool {
	return int64(len(content)) > before.Size && sha256.Sum256(content[:before.Size]) == before.Hash
}

// readAs returns nil unless the file is still the one with that stamp.
func readAs(cursor *changes.Cursor, path string, stamp changes.Stamp) []byte {
	file, err := cursor.Open(path)
	if err != nil {
		return nil
	}
	defer file.Close()
	content := make([]byte, stamp.Size)
	if _, err := io.ReadFull(file, content); err != nil || file.Info.Stamp != stamp {
		return nil
	}
	return content
}

// keep stores the new content for diff, and takes the old one out of git, which may prune it.
func (r *recorder) keep(root root, c change, content []byte) {
	fromGit := c.Before.isFile() && c.Before.Source.hasBlob() && c.Before.Size <= limits.file && time.Now().Before(r.deadline)
	if r.err != nil || r.room == 0 || content == nil && !fromGit {
		return
	}
	ctx := context.Background()
	if r.writer == nil {
		if r.writer, r.err = r.place.openWriter(ctx, endBudget/2); r.err != nil {
			return
		}
	}
	if r.writer.added > r.room {
		return
	}
	if content != nil {
		_, r.err = r.writer.Store(c.After.Mode, bytes.NewReader(content))
	}
	if !fromGit || r.err != nil {
		return
	}
	switch version, err := r.blobs.copyTo(ctx, r.writer, root, c.Path, c.Before); {
	case errors.Is(err, hostgit.ErrNoBlob):
		c.Before.Source = goneFromGit
	case err != nil:
		r.err = err
	default:
		c.Before.Hash = version.Hash
	}
}

func (r *recorder) report() string {
	const what = "files that git cannot give back were deleted or overwritten"
	switch {
	case r.atRisk.count > 0 && r.lost.count > 0:
		return fmt.Sprintf("%s; `agent-container undo %s` puts back %s, but has no copy of %s", what, r.run.ID, r.atRisk, r.lost)
	case r.atRisk.count > 0:
		return fmt.Sprintf("%s; `agent-container undo %s` puts back %s", what, r.run.ID, r.atRisk)
	case r.lost.count > 0:
		return fmt.Sprintf("%s, and undo has no copy of %s; `agent-container undo %s --dry-run` says why", what, r.lost, r.run.ID)
	}
	return ""
}
