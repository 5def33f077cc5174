package hardlinks

import (
	"context"
	"errors"
	"io/fs"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/agent-container/agent-container/internal/changes"
	"github.com/agent-container/agent-container/internal/scan"
)

// workers is far above the number of cores, because on NFS each one mostly waits.
const workers = 16

// file is a linked file, and its names in the writable directories.
type file struct {
	changes.Info
	names []name
	// staged are the names of its copy, each beside the one that it will replace.
	staged []name
}

// fileID is what the names of one file have in common.
type fileID struct{ device, inode uint64 }

func idOf(info changes.Info) fileID { return fileID{info.Device, info.Inode} }

type findings struct {
	exposed  []*file
	harmless map[changes.Linked]bool
	// hasUnwritable is set if a file has names outside, but is another user's to change.
	hasUnwritable bool
	// leftovers are the copies of a start that was killed.
	leftovers []name
}

// survey reads the directories to their end, however long that takes.
func survey(ctx context.Context, walk *scan.Scan) (found findings) {
	files := map[fileID]*file{}
	var inOrder []*file
	for _, dir := range walk.Dirs {
		note := func(parent string, entries []changes.Info) []changes.Info {
			for _, entry := range entries {
				at := name{dir, changes.Join(parent, entry.Name)}
				if entry.IsFile() && stagedName.MatchString(entry.Name) {
					found.leftovers = append(found.leftovers, at)
				} else if entry.IsLinked() {
					f := files[idOf(entry)]
					if f == nil {
						f = &file{Info: entry}
						files[idOf(entry)], inOrder = f, append(inOrder, f)
					}
					f.names, f.Names = append(f.names, at), max(f.Names, entry.Names)
				}
			}
			return slices.DeleteFunc(entries, func(entry changes.Info) bool { return !entry.Mode.IsDir() })
		}
		dir.Tree.Walk(ctx, changes.WalkOptions{Skip: skipping(dir), Keep: matters, Filter: note})
	}
	found.harmless = map[changes.Linked]bool{}
	for _, f := range inOrder {
		switch {
		case len(f.names) >= int(f.Names):
			found.harmless[f.Linked()] = true
		case !f.mayChange():
			found.harmless[f.Linked()], found.hasUnwritable = true, true
		default:
			found.exposed = append(found.exposed, f)
		}
	}
	return found
}

func matters(_ string, entry changes.Entry) bool {
	return entry.Mode.IsDir() || entry.IsLinked() || strings.HasPrefix(entry.Name, stagedPrefix)
}

func skipping(dir *scan.Dir) func(string) bool {
	return func(path string) bool { return dir.Skip[path] }
}

// mayChange is false if the agent can neither write to the file, nor set its mode and times.
func (f *file) mayChange() bool {
	if self := os.Geteuid(); self == 0 || self == f.UID {
		return true
	}
	if !f.Mode.IsRegular() {
		return false
	}
	err := f.names[0].at(func(dir int, base string) error { return unix.Faccessat(dir, base, unix.W_OK, 0) })
	return !errors.Is(err, fs.ErrPermission)
}

const (
	sampleBudget = 200 * time.Millisecond
	// sampleWidth is how many entries of a directory a sample looks at.
	sampleWidth = 6
)

// sample looks briefly into what the Before records did not reach, by going down from random places in it.
// Tools link whole trees, so a few files tell. Each top-level directory gets an equal share.
func sample(ctx context.Context, walk *scan.Scan) changes.Links {
	byTop := map[name][]name{}
	for _, dir := range walk.Dirs {
		for _, left := range dir.Before.Uncovered {
			top, _, _ := strings.Cut(left.Path, "/")
			byTop[name{dir, top}] = append(byTop[name{dir, top}], name{dir, left.Path})
		}
	}
	ctx, cancel := context.WithTimeout(ctx, sampleBudget)
	defer cancel()
	starts, seen := make(chan name), make(chan changes.Info)
	go func() {
		defer close(starts)
		for len(byTop) > 0 && ctx.Err() == nil {
			for _, places := range byTop {
				starts <- places[rand.IntN(len(places))]
			}
		}
	}()
	for range workers {
		go func() {
			for start := range starts {
				descend(ctx, start, seen)
			}
		}()
	}
	// It does not wait for the workers, since a call may hang.
	for links := (changes.Links{}); ; {
		select {
		case <-ctx.Done():
			return links
		case entry := <-seen:
			links[entry.Linked()] = 1 // the same name may come again
		}
	}
}

func descend(ctx context.Context, from name, seen chan<- changes.Info) {
	cursor := from.root.Tree.Cursor()
	defer cursor.Close()
	for dir := from.path; ctx.Err() == nil; {
		entries, _ := cursor.List(ctx, dir, sampleWidth, skipping(from.root)) // what cannot be read tells nothing
		var below []string
		for _, entry := range entries {
			if entry.Mode.IsDir() {
				below = append(below, changes.Join(dir, entry.Name))
			} else if entry.IsLinked() {
				select {
				case seen <- entry:
				case <-ctx.Done():
				}
			}
		}
		if below == nil {
			return
		}
		dir = below[rand.IntN(len(below))]
	}
}
