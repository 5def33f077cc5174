// Package textfile reads the text files that users write by hand.
package textfile

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"strings"
	"syscall"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// MiB is the unit of every size limit.
const MiB = 1 << 20

// OpenFlags opens for reading without waiting on a named pipe that has no writer.
const OpenFlags = os.O_RDONLY | syscall.O_NONBLOCK

// Read returns the text of the regular file at path.
func Read(path string, limit int64) (string, error) {
	file, err := regular(os.OpenFile(path, OpenFlags, 0))
	if err != nil {
		return "", err
	}
	defer file.Close()
	return Decode(file.Name(), file, limit)
}

// ReadIn is Read for a file that an agent may have written: no link leads out of dir.
func ReadIn(dir, name string, limit int64) (string, error) {
	file, err := OpenIn(dir, name)
	if err != nil {
		return "", err
	}
	defer file.Close()
	return Decode(file.Name(), file, limit)
}

// OpenIn opens a regular file that an agent may have written.
func OpenIn(dir, name string) (*os.File, error) {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return nil, err
	}
	defer root.Close()
	return regular(root.OpenFile(name, OpenFlags, 0))
}

func regular(file *os.File, err error) (*os.File, error) {
	if err != nil {
		return nil, err
	}
	if info, err := file.Stat(); err != nil || !info.Mode().IsRegular() {
		_ = file.Close()
		return nil, fmt.Errorf("%s is not a regular file; name a text file", file.Name())
	}
	return file, nil
}

// Decode reads at most limit bytes and honours a byte order mark.
func Decode(name string, r io.Reader, limit int64) (string, error) {
	var buffer bytes.Buffer
	if file, ok := r.(*os.File); ok { // growing step by step would cost every start a good part of a millisecond, for the CA bundle
		if info, err := file.Stat(); err == nil {
			buffer.Grow(int(min(info.Size(), limit)) + bytes.MinRead)
		}
	}
	if _, err := buffer.ReadFrom(io.LimitReader(r, limit+1)); err != nil {
		return "", err
	}
	raw := buffer.Bytes()
	if int64(len(raw)) > limit {
		return "", fmt.Errorf("%s is over the limit of %d MiB; shorten it, or check that it is the right file", name, limit/MiB)
	}
	if len(raw) == 0 || raw[0] < utf8.RuneSelf { // no mark
		return string(raw), nil
	}
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), raw)
	return string(text), err
}

// Unix gives text the line ends that parsers, shells and models expect.
func Unix(text string) string { return strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(text) }
