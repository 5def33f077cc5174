package hardlinks

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/agent-container/agent-container/internal/cache"
	"github.com/agent-container/agent-container/internal/console"
	"github.com/agent-container/agent-container/internal/paths"
)

type fileError struct {
	file  *file
	cause error
}

func (e fileError) Error() string {
	return console.Line(e.file.names[0].String()) + " has hard links outside the writable directories, and cannot get a copy of its own: " + e.cause.Error()
}

func (e fileError) Unwrap() error { return e.cause }

// explain adds the next step. limit is how much may be copied.
func explain(err error, files []*file, limit int64) error {
	failed, ok := errors.AsType[fileError](err)
	if !ok {
		return err
	}
	what := fmt.Sprintf("a write to any of %d file(s) here would also change its hard links outside the writable directories, and copies of them (%s)", len(files), console.Size(sizeOf(files)))
	switch {
	case errors.Is(err, errNoClone):
		all, rest := placesOf(files), sizeOf(files)
		count := 0
		for ; rest > limit; count++ {
			rest -= all[count].size
		}
		return fmt.Errorf("%s would pass the limit of %s\n%s", what, console.Size(limit), advise("", all[:count]))
	case cache.IsFull(failed.cause):
		return fmt.Errorf("%s do not fit the disk or your quota\n%s", what, advise("free that much, or ", placesOf(files)))
	case errors.Is(err, errChanged), errors.Is(err, errBeingWritten):
		return fmt.Errorf("%w\n%s", err, advise("start again once nothing writes to it, or ", placesOf([]*file{failed.file})))
	}
	return fmt.Errorf("%w\n%s", err, advise("put that right, or ", placesOf([]*file{failed.file})))
}

func advise(first string, places []place) string {
	var options []string
	for _, p := range places {
		// Unlike --ro-dir, this takes a file too, and leaves the current directory mounted.
		options = append(options, console.Quote("--mount", fmt.Sprintf("%s:%[1]s:ro", p.dir)))
	}
	return "nothing has run; " + first + "make that part read-only:" + console.Listing(options)
}

// place is the deepest directory that holds all the files below one entry of a root. For a file in the root, it is that file.
type place struct {
	dir  name
	size int64
}

// placesOf has the largest first.
func placesOf(files []*file) []place {
	byTop := map[name]place{}
	for _, f := range files {
		for i, n := range f.names {
			top, _, isBelow := strings.Cut(n.path, "/")
			if isBelow {
				n = n.parent()
			}
			p, known := byTop[name{n.root, top}]
			if !known {
				p.dir = n
			}
			for !paths.Within(n.path, p.dir.path) {
				p.dir = p.dir.parent()
			}
			if i == 0 {
				p.size += f.Used
			}
			byTop[name{n.root, top}] = p
		}
	}
	return slices.SortedFunc(maps.Values(byTop), func(a, b place) int {
		return cmp.Or(cmp.Compare(b.size, a.size), strings.Compare(a.dir.String(), b.dir.String()))
	})
}

// summarize names the largest place.
func summarize(files []*file) string {
	places := placesOf(files)
	if len(places) > 1 {
		return fmt.Sprintf("%s and %d other place(s)", console.Line(places[0].dir.String()), len(places)-1)
	}
	return console.Line(places[0].dir.String())
}
