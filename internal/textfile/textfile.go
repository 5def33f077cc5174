// Package textfile reads the text files that users write by hand.
package textfile

import (
	"fmt"
	"io"
	"os"
	"strings"
	"syscall"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// MiB is the unit of every size limit.
const MiB = 1 << 20

// OpenFlags opens for reading without waiting on a named pipe that has no writer.
const OpenFlags = os.O_RDONLY | syscall.O_NONBLOCK

// Read returns the text of the regular file at path.
func Read(path string, limit int64) (string, error) {
	file, err := os.OpenFile(path, OpenFlags, 0)
	if err != nil {
		return "", err
	}
	return readRegular(file, limit)
}

// ReadIn is Read for a file that an agent may have written: no link leads out of dir.
func ReadIn(dir, name string, limit int64) (string, error) {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return "", err
	}
	defer root.Close()
	file, err := root.OpenFile(name, OpenFlags, 0)
	if err != nil {
		return "", err
	}
	return readRegular(file, limit)
}

func readRegular(file *os.File, limit int64) (string, error) {
	defer file.Close()
	if info, err := file.Stat(); err != nil || !info.Mode().IsRegular() {
		return "", fmt.Errorf("%s is not a regular file; name a text file", file.Name())
	}
	return Decode(file.Name(), file, limit)
}

// Decode reads at most limit bytes and honours a byte order mark.
func Decode(name string, r io.Reader, limit int64) (string, error) {
	raw, err := io.ReadAll(io.LimitReader(r, limit+1))
	if err != nil {
		return "", err
	}
	if int64(len(raw)) > limit {
		return "", fmt.Errorf("%s is over the limit of %d MiB; shorten it, or check that it is the right file", name, limit/MiB)
	}
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), raw)
	return string(text), err
}

// Unix gives text the line ends that parsers, shells and models expect.
func Unix(text string) string { return strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(text) }
