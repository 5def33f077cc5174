package changes

import (
	"bytes"
	"errors"
	"io"
	"os"
	"sync"
)

const blockSize = 4096

type buffer [64 * blockSize]byte

var (
	buffers   = sync.Pool{New: func() any { return new(buffer) }}
	zeroBlock [blockSize]byte
)

// CopySparse copies src to dst's position, which must be its end, and leaves holes for runs of zeros.
func CopySparse(dst *os.File, src io.Reader) (int64, error) {
	start, err := dst.Seek(0, io.SeekCurrent)
	if err != nil {
		return 0, err
	}
	at, err := writeSparse(dst, start, src)
	if err == nil {
		_, err = dst.Seek(at.size, io.SeekCurrent)
	}
	return at.size, err
}

// writeSparse copies src to offset, which must be the end of dst.
func writeSparse(dst *os.File, offset int64, src io.Reader) (extent, error) {
	buf := buffers.Get().(*buffer)
	defer buffers.Put(buf)
	at := extent{offset: offset}
	for {
		// Chunks end on the file's blocks, so that no hole is split between two.
		position := offset + at.size
		n, readErr := fill(buf[:len(buf)-int(position%blockSize)], src)
		stored, err := writeBlocks(dst, position, buf[:n])
		at.size += int64(n)
		at.stored += stored
		switch {
		case err != nil:
			return at, err
		case errors.Is(readErr, io.EOF) && at.stored < at.size:
			return at, dst.Truncate(offset + at.size)
		case errors.Is(readErr, io.EOF):
			return at, nil
		case readErr != nil:
			return at, readErr
		}
	}
}

// fill is io.ReadFull, but tells the end of src from src's own io.ErrUnexpectedEOF.
func fill(buf []byte, src io.Reader) (n int, err error) {
	for n < len(buf) && err == nil {
		var more int
		more, err = src.Read(buf[n:])
		n += more
	}
	return n, err
}

// writeBlocks writes the blocks of data that are not all zeros, and counts their bytes.
func writeBlocks(dst *os.File, offset int64, data []byte) (stored int64, err error) {
	pending := 0
	flush := func(end int) {
		if end > pending && err == nil {
			_, err = dst.WriteAt(data[pending:end], offset+int64(pending))
			stored += int64(end - pending)
		}
	}
	for start := 0; start < len(data); {
		end := min(len(data), start+blockSize-int((offset+int64(start))%blockSize))
		if bytes.Equal(data[start:end], zeroBlock[:end-start]) {
			flush(start)
			pending = end
		}
		start = end
	}
	flush(len(data))
	return stored, err
}
