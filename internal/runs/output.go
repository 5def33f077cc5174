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
)

// maxOutput is how much of one run's output is kept.
const maxOutput = 2 << 30

// Output is the stored copy of what a run prints. Writing to it never fails, since a full disk must not end the run.
type Output struct {
	mu      sync.Mutex
	file    *os.File
	written int64
	failed  error
	secrets map[string]string
	// held is the end of the last write, if that could be the start of a secret.
	held []byte
}

// OpenOutput appends to the run's output. secrets are values, by the name that is stored in their place.
func (r *Run) OpenOutput(secrets map[string]string) *Output {
	o := &Output{secrets: secrets}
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
	if o.written += int64(len(data)); o.written > maxOutput {
		o.failed = errors.New("it passed the limit of 2 GiB")
		return
	}
	_, o.failed = o.file.Write(data)
}

// Close says why some of the output was not kept, if that is so.
func (o *Output) Close() error {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.store(o.held)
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
		copied, err := copyFrom(path, offset, out)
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

// copyFrom opens the file anew, which is what makes NFS show another node's writes.
func copyFrom(path string, offset int64, out io.Writer) (int64, error) {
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
