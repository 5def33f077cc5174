package patch

import (
	"bufio"
	"compress/zlib"
	"encoding/ascii85"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"strings"
)

// A line of a binary hunk is a letter for its length, and that many bytes of a zlib stream in git's base 85.
const (
	lengthLetters = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"
	base85Digits  = "0123456789" + lengthLetters + "!#$%&()*+-;<=>?@^_`{|}~"
	bytesPerLine  = len(lengthLetters)
	binaryMarker  = "GIT binary patch\n"
)

// binaryWriter keeps its compressor from one file to the next, since making one is slow.
type binaryWriter struct {
	out     *bufio.Writer
	zip     *zlib.Writer
	pending []byte
}

func (b *binaryWriter) write(out *bufio.Writer, s *side) error {
	content, err := s.open()
	if err != nil {
		return err
	}
	defer content.Close()
	if b.zip == nil {
		b.zip, _ = zlib.NewWriterLevel(b, zlib.BestSpeed) // the level is valid
	}
	b.out = out
	b.zip.Reset(b)
	fmt.Fprintf(out, "%sliteral %d\n", binaryMarker, s.size())
	if _, err := io.CopyN(b.zip, content, s.size()); err != nil {
		return err
	}
	return errors.Join(b.zip.Close(), b.endLine(), out.WriteByte('\n'))
}

func (b *binaryWriter) Write(data []byte) (int, error) {
	for rest := data; len(rest) > 0; {
		n := min(len(rest), bytesPerLine-len(b.pending))
		b.pending, rest = append(b.pending, rest[:n]...), rest[n:]
		if len(b.pending) == bytesPerLine {
			if err := b.endLine(); err != nil {
				return 0, err
			}
		}
	}
	return len(data), nil
}

func (b *binaryWriter) endLine() error {
	if len(b.pending) == 0 {
		return nil
	}
	line := append(b.out.AvailableBuffer(), lengthLetters[len(b.pending)-1])
	for start := 0; start < len(b.pending); start += 4 {
		var group [4]byte
		copy(group[:], b.pending[start:])
		n := binary.BigEndian.Uint32(group[:])
		for unit := uint32(85 * 85 * 85 * 85); unit > 0; unit /= 85 {
			line = append(line, base85Digits[n/unit%85])
		}
	}
	b.pending = b.pending[:0]
	_, err := b.out.Write(append(line, '\n'))
	return err
}

// binaryReader decodes the lines of one binary hunk.
type binaryReader struct {
	in      *bufio.Reader
	buf     [bytesPerLine + 4]byte
	pending []byte
}

func (b *binaryReader) Read(p []byte) (int, error) {
	if len(b.pending) == 0 {
		line, err := b.in.ReadSlice('\n')
		if err != nil || len(line) < 2 {
			return 0, errMalformed
		}
		length, digits := strings.IndexByte(lengthLetters, line[0])+1, line[1:len(line)-1]
		for i, digit := range digits {
			digits[i] = '!' + byte(strings.IndexByte(base85Digits, digit))
		}
		n, _, err := ascii85.Decode(b.buf[:], digits, true)
		if err != nil || length == 0 || n < length {
			return 0, errMalformed
		}
		b.pending = b.buf[:length]
	}
	n := copy(p, b.pending)
	b.pending = b.pending[n:]
	return n, nil
}

// applyBinary applies the first hunk of a binary patch, or in reverse its second.
func applyBinary(out io.Writer, source *io.SectionReader, in *bufio.Reader, reverse bool) error {
	for skip := reverse; skip; {
		line, err := in.ReadSlice('\n')
		if err != nil {
			return errMalformed
		}
		skip = len(line) > 1
	}
	header, _ := in.ReadSlice('\n')
	method, _, _ := strings.Cut(string(header), " ")
	data, err := zlib.NewReader(&binaryReader{in: in})
	switch {
	case err != nil:
		return errMalformed
	case method == "delta":
		return applyDelta(out, source, bufio.NewReader(data))
	}
	_, err = io.Copy(out, data)
	return err
}

// applyDelta follows git's pack format: two sizes, and then instructions that copy from the source or insert.
func applyDelta(out io.Writer, source *io.SectionReader, delta *bufio.Reader) error {
	sourceSize, sourceErr := binary.ReadUvarint(delta)
	_, resultErr := binary.ReadUvarint(delta)
	if sourceErr != nil || resultErr != nil {
		return errMalformed
	}
	if sourceSize != uint64(source.Size()) {
		return errNoFit
	}
	for {
		op, err := delta.ReadByte()
		if errors.Is(err, io.EOF) {
			return nil
		}
		from, size := io.Reader(delta), int64(op)
		if op&0x80 != 0 {
			// Each lower bit tells whether a byte is given: four of the offset, then three of the size.
			var fields [8]byte
			for i := 0; i < 7 && err == nil; i++ {
				if op&(1<<i) != 0 {
					fields[i], err = delta.ReadByte()
				}
			}
			if size = int64(binary.LittleEndian.Uint32(fields[4:])); size == 0 {
				size = 1 << 16
			}
			from = io.NewSectionReader(source, int64(binary.LittleEndian.Uint32(fields[:4])), size)
		}
		if err == nil {
			_, err = io.CopyN(out, from, size)
		}
		if err != nil {
			return err
		}
	}
}
