package runs

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"sync"
	"time"

	"github.com/agent-container/agent-container/internal/console"
)

// How much is kept of the start of a run's output. A TUI draws the same text again and again, so less is kept of a terminal's.
const (
	maxOutput     = 2 << 30
	maxTranscript = 50 << 20
	// keptEnd is how much is kept of its end, beyond that.
	keptEnd = 1 << 20
)

// Output is the stored copy of what a run prints. Writing to it never fails, since a full disk must not end the run.
type Output struct {
	mu   sync.Mutex
	file *os.File
	// room is what the file may still take. Once that is spent, it is negative, and end holds the latest output.
	room    int64
	end     []byte
	failed  error
	secrets map[string]string
	// held is the end of the last write, if that could be the start of a secret.
	held []byte
}

// OpenOutput appends to the run's output. secrets are values, by the name that is stored in their place.
func (r *Run) OpenOutput(secrets map[string]string) *Output { return r.openOutput(secrets, maxOutput) }

// OpenTranscript is OpenOutput for the text of a terminal.
func (r *Run) OpenTranscript(secrets map[string]string) *Output {
	return r.openOutput(secrets, maxTranscript)
}

func (r *Run) openOutput(secrets map[string]string, limit int64) *Output {
	o := &Output{secrets: secrets, room: limit}
	o.file, o.failed = os.OpenFile(r.OutputPath(), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	return o
}

func (o *Output) Write(data []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	text := append(o.held, data...) //nolint:gocritic // held is replaced below
	for name, secret := range o.secrets {
		text = bytes.ReplaceAll(text, []byte(secret), []byte("[$"+name+"]"))
	}
	whole := len(text)
	for _, secret := range o.secrets {
		for start := max(0, len(text)-len(secret)+1); start < whole; start++ {
			if secret[:len(text)-start] == string(text[start:]) {
				whole = start
			}
		}
	}
	o.store(text[:whole])
	o.held = bytes.Clone(text[whole:])
	return len(data), nil
}

func (o *Output) store(data []byte) {
	if o.failed != nil {
		return
	}
	fits := max(0, min(o.room, int64(len(data))))
	if fits > 0 {
		_, o.failed = o.file.Write(data[:fits])
	}
	if o.room >= 0 && fits < int64(len(data)) && o.failed == nil {
		_, o.failed = o.file.WriteString("\nagent-container: the stored output has reached its limit; its last megabyte follows when the run ends\n")
	}
	o.room -= int64(len(data))
	if o.end = append(o.end, data[fits:]...); len(o.end) > 2*keptEnd {
		o.end = append(o.end[:0], o.end[len(o.end)-keptEnd:]...)
	}
}

// Close says why some of the output was not kept, if that is so.
func (o *Output) Close() error {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.store(o.held)
	if end := o.end[max(0, len(o.end)-keptEnd):]; o.failed == nil && len(end) > 0 {
		if _, o.failed = o.file.Write(end); o.failed == nil && -o.room > keptEnd {
			o.failed = fmt.Errorf("it passed its limit, and %s before its last megabyte are left out", console.Size(-o.room-keptEnd))
		}
	}
	if err := cmp.Or(o.failed, o.file.Close()); err != nil {
		return fmt.Errorf("the stored output is incomplete: %w", err)
	}
	return nil
}

// Follow copies the file at path to out, and goes on for as long as more may come. The file need not exist yet.
func Follow(ctx context.Context, path string, out io.Writer, mayGrow func() bool) error {
	var offset int64
	for {
		more := mayGrow() // first, so that the last copy sees the last write
		copied, err := CopyFrom(path, offset, out)
		offset += copied
		if !more || err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(200 * time.Millisecond):
		}
	}
}

// CopyFrom copies a file from offset on. It opens the file anew, which is what makes NFS show another node's writes.
func CopyFrom(path string, offset int64, out io.Writer) (int64, error) {
	file, err := os.Open(path)
	if err != nil {
		return 0, err
	}
	defer file.Close()
	if _, err := file.Seek(offset, io.SeekStart); err != nil {
		return 0, err
	}
	return io.Copy(out, file)
}
