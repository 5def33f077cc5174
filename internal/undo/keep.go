package undo

import (
	"bytes"
	"context"
	"io"
	"time"

	"golang.org/x/sys/unix"

	"github.com/agent-container/agent-container/internal/changes"
)

const (
	// inFlight bounds the bytes that have been read and not yet stored.
	inFlight = 16 << 20
	// Clean files whose line endings git converts are checked a few at each start, since only mixed endings need keeping.
	checkedAtLeast = 256
	checkTime      = 50 * time.Millisecond
)

// keeper stores the files that git cannot give back. Only its own goroutine touches slots and the writer.
type keeper struct {
	place    place
	surveys  []*survey
	patience time.Duration

	writer *writer
	// room is what is left of the project's limit, and free what may still be taken of the disk.
	room, free int64
	files      int
	counted    map[changes.Hash]bool

	results        chan reading
	pending, bytes int64
}

// reading is one file on its way into the store.
type reading struct {
	file
	// blob is set if the file may be just what git has.
	blob changes.Hash
	// outcome is kept if content is to be stored.
	outcome source
	content []byte
}

// keepAll takes the most valuable first, and stops when ctx ends. After an error nothing new is kept, so the run has the space.
func (k *keeper) keepAll(ctx context.Context) error {
	k.room, k.counted, k.results = limits.project, map[changes.Hash]bool{}, make(chan reading, readers)
	err := k.keepInOrder(ctx)
	if err == nil {
		err = k.writer.commit()
	}
	if err == nil {
		return nil
	}
	k.writer.close()
	k.writer, _ = k.place.openWriter(context.WithoutCancel(ctx), 0) // to see what earlier runs kept
	for _, s := range k.surveys {
		for f := range s.files(func(s slot) bool { return s.source() == kept || s.source() == unread || s.source() == hashed }) {
			if f.slot.source() != unread && k.writer != nil && k.writer.Has(f.slot.id()) {
				f.slot.set(kept)
			} else {
				f.slot.set(noRoom)
			}
		}
	}
	return err
}

func (k *keeper) keepInOrder(ctx context.Context) error {
	due := func(s slot) bool { return s.source() == unread || s.source() == hashed }
	for _, wanted := range []func(slot) bool{
		func(s slot) bool { return due(s) && s.isTracked() && s.id() == changes.Hash{} }, // edited for certain
		func(s slot) bool { return due(s) && !s.isClean() },
		func(s slot) bool { return due(s) || s.source() == filtered },
	} {
		for _, s := range k.surveys {
			if err := k.keep(ctx, s, wanted, func() bool { return true }); err != nil {
				return err
			}
		}
	}
	checked, until := 0, time.Now().Add(checkTime)
	for _, s := range k.surveys {
		if !s.conversions.lineEndings {
			continue
		}
		more := func() bool { checked++; return checked <= checkedAtLeast || time.Now().Before(until) }
		if err := k.keep(ctx, s, func(s slot) bool { return s.source() == indexed }, more); err != nil {
			return err
		}
	}
	return nil
}

// keep reads the wanted files of one root in parallel. Once time is up, it still takes those that need no reading.
func (k *keeper) keep(ctx context.Context, s *survey, wanted func(slot) bool, more func() bool) error {
	work := make(chan reading, readers)
	defer close(work)
	started := 0
	for f := range s.files(wanted) {
		if !more() {
			break
		}
		r, needsReading, err := k.admit(ctx, f)
		if err == nil && needsReading {
			err = k.drain(ctx, readers-1, inFlight-r.held())
		}
		if err != nil {
			return err
		}
		if !needsReading || ctx.Err() != nil {
			continue
		}
		if started < readers {
			started++
			go s.readEach(work, k.results)
		}
		k.pending, k.bytes = k.pending+1, k.bytes+r.held()
		work <- r
	}
	return k.drain(ctx, 0, 0)
}

func (r reading) held() int64 { return min(r.Size, limits.file) }

// admit settles a file at once if it can.
func (k *keeper) admit(ctx context.Context, f file) (r reading, needsReading bool, err error) {
	r = reading{file: f}
	if f.slot.source() != hashed {
		r.blob = f.slot.id()
	}
	switch hasBlob := r.blob != (changes.Hash{}); {
	case f.Size > limits.file && f.slot.source().hasBlob():
		return r, false, nil
	case hasBlob:
		return r, true, nil
	case f.Size > limits.file:
		f.slot.set(tooLarge)
		return r, false, nil
	}
	if err := k.open(ctx); err != nil {
		return r, false, err
	}
	switch known := f.slot.source() == hashed && k.writer.Has(f.slot.id()); {
	case f.Size > k.room || k.files >= limits.files:
		f.slot.set(noRoom)
	case known:
		k.count(f, f.slot.id())
	default:
		return r, true, nil
	}
	return r, false, nil
}

func (k *keeper) open(ctx context.Context) (err error) {
	if k.writer != nil {
		return nil
	}
	// The agent's home is on this disk too.
	k.free = limits.project
	var disk unix.Statfs_t
	if unix.Statfs(k.place.dir, &disk) == nil && disk.Blocks > 0 {
		k.free = int64(disk.Bavail) * int64(disk.Bsize) / 2 //nolint:unconvert // 32 bits on macOS
	}
	k.writer, err = k.place.openWriter(context.WithoutCancel(ctx), k.patience)
	return err
}

func (k *keeper) count(f file, hash changes.Hash) {
	f.slot.setHash(kept, hash)
	if k.files++; !k.counted[hash] {
		k.counted[hash], k.room = true, k.room-f.Size
	}
}

// drain stores what has been read, until no more than so many files and bytes are under way.
func (k *keeper) drain(ctx context.Context, files, bytes int64) error {
	for (k.pending > files || k.bytes > bytes) && ctx.Err() == nil {
		select {
		case <-ctx.Done():
		case r := <-k.results:
			k.pending, k.bytes = k.pending-1, k.bytes-r.held()
			if err := k.store(ctx, r); err != nil {
				return err
			}
		}
	}
	return nil
}

func (k *keeper) store(ctx context.Context, r reading) error {
	if r.outcome == kept {
		if err := k.open(ctx); err != nil {
			return err
		}
		if r.Size > min(k.room, k.free-k.writer.added) {
			r.outcome = noRoom
		}
	}
	if r.outcome != kept {
		if r.outcome == inGit || r.slot.source() != filtered { // LFS may still have it
			r.slot.set(r.outcome)
		}
		return nil
	}
	version, err := k.writer.Store(r.Mode, bytes.NewReader(r.content))
	if err == nil {
		k.count(r.file, version.Hash)
	}
	return err
}

func (s *survey) readEach(work <-chan reading, results chan<- reading) {
	cursor := s.dir.Tree.Cursor()
	defer cursor.Close()
	for r := range work {
		r.outcome, r.content = s.read(cursor, r)
		results <- r
	}
}

func (s *survey) read(cursor *changes.Cursor, r reading) (source, []byte) {
	opened, err := cursor.Open(r.path())
	if err != nil {
		return unreadable, nil
	}
	defer opened.Close()
	if r.Size > limits.file || opened.Size() > limits.file {
		if s.Root.isBlob(r.path(), r.blob, opened.SectionReader) {
			return inGit, nil
		}
		return tooLarge, nil
	}
	content := make([]byte, opened.Size())
	if _, err := io.ReadFull(opened, content); err != nil || opened.Info.Mode.Type() != r.Mode.Type() {
		return unreadable, nil
	}
	if int64(len(content)) == r.Size && s.Root.comesFromBlob(r.path(), r.blob, content) {
		return inGit, nil
	}
	return kept, content
}
