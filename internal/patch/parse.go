package patch

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"strconv"
	"strings"
)

var (
	errMalformed = errors.New("the patch is damaged")
	errNoFit     = errors.New("the patch does not fit")
)

// section is the part of a patch that is about one file. Its hunks stay on disk, since they can be of any size.
type section struct {
	name string
	// A mode is empty where the file is absent.
	oldMode, newMode string
	// The ids may be abbreviated. They are empty if only the mode changes.
	oldID, newID string
	binary       bool
	hunks        *io.SectionReader
}

const sectionMarker = "diff --git "

// eachSection reads a patch of `git diff --binary --no-renames`. No line of a hunk can begin like a section.
func eachSection(patch io.ReaderAt, size int64, visit func(*section) error) error {
	in := bufio.NewReaderSize(io.NewSectionReader(patch, 0, size), 64<<10)
	var s *section
	var offset int64
	hunksAt := int64(-1)
	for {
		start, _ := in.Peek(len(sectionMarker))
		begins := string(start) == sectionMarker
		if s != nil && (begins || offset == size) {
			if hunksAt < 0 {
				hunksAt = offset
			}
			s.hunks = io.NewSectionReader(patch, hunksAt, offset-hunksAt)
			if err := visit(s); err != nil {
				return err
			}
		}
		if offset == size {
			return nil
		}
		if begins {
			s, hunksAt = &section{}, -1
		}
		if s == nil {
			return errMalformed
		}
		if hunksAt < 0 && bytes.HasPrefix(start, []byte("@@ ")) {
			hunksAt = offset
		}
		if hunksAt >= 0 {
			n, err := copyLine(io.Discard, in)
			if offset += n; err != nil {
				return err
			}
			continue
		}
		line, err := in.ReadSlice('\n')
		if err != nil || !s.readHeader(strings.TrimSuffix(string(line), "\n")) {
			return fmt.Errorf("%w at byte %d", errMalformed, offset)
		}
		if offset += int64(len(line)); s.binary {
			hunksAt = offset
		}
	}
}

// readHeader reports whether the line is one that such a patch has.
func (s *section) readHeader(line string) bool {
	var rest string
	has := func(prefix string) (found bool) {
		rest, found = strings.CutPrefix(line, prefix)
		return found
	}
	switch {
	case has(sectionMarker):
		// Without renames, the two names are equally long.
		name := rest[:len(rest)/2]
		if unquoted, err := strconv.Unquote(name); err == nil {
			name = unquoted
		}
		var found bool
		s.name, found = strings.CutPrefix(name, "a/")
		return found && filepath.IsLocal(s.name) && s.name == filepath.Clean(s.name)
	case has("old mode "), has("deleted file mode "):
		s.oldMode = rest
	case has("new mode "), has("new file mode "):
		s.newMode = rest
	case has("index "):
		ids, mode, unchanged := strings.Cut(rest, " ")
		if unchanged {
			s.oldMode, s.newMode = mode, mode
		}
		s.oldID, s.newID, _ = strings.Cut(ids, "..")
		return isID(s.oldID) && isID(s.newID)
	case line+"\n" == binaryMarker:
		s.binary = true
	default:
		return has("--- ") || has("+++ ")
	}
	return true
}

func isID(text string) bool {
	const shortest = 7
	return len(text) >= shortest && strings.Trim(text, "0123456789abcdef") == ""
}

// copyLine copies a line of any length, with its newline if it has one. At the end of in, it returns errNoFit.
func copyLine(out io.Writer, in *bufio.Reader) (n int64, err error) {
	for {
		part, readErr := in.ReadSlice('\n')
		n += int64(len(part))
		switch _, err := out.Write(part); {
		case err != nil:
			return n, err
		case readErr == io.EOF && n == 0:
			return 0, errNoFit
		case readErr == nil, readErr == io.EOF:
			return n, nil
		case !errors.Is(readErr, bufio.ErrBufferFull):
			return n, readErr
		}
	}
}

// hunkReader reads text hunks line by line.
type hunkReader struct {
	in *bufio.Reader
	// held is true while the newline of the line that is being copied has not been passed on.
	held bool
	out  io.Writer
}

// next returns the first byte of the next line, or 0 at the end.
func (h *hunkReader) next() byte {
	sign, _ := h.in.Peek(1)
	if len(sign) == 0 {
		return 0
	}
	return sign[0]
}

// header reads an @@ line, and returns how many lines come before the hunk on the old and on the new side.
func (h *hunkReader) header() (before [2]int, err error) {
	line, err := h.in.ReadSlice('\n')
	fields := strings.Fields(string(line))
	if err != nil || len(fields) < 3 {
		return before, errMalformed
	}
	for i, field := range fields[1:3] {
		start, length, _ := strings.Cut(field[1:], ",")
		if before[i], err = strconv.Atoi(start); err != nil {
			return before, errMalformed
		}
		if length != "0" {
			before[i]--
		}
	}
	return before, nil
}

// line copies a line of a hunk as it is in the file: without its sign, and without a newline if a remark follows.
func (h *hunkReader) line(out io.Writer) error {
	h.out, h.held = out, false
	_, _ = h.in.Discard(1) // next has seen it
	if _, err := copyLine(h, h.in); err != nil {
		return err
	}
	if h.next() == '\\' {
		_, err := copyLine(io.Discard, h.in)
		return err
	}
	if !h.held {
		return errMalformed
	}
	_, err := io.WriteString(out, "\n")
	return err
}

func (h *hunkReader) Write(part []byte) (int, error) {
	part, h.held = bytes.CutSuffix(part, []byte("\n"))
	return h.out.Write(part)
}

// apply writes the section's result for the very content that it was made from. The caller checks the result's id.
func (s *section) apply(out io.Writer, source *io.SectionReader, reverse bool) error {
	in := bufio.NewReader(io.NewSectionReader(s.hunks, 0, s.hunks.Size()))
	if s.binary {
		return applyBinary(out, source, in, reverse)
	}
	removed, added, side := byte('-'), byte('+'), 0
	if reverse {
		removed, added, side = added, removed, 1
	}
	h, from, passed := &hunkReader{in: in}, bufio.NewReader(io.NewSectionReader(source, 0, source.Size())), 0
	for sign := h.next(); sign != 0; sign = h.next() {
		var err error
		switch sign {
		case '@':
			var before [2]int
			for before, err = h.header(); err == nil && passed < before[side]; passed++ {
				_, err = copyLine(out, from)
			}
		case added:
			err = h.line(out)
		case ' ', removed:
			to := out
			if sign == removed {
				to = io.Discard
			}
			_, err = copyLine(to, from)
			err = errors.Join(err, h.line(io.Discard))
			passed++
		default:
			err = errMalformed
		}
		if err != nil {
			return err
		}
	}
	_, err := from.WriteTo(out)
	return err
}
