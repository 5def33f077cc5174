package console

import (
	"fmt"
	"strings"
	"time"

	"golang.org/x/term"
)

// Activity shows that a long step goes on, with its time and the last line written to it. A short step shows nothing.
// On a terminal that is one line, redrawn; elsewhere it is a plain line now and then.
type Activity struct {
	Tail
	stop, stopped chan struct{}
}

// Activity starts reporting under label.
func (c Console) Activity(label string) *Activity {
	interval := 10 * time.Second
	if IsTerminal(c.Err) {
		interval = time.Second
	}
	a := &Activity{stop: make(chan struct{}), stopped: make(chan struct{})}
	go func() {
		defer close(a.stopped)
		began, ticker, drawn := time.Now(), time.NewTicker(interval), false
		defer ticker.Stop()
		for {
			select {
			case <-ticker.C:
				drawn = c.status(strings.TrimSuffix(fmt.Sprintf("%s, %v: %s", label, time.Since(began).Round(time.Second), a.lastLine()), ": "))
			case <-a.stop:
				if drawn {
					fmt.Fprint(c.Err, "\x1b[K")
				}
				return
			}
		}
	}()
	return a
}

// status leaves the cursor at the start of the line that it draws, where the next one begins.
func (c Console) status(text string) (drawn bool) {
	if !IsTerminal(c.Err) {
		c.Say("%.200s", Line(text))
		return false
	}
	width, _, err := term.GetSize(int(c.Err.(interface{ Fd() uintptr }).Fd()))
	if err != nil || width == 0 {
		width = 80
	}
	fmt.Fprintf(c.Err, "%.*s\x1b[K\r", width-1, Line(text))
	return true
}

func (a *Activity) lastLine() string {
	a.mu.Lock()
	defer a.mu.Unlock()
	text := strings.TrimSpace(string(a.kept))
	return text[strings.LastIndexAny(text, "\r\n")+1:]
}

// Close ends the report, and takes its line off the screen.
func (a *Activity) Close() {
	close(a.stop)
	<-a.stopped
}
