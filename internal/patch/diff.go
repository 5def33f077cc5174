package patch

import (
	"slices"

	"github.com/aymanbagabas/go-udiff/lcs"
)

const contextLines = 3

// diffLines returns the edits that turn one list of lines into the other.
//
// The library gives up after 100 differences, which bounds its time. So it is given only the gaps between anchors.
func diffLines(from, to []string) (edits []lcs.Diff) {
	var done anchor
	for _, next := range append(anchors(from, to), anchor{len(from), len(to)}) {
		switch a, b := from[done.from:next.from], to[done.to:next.to]; {
		case slices.Equal(a, b):
		case len(a) == 0 || len(b) == 0:
			edits = append(edits, lcs.Diff{Start: done.from, End: next.from, ReplStart: done.to, ReplEnd: next.to})
		default:
			for _, e := range lcs.DiffLines(a, b) {
				edits = append(edits, lcs.Diff{Start: done.from + e.Start, End: done.from + e.End, ReplStart: done.to + e.ReplStart, ReplEnd: done.to + e.ReplEnd})
			}
		}
		done = anchor{next.from + 1, next.to + 1}
	}
	return edits
}

// anchor is the place of a line that occurs once on each side.
type anchor struct{ from, to int }

// anchors returns the longest list of anchors that is in order on both sides, as patience diff does.
func anchors(from, to []string) []anchor {
	if len(from) == 0 || len(to) == 0 {
		return nil
	}
	type occurrence struct{ inFrom, inTo, place int32 }
	seen := make(map[string]occurrence, len(from))
	for i, line := range from {
		seen[line] = occurrence{inFrom: seen[line].inFrom + 1, place: int32(i)}
	}
	for _, line := range to {
		if o, found := seen[line]; found {
			o.inTo++
			seen[line] = o
		}
	}
	// ends[n] is the best last anchor of a list of n+1. Each anchor remembers the one before it.
	type link struct {
		anchor
		previous *link
	}
	var ends []*link
	for i, line := range to {
		o := seen[line]
		if o.inFrom != 1 || o.inTo != 1 {
			continue
		}
		l := &link{anchor: anchor{int(o.place), i}}
		n, _ := slices.BinarySearchFunc(ends, l.from, func(end *link, place int) int { return end.from - place })
		if n > 0 {
			l.previous = ends[n-1]
		}
		if n == len(ends) {
			ends = append(ends, nil)
		}
		ends[n] = l
	}
	if len(ends) == 0 {
		return nil
	}
	var list []anchor
	for l := ends[len(ends)-1]; l != nil; l = l.previous {
		list = append(list, l.anchor)
	}
	slices.Reverse(list)
	return list
}

// groupEdits puts edits whose contexts touch into one hunk.
func groupEdits(edits []lcs.Diff) (hunks [][]lcs.Diff) {
	start := 0
	for i, e := range edits {
		if i+1 == len(edits) || edits[i+1].Start-e.End > 2*contextLines {
			hunks, start = append(hunks, edits[start:i+1]), i+1
		}
	}
	return hunks
}
