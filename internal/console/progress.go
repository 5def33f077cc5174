package console

import (
	"fmt"
	"strings"
	"sync"
	"time"
)

// Progress reports a transfer: a bar on a terminal, a plain line now and then elsewhere.
type Progress struct {
	console Console
	label   string
	bar     bool

	mu          sync.Mutex
	done, total int64
	shownAt     time.Time
}

// Progress starts reporting under label.
func (c Console) Progress(label string) *Progress {
	c.Say("%s", label)
	return &Progress{console: c, label: label, bar: IsTerminal(c.Err), shownAt: time.Now()}
}

// Add counts bytes that arrived, and bytes newly known to be coming.
func (p *Progress) Add(done, total int64) {
	const width = 30
	p.mu.Lock()
	defer p.mu.Unlock()
	p.done, p.total = p.done+done, p.total+total
	interval := 5 * time.Second
	if p.bar {
		interval = 100 * time.Millisecond
	}
	if p.total == 0 || time.Since(p.shownAt) < interval {
		return
	}
	p.shownAt = time.Now()
	if !p.bar {
		p.console.Say("%s: %s of %s", p.label, Size(p.done), Size(p.total))
		return
	}
	filled := int(min(p.done, p.total) * width / p.total)
	fmt.Fprintf(p.console.Err, "\r[%-*s] %s of %s\x1b[K", width, strings.Repeat("=", filled), Size(p.done), Size(p.total))
}

// Write counts bytes that arrived.
func (p *Progress) Write(b []byte) (int, error) {
	p.Add(int64(len(b)), 0)
	return len(b), nil
}

// Close takes the bar off the screen.
func (p *Progress) Close() {
	if p.bar {
		fmt.Fprint(p.console.Err, "\r\x1b[K")
	}
}
