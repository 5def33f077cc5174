package jobs

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// maxIndex is the largest index that any Slurm allows in an array.
const maxIndex = 4_000_000

// Range is every Step-th index from First to Last.
type Range struct{ First, Last, Step int }

// Indexes are elements of an array.
type Indexes []Range

// ParseIndexes reads a list such as 1,3-9:2%4. The number after the % is how many may run at once, or 0.
func ParseIndexes(text string) (indexes Indexes, atOnce int, ok bool) {
	ok = true
	number := func(digits string) int {
		n, err := strconv.ParseUint(digits, 10, 31)
		ok = ok && err == nil
		return int(n)
	}
	text, limit, isLimited := strings.Cut(text, "%")
	if isLimited {
		atOnce = number(limit)
	}
	for part := range strings.SplitSeq(strings.Trim(text, "[]"), ",") {
		part, step, hasStep := strings.Cut(part, ":")
		first, last, isRange := strings.Cut(part, "-")
		r := Range{First: number(first), Last: number(first), Step: 1}
		if isRange {
			r.Last = number(last)
		}
		if hasStep {
			r.Step = number(step)
		}
		indexes = append(indexes, r)
	}
	return indexes, atOnce, ok && indexes.valid()
}

func (x Indexes) valid() bool {
	const maxRanges = 10_000
	return len(x) <= maxRanges && !slices.ContainsFunc(x, func(r Range) bool {
		return r.First < 0 || r.Last < r.First || r.Last > maxIndex || r.Step < 1 || r.Step > maxIndex
	})
}

// Count counts an index once for each range that has it.
func (x Indexes) Count() (count int) {
	for _, r := range x {
		count += (r.Last-r.First)/r.Step + 1
	}
	return count
}

// All yields each index.
func (x Indexes) All(yield func(int) bool) {
	for _, r := range x {
		for i := r.First; i <= r.Last; i += r.Step {
			if !yield(i) {
				return
			}
		}
	}
}

// Has reports whether index is one of them.
func (x Indexes) Has(index int) bool {
	return slices.ContainsFunc(x, func(r Range) bool { return index >= r.First && index <= r.Last && (index-r.First)%r.Step == 0 })
}

func (x Indexes) String() string {
	parts := make([]string, len(x))
	for i, r := range x {
		if parts[i] = strconv.Itoa(r.First); r.Last > r.First {
			parts[i] += "-" + strconv.Itoa(r.Last)
		}
		if r.Last > r.First && r.Step > 1 {
			parts[i] += ":" + strconv.Itoa(r.Step)
		}
	}
	return strings.Join(parts, ",")
}

// Ref names a job, a whole array, or some Elements of one.
type Ref struct {
	ID       int
	Elements Indexes
}

// ParseRef reads 12, 12_3 or 12_[3-5].
func ParseRef(text string) (ref Ref, ok bool) {
	digits, elements, hasElements := strings.Cut(text, "_")
	id, err := strconv.ParseUint(digits, 10, 32)
	ref.ID, ok = int(id), true
	if hasElements && elements != "*" {
		ref.Elements, _, ok = ParseIndexes(strings.Trim(elements, "[]"))
	}
	return ref, ok && err == nil && ref.valid()
}

func (r Ref) valid() bool { return r.ID > 0 && r.Elements.valid() }

func (r Ref) String() string {
	switch r.Elements.Count() {
	case 0:
		return strconv.Itoa(r.ID)
	case 1:
		return fmt.Sprintf("%d_%s", r.ID, r.Elements)
	}
	return fmt.Sprintf("%d_[%s]", r.ID, r.Elements)
}
