package lab

import (
	"os"
	"strconv"
	"strings"
)

// Terminal is an interactive shell in tmux, which answers a TUI's queries as a real terminal does.
type Terminal struct {
	world  *World
	socket string
}

// Terminal opens one in the world's current directory.
func (w *World) Terminal() *Terminal {
	Need(w.TB, Have("tmux"), "tmux")
	dir, err := os.MkdirTemp(w.Dir, "t")
	w.Must(err)
	t := &Terminal{world: w, socket: dir + "/s"}
	t.tmux("-f", "/dev/null", "new-session", "-d", "-x", "160", "-y", "50", "env", "PS1=shell> ", "bash", "--norc", "--noprofile")
	kill := w.Command("tmux", "-S", t.socket, "kill-server")
	if w.terminals++; w.terminals == 1 { // runs last, once every terminal is closed
		w.TB.Cleanup(func() {
			Eventually(w.TB, "the terminals' programs end", func() bool { return len(Processes(w.Dir)) == 0 })
		})
	}
	w.TB.Cleanup(func() { _ = kill.Run() })
	t.Await("shell>")
	return t
}

func (t *Terminal) tmux(args ...string) string {
	t.world.TB.Helper()
	return t.world.Command(append([]string{"tmux", "-u", "-S", t.socket}, args...)...).Result().OK().Stdout
}

// Close closes the window, as when an ssh connection ends.
func (t *Terminal) Close() { t.tmux("kill-server") }

// Type enters a line.
func (t *Terminal) Type(line string) {
	t.tmux("send-keys", "-l", "--", line)
	t.Press("Enter")
}

// Paste types text and no Enter, which a TUI would take for part of a paste.
func (t *Terminal) Paste(text string) { t.tmux("send-keys", "-l", "--", text) }

// Press sends keys by their tmux names, such as C-c.
func (t *Terminal) Press(keys ...string) { t.tmux(append([]string{"send-keys"}, keys...)...) }

// Resize changes the window.
func (t *Terminal) Resize(cols, rows int) {
	t.tmux("resize-window", "-x", strconv.Itoa(cols), "-y", strconv.Itoa(rows))
}

// Screen is what a person would see.
func (t *Terminal) Screen() string { return t.tmux("capture-pane", "-p", "-J") }

// Await waits until the screen shows one of texts, and returns that one.
func (t *Terminal) Await(texts ...string) (shown string) {
	t.world.TB.Helper()
	var screen string
	if !wait(func() bool {
		screen = t.Screen()
		for _, shown = range texts {
			if strings.Contains(screen, shown) {
				return true
			}
		}
		return false
	}) {
		t.world.TB.Fatalf("the screen never showed one of %q:\n%s", texts, screen)
	}
	return shown
}
