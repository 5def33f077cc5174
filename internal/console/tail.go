package console

import (
	"strings"
	"sync"
)

// Tail keeps the end of a program's output, which is where its error is.
type Tail struct {
	mu   sync.Mutex
	kept []byte
}

func (t *Tail) Write(data []byte) (int, error) {
	const size = 3000
	t.mu.Lock()
	defer t.mu.Unlock()
	t.kept = append(t.kept, data...)
	t.kept = t.kept[max(0, len(t.kept)-size):]
	return len(data), nil
}

func (t *Tail) String() string {
	return strings.TrimSpace(strings.ReplaceAll(string(t.kept), "\r", ""))
}
