package workcopy

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/agent-container/agent-container/internal/changes"
	"github.com/agent-container/agent-container/internal/console"
)

var (
	errFull      = errors.New("the disk or the quota is full")
	errOverLimit = errors.New("the result is past its limit")
	errUnchanged = errors.New("the file is as it was")
)

func isFull(err error) bool {
	return errors.Is(err, errFull) || errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EDQUOT) || errors.Is(err, unix.EFBIG)
}

// keeper stores the contents of a capture's changes.
type keeper struct {
	*capture
	writer *changes.SetWriter
	// base is opened when a pinned Before is first needed.
	base       *changes.Set
	baseOpened bool
	used       usage
	// If it is not zero, a content of size noRoom did not fit. Larger ones are not tried.
	noRoom int64
}

type usage struct {
	amount
	deletedIgnored int64
}

// keepAll removes from the list what turns out unchanged, or cannot be kept.
func (k *keeper) keepAll(ctx context.Context) {
	for rest := k.list; len(rest) > 0; {
		// NFS may report a full quota only at a sync, and a sync for each file would be slow.
		const batchBytes = 64 << 20
		length, bytes := 1, sizeOf(rest[0])
		for ; length < len(rest) && bytes+sizeOf(rest[length]) < batchBytes; length++ {
			bytes += sizeOf(rest[length])
		}
		k.keepBatch(ctx, rest[:length])
		rest = rest[length:]
	}
	k.list = slices.DeleteFunc(k.list, func(change changes.Change) bool { return change.Path == "" })
}

// keepBatch blanks the changes that are not kept. If the sync fails, it halves the batch to find what fits.
func (k *keeper) keepBatch(ctx context.Context, batch []changes.Change) {
	used, failures := k.used, map[int]error{}
	for i := range batch {
		if err := k.keep(ctx, &batch[i]); err != nil {
			failures[i] = err
		}
	}
	if err := k.writer.Sync(); err != nil {
		k.used = used
		if len(batch) > 1 {
			k.keepBatch(ctx, batch[:len(batch)/2])
			k.keepBatch(ctx, batch[len(batch)/2:])
			return
		}
		k.noteFull(err, sizeOf(batch[0]))
		if failures[0] == nil && batch[0].After != nil && !k.writer.Has(batch[0].After.Hash) {
			failures[0] = err
		}
	}
	for i := range batch {
		if err := failures[i]; err != nil {
			k.explain(batch[i].Path, err)
			batch[i] = changes.Change{}
		}
	}
}

func (k *keeper) explain(path string, err error) {
	limit := k.state.Origin.Limits.Result
	switch {
	case errors.Is(err, errUnchanged):
		return
	case errors.Is(err, errOverLimit):
		k.leaveOut(path, fmt.Sprintf("%v of %s and %d files", err, console.Size(limit.Bytes), limit.Entries))
	case isFull(err):
		k.leaveOut(path, errFull.Error())
	case errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded):
		k.leaveOut(path, "time ran out")
	default:
		k.leaveOut(path, reason(err))
	}
	// An earlier version is better than none, unless it would pass for the agent's last word.
	if !k.final || !errors.Is(err, errOverLimit) && !isFull(err) {
		k.unknown[path] = true
	}
}

func (k *keeper) noteFull(err error, size int64) {
	if isFull(err) && (k.noRoom == 0 || size < k.noRoom) {
		k.noRoom = size
	}
}

func (k *keeper) keep(ctx context.Context, change *changes.Change) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	if k.used.Entries >= k.state.Origin.Limits.Result.Entries {
		return errOverLimit
	}
	if err := k.hashLiveBefore(ctx, change); err != nil {
		return err
	}
	if change.After != nil {
		if err := k.keepAfter(ctx, change); err != nil {
			return err
		}
		if changes.Same(change.Before, change.After) {
			return errUnchanged
		}
		k.used.Bytes += k.writer.Cost(change.After.Hash)
	}
	k.used.Entries++
	if change.Before != nil && change.Before.Hash != (changes.Hash{}) {
		k.keepBefore(ctx, change)
	}
	return nil
}

