package changes

import (
	"bufio"
	"bytes"
	"encoding/gob"
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"strings"
)

// WriteChecked writes format, which is a name and a number, then gob values, then a checksum of both.
func WriteChecked(out io.Writer, format string, encode func(*gob.Encoder) error) error {
	sum := crc32.NewIEEE()
	buffered := bufio.NewWriterSize(io.MultiWriter(out, sum), 1<<16)
	fmt.Fprintln(buffered, format)
	if err := encode(gob.NewEncoder(buffered)); err != nil {
		return err
	}
	if err := buffered.Flush(); err != nil {
		return err
	}
	_, err := out.Write(sum.Sum(nil))
	return err
}

// ReadChecked calls decode once the format and the checksum of a file from WriteChecked are right.
func ReadChecked(path, format string, decode func(*gob.Decoder) error) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	length := max(0, info.Size()-crc32.Size)
	body := bufio.NewReaderSize(io.NewSectionReader(file, 0, length), 1<<16)
	line, _ := body.ReadSlice('\n') // the checksum tells if it is cut short
	if name := strings.TrimRight(format, "0123456789"); string(line) != format+"\n" && strings.HasPrefix(string(line), name) {
		return fmt.Errorf("%s is in a format that this agent-container does not know; use the version that wrote it", path)
	}
	sum := crc32.NewIEEE()
	if _, err := io.CopyN(sum, file, length); err != nil {
		return err
	}
	stored, err := io.ReadAll(file)
	if err != nil {
		return err
	}
	if !bytes.Equal(stored, sum.Sum(nil)) {
		return fmt.Errorf("%s: %w", path, ErrDamaged)
	}
	if err := decode(gob.NewDecoder(body)); err != nil {
		return fmt.Errorf("cannot read %s: %w", path, err)
	}
	return nil
}
