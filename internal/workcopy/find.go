package workcopy

import (
	"context"
	"errors"
	"io/fs"
	"maps"
	"slices"
	"time"

	"github.com/agent-container/agent-container/internal/changes"
	"github.com/agent-container/agent-container/internal/gitignore"
)

// findChanges lists the files that may have changed. It reads no content, so most versions have no hash yet.
func (k *capture) findChanges(ctx context.Context, now *changes.Record) {
	for _, dir := range now.Uncovered {
		k.unknown[dir.Path] = true
		k.leaveOut(dir.Path, dir.Reason)
	}
	before := &changes.Record{Dirs: maps.Clone(k.state.files.Dirs), Started: time.Now()}
	if k.upper != nil && k.project != nil {
		// What cannot be read of a lower directory counts as absent, so that the agent's files in it are kept.
		maps.Copy(before.Dirs, k.replacedBy(ctx, now, k.upper.Tree, k.project.Tree).Dirs)
	}
	count := 0
	for range changes.Compare(before, now) {
		count++
	}
	k.list = make([]changes.Change, 0, count)
	findSource := k.state.sources.Finder()
	for d := range changes.Compare(before, now) {
		// Checkout waited for the clock to tick, so equal stamps are proof.
		if d.Unsure() || k.exclude.Covers(d.Path) {
			continue
		}
		change := changes.Change{Path: d.Path, Before: k.before(d, findSource), After: k.after(d)}
		switch {
		case change.Before == nil && change.After == nil:
		case change.After == nil && k.mayBePurged(d.Path):
			k.doubted = append(k.doubted, d.Path)
		default:
			k.list = append(k.list, change)
		}
	}
	if len(k.hashed) > 2*len(k.list)+1000 {
		clear(k.hashed)
	}
}

func (k *capture) before(d changes.Difference, findSource func(string) (changes.Entry, bool)) *changes.Version {
	if known, is := k.befores[d.Path]; is {
		return known
	}
	if d.Before.Name == "" || !d.Before.IsFile() {
		return nil
	}
	version := &changes.Version{Mode: d.Before.Mode, Size: d.Before.Size, Hash: d.Before.Hash}
	if overlay := k.overlayOf(d.Path); overlay != "" {
		if k.lowerUnchanged(overlay, d.Before.Ctime) {
			k.liveBefores[version] = d.Before.Stamp
		}
	} else if version.Hash == (changes.Hash{}) {
		source, _ := findSource(d.Path)
		k.liveBefores[version] = source.Stamp
	}
	return version
}

// lowerUnchanged reports whether a lower file is as it was at checkout. If not, nothing tells which version the agent saw.
func (k *capture) lowerUnchanged(overlay string, ctime int64) bool {
	if ctime%int64(time.Second) == 0 { // it may have been rounded down
		ctime += int64(time.Second) - 1
	}
	top, err := k.project.cursor.Stat(overlay)
	return ctime < k.state.Ready && err == nil && top.Inode == k.state.Overlays[overlay]
}

func (k *capture) after(d changes.Difference) *changes.Version {
	whiteout := d.After.Mode&fs.ModeCharDevice != 0 && k.overlayOf(d.Path) != ""
	if d.After.Name == "" || d.After.Mode.IsDir() || whiteout {
		return nil
	}
	if !d.After.IsFile() {
		k.name(d.Path, "sockets, named pipes and devices are not kept")
		return nil
	}
	if d.After.Mtime < k.state.Oldest {
		k.backdated[d.Path] = true
	}
	if known := k.hashed[fileID{d.After.Inode, d.After.Ctime}]; known != nil {
		return known
	}
	return &changes.Version{Mode: d.After.Mode, Size: d.After.Size}
}

// mayBePurged reports whether a path is missing, and perhaps not by the agent's hand. If something
// else has taken its place or that of a directory above it, the agent did that.
func (k *capture) mayBePurged(path string) bool {
	if doubt := k.doubtAll || k.doubtBackdated && k.backdated[path]; !doubt {
		return false
	}
	_, err := k.viewOf(path).cursor.Stat(path)
	return errors.Is(err, fs.ErrNotExist)
}

// markIgnored goes by the pinned rules. The agent's own rules can only add new files to what is ignored.
func (k *capture) markIgnored() {
	pinned := k.state.Origin.Ignore
	edited := pinned.Rules.Clone()
	// Every new path is matched against these, so a hostile amount would stall the capture.
	room, anyEdited := int64(256<<10), false
	for _, change := range k.list {
		if dir, name := changes.Split(change.Path); name == ignoreName && change.After != nil {
			text := k.viewOf(change.Path).cursor.Text(change.Path, room)
			edited.Files[pinned.key(dir)], anyEdited = text, true
			room -= int64(len(text))
		}
	}
	byPinned, byEdited := gitignore.NewMatcher(pinned.Rules), gitignore.NewMatcher(edited)
	for i, change := range k.list {
		key := pinned.key(change.Path)
		k.list[i].Ignored = byPinned.Ignored(key, false) || anyEdited && change.Before == nil && byEdited.Ignored(key, false)
	}
}

// carryOver keeps the last set's word on the paths about which this capture knows nothing sure.
func (k *capture) carryOver(last []changes.Change) {
	decided := make(changes.PathSet, len(k.list))
	for _, change := range k.list {
		decided[change.Path] = true
	}
	for _, change := range last {
		if !decided[change.Path] && !k.exclude.Covers(change.Path) && (k.unknown.Covers(change.Path) || k.mayBePurged(change.Path)) {
			k.list = append(k.list, change)
			decided[change.Path] = true
		}
	}
	k.doubted = slices.DeleteFunc(k.doubted, func(path string) bool { return decided[path] })
}