// hashLiveBefore leaves the hash zero unless the project's file is still the one that the agent was given.
func (k *keeper) hashLiveBefore(ctx context.Context, change *changes.Change) error {
	stamp, live := k.liveBefores[change.Before]
	if !live || k.project == nil || stamp.Size > k.state.Origin.Limits.SparseFile {
		return nil
	}
	same := func() bool {
		info, err := k.project.cursor.Stat(change.Path)
		return err == nil && info.Stamp == stamp
	}
	if same() {
		if hash, err := hashPath(ctx, k.project.cursor, change.Path); err == nil && same() {
			change.Before.Hash = hash
			k.befores[change.Path] = change.Before
			delete(k.liveBefores, change.Before)
		}
	}
	return ctx.Err()
}

func (k *keeper) keepAfter(ctx context.Context, change *changes.Change) error {
	settled := func() bool {
		return change.After.Hash != changes.Hash{} && (changes.Same(change.Before, change.After) || k.writer.Has(change.After.Hash))
	}
	// A write through mmap need not change a file's times, so the final capture reads it again.
	if !k.final && settled() {
		return nil
	}
	file, err := k.viewOf(change.Path).cursor.Open(change.Path)
	if err != nil {
		return err
	}
	defer file.Close()
	if file.Size() > k.state.Origin.Limits.SparseFile {
		return errOverLimit
	}
	// Where the content is likely known, a hash costs less than a copy, and needs no room.
	known := settled() || change.Before != nil && change.Before.Size == file.Size()
	if known {
		version, err := changes.VersionOf(file.Info.Mode, changes.UntilDone(ctx, file))
		if err != nil {
			return err
		}
		change.After = version
	}
	if !known || !settled() {
		version, err := k.put(ctx, file.Info.Mode, file.Info.Used, io.NewSectionReader(file, 0, file.Size()))
		if err != nil {
			return err
		}
		change.After = version
	}
	if !k.final && file.Info.Ctime < k.started {
		k.hashed[fileID{file.Info.Inode, file.Info.Ctime}] = change.After
	}
	return nil
}

// put stores a content that takes about cost bytes, if there is room.
func (k *keeper) put(ctx context.Context, mode fs.FileMode, cost int64, content io.Reader) (*changes.Version, error) {
	if k.used.Bytes+cost > k.state.Origin.Limits.Result.Bytes {
		return nil, errOverLimit
	}
	if k.noRoom > 0 && cost >= k.noRoom {
		return nil, errFull
	}
	version, err := k.writer.Store(mode, changes.UntilDone(ctx, content))
	k.noteFull(err, cost)
	return version, err
}

// keepBefore may leave the content unavailable. The hash still lets apply see whether the user's file is that version.
func (k *keeper) keepBefore(ctx context.Context, change *changes.Change) {
	before := change.Before
	optional := change.Ignored && change.After == nil
	if !k.writer.Has(before.Hash) && (!optional || k.used.deletedIgnored+before.Size <= k.state.Origin.Limits.DeletedIgnored) {
		_ = k.putBefore(ctx, change)
	}
	k.used.Bytes += k.writer.Cost(before.Hash)
	if optional {
		k.used.deletedIgnored += k.writer.Cost(before.Hash)
	}
}

// putBefore needs no check of what it reads: a content is stored under its own hash.
func (k *keeper) putBefore(ctx context.Context, change *changes.Change) error {
	if !k.baseOpened {
		k.base, _ = changes.OpenSet(k.state.BaseDir) // the project may still have the content
		k.baseOpened = true
	}
	if k.base != nil {
		if content, err := k.base.Open(change.Before); err == nil {
			defer content.Close()
			_, err = k.put(ctx, change.Before.Mode, change.Before.Size, content)
			return err
		}
	}
	if k.project == nil {
		return changes.ErrUnavailable
	}
	file, err := k.project.cursor.Open(change.Path)
	if err != nil {
		return err
	}
	defer file.Close()
	if file.Size() != change.Before.Size {
		return changes.ErrUnavailable
	}
	_, err = k.put(ctx, change.Before.Mode, file.Info.Used, file)
	return err
}

func (k *keeper) closeBase() {
	if k.base != nil {
		_ = k.base.Close() // it was only read
	}
}

func hashPath(ctx context.Context, cursor *changes.Cursor, path string) (changes.Hash, error) {
	file, err := cursor.Open(path)
	if err != nil {
		return changes.Hash{}, err
	}
	defer file.Close()
	version, err := changes.VersionOf(file.Info.Mode, changes.UntilDone(ctx, file))
	if err != nil {
		return changes.Hash{}, err
	}
	return version.Hash, nil
}
