package patch

import (
	"bufio"
	"io"
	"slices"
	"strings"
)

// hunk is a text hunk in memory.
type hunk struct {
	from, to []string
	// lead and trail count the context lines. Git gives fewer than usual only at the ends of the file.
	lead, trail int
}

func (s *section) readHunks() (hunks []*hunk, err error) {
	r := &hunkReader{in: bufio.NewReader(io.NewSectionReader(s.hunks, 0, s.hunks.Size()))}
	var h *hunk
	for sign := r.next(); sign != 0 && err == nil; sign = r.next() {
		if sign == '@' {
			h = &hunk{}
			hunks = append(hunks, h)
			_, err = r.header()
			continue
		}
		var line strings.Builder
		err = r.line(&line)
		switch {
		case sign != ' ':
			h.trail = 0
		case len(h.from) == h.lead && len(h.to) == h.lead:
			h.lead++
		default:
			h.trail++
		}
		if sign != '+' {
			h.from = append(h.from, line.String())
		}
		if sign != '-' {
			h.to = append(h.to, line.String())
		}
	}
	return hunks, err
}

// applyByContext applies the section to a file that has changed since, if the place of every hunk is beyond doubt.
func (s *section) applyByContext(out io.Writer, source *io.SectionReader) error {
	const maxComparisons = 500_000_000
	if s.binary || s.hunks.Size() > maxTextSize {
		return errNoFit
	}
	lines, isText, err := readText(io.NewSectionReader(source, 0, source.Size()), source.Size())
	if err != nil {
		return err
	}
	hunks, err := s.readHunks()
	if err != nil {
		return err
	}
	var result []string
	done, comparisons := 0, 0
	for _, h := range hunks {
		if comparisons += (len(lines) + len(h.from)) * len(h.from); !isText || comparisons > maxComparisons {
			return errNoFit
		}
		start, found := h.place(lines)
		if !found || start < done {
			return errNoFit
		}
		result = append(append(result, lines[done:start]...), h.to...)
		done = start + len(h.from)
	}
	_, err = io.WriteString(out, strings.Join(append(result, lines[done:]...), ""))
	return err
}

// place returns the only place where the hunk fits.
//
// One exact fit is not enough: if the hunk's own block was edited, the one that still fits is a look-alike.
// So no other place may match even half of the hunk's lines.
func (h *hunk) place(lines []string) (start int, found bool) {
	enough, candidates := max(1, (len(h.from)-1)/2), 0
	for at := 1 - len(h.from); at < len(lines); at++ {
		matches := 0
		for i := max(0, -at); i < min(len(h.from), len(lines)-at); i++ {
			if lines[at+i] == h.from[i] {
				matches++
			}
		}
		if matches >= enough {
			start = at
			candidates++
		}
	}
	end := start + len(h.from)
	fits := candidates == 1 && start >= 0 && end <= len(lines) && slices.Equal(lines[start:end], h.from)
	return start, fits && (h.lead >= contextLines || start == 0) && (h.trail >= contextLines || end == len(lines))
}
