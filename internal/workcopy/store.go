package workcopy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"

	"github.com/agent-container/agent-container/internal/changes"
)

// store commits the changes whose contents can be kept, the most valuable first.
func (k *capture) store(ctx context.Context, setDir string) (err error) {
	writer, err := changes.NewSetWriter(setDir)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, writer.Close()) }()
	keeper := &keeper{capture: k, writer: writer}
	defer keeper.closeBase()
	slices.SortFunc(k.list, func(a, b changes.Change) int {
		return cmp.Or(cmp.Compare(rank(a), rank(b)), cmp.Compare(sizeOf(a), sizeOf(b)), strings.Compare(a.Path, b.Path))
	})
	k.reserve(writer)
	keeper.keepAll(ctx)

	if len(k.unknown) > 0 || k.doubtAll || k.doubtBackdated && len(k.backdated) > 0 {
		last, err := k.lastChanges(setDir)
		if err != nil {
			return err
		}
		k.carryOver(last)
	}
	k.summarize()
	if err := k.checkPresent(); err != nil {
		return err
	}
	return writer.Commit(k.list, k.summary.LeftOut)
}

// rank puts deletions after what the agent wrote: they are recorded even without room for their earlier content.
func rank(c changes.Change) int {
	rank := 0
	if c.Ignored {
		rank++
	}
	if c.After == nil {
		rank += 2
	}
	return rank
}

func sizeOf(c changes.Change) int64 { return cmp.Or(c.After, c.Before).Size }

// reserve takes room for the manifest first. If even that does not fit, it gives up half of the
// ignored files at a time.
func (k *capture) reserve(writer *changes.SetWriter) {
	// These are generous sizes of a change with its contents' places, and of an entry in LeftOut, without the path.
	const perChange, perName = 150, 100
	for {
		size, ignored := int64(4096+len(k.summary.LeftOut)*2*perName), 0
		for _, change := range k.list {
			size += int64(len(change.Path) + perChange)
			if change.Before != nil && change.After != nil {
				size += perName
			}
			if change.Ignored {
				ignored++
			}
		}
		if !isFull(writer.Reserve(size)) || ignored == 0 {
			return
		}
		room := ignored / 2
		k.list = slices.DeleteFunc(k.list, func(change changes.Change) bool {
			if !change.Ignored {
				return false
			}
			if room--; room < 0 {
				k.leaveOut(change.Path, errFull.Error())
			}
			return room < 0
		})
	}
}

// lastChanges returns the set in setDir, if it is about this copy's work.
func (k *capture) lastChanges(setDir string) ([]changes.Change, error) {
	if !k.state.Continues && k.last.setDir != setDir {
		return nil, nil
	}
	last, err := changes.OpenSet(setDir)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, changes.ErrDamaged) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	return last.Changes, last.Close()
}

func (k *capture) summarize() {
	for _, path := range k.doubted {
		k.name(path, "it is gone from the copy, but perhaps not by the agent's hand, so it does not count as deleted")
	}
	// Deletions that came while files were still going may be believed next time.
	k.summary.Incomplete = k.summary.Incomplete || k.doubtAll && !k.summary.Purged
	slices.SortFunc(k.summary.LeftOut, func(a, b changes.LeftOut) int { return strings.Compare(a.Path, b.Path) })
	if k.unnamed > 0 {
		k.summary.LeftOut = append(k.summary.LeftOut, changes.LeftOut{Path: ".", Reason: fmt.Sprintf("%d more paths were left out", k.unnamed)})
	}
	k.summary.Changes = len(k.list)
	for _, change := range k.list {
		if change.Ignored {
			k.summary.Ignored++
		}
	}
}
