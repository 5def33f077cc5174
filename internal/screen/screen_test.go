package screen

import (
	"encoding/gob"
	"flag"
	"io"
	"net"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/agent-container/agent-container/internal/wire"
)

var usual = wire.Size{Rows: 24, Cols: 80}

// attach returns the function that takes the terminal's next message.
func attach(t *testing.T, s *Screen) (next func() Output) {
	ours, theirs := net.Pipe()
	t.Cleanup(func() { _ = ours.Close() })
	go s.Serve(theirs)
	if err := gob.NewEncoder(ours).Encode(Input{Size: &usual}); err != nil {
		t.Fatal(err)
	}
	decoder := gob.NewDecoder(ours)
	return func() (frame Output) {
		if err := decoder.Decode(&frame); err != nil {
			t.Fatal(err)
		}
		return frame
	}
}

func TestReplayDrawsAndAsksNothing(t *testing.T) {
	for written, want := range map[string]string{
		"a\x1b[31mb\x1b[2;3Hc\a": "a\x1b[31mb\x1b[2;3Hc",
		"a\x1b[6n\x1b[c\x1b[>q\x1b[?u\x1b[18t\x1b[?2026$p\x1b]11;?\x1b\\\x1bP+q54\x1b\\b": "ab",
		"a\x1b]52;c;c2VjcmV0\ab\x1b]0;cut short\x1b[1mc\x1b[3J":                           "ab\x1b[1mc",
		"a\x1b[?2004;1000h\x1b[?25l\x1b[?1000l\x1b[>1u\x1b[>7u\x1b[<u":                    "\x1b[?2004h\x1b[?25l\x1b[>1ua",
		"a\x1b[?1049h\x1b[>5ub":     "a\x1b[?1049h\x1b[H\x1b[>5ub",
		"a\x1b[?1049hb\x1b[?1049lc": "ac",
		"a\x1b[?25l\x1bcb":          "b",
	} {
		s := New(usual, io.Discard)
		_, _ = io.WriteString(s, written)
		if got := attach(t, s)(); string(got.Data) != want || !got.Fresh {
			t.Errorf("%q is replayed as %q, want %q", written, got.Data, want)
		}
	}
}

func TestQuestionsAreAnsweredOnlyWhileNobodyIsAttached(t *testing.T) {
	s := New(usual, io.Discard)
	_, _ = io.WriteString(s, "\x1b[6n")
	next := attach(t, s)
	next()
	_, _ = io.WriteString(s, "\x1b[c")
	if got := next(); string(got.Data) != "\x1b[c" || len(s.keys) != 1 || string(<-s.keys) != "\x1b[1;1R" {
		t.Errorf("the terminal gets %q", got.Data)
	}
}

func TestStalledTerminalSkipsToThePresent(t *testing.T) {
	s := New(usual, io.Discard)
	next := attach(t, s)
	next()
	for range 10 * maxBacklog / 4000 {
		_, _ = io.WriteString(s, strings.Repeat("old\n", 1000))
	}
	_, _ = io.WriteString(s, "new")
	for got := 0; ; {
		frame := next()
		if got += len(frame.Data); got > 2*maxBacklog {
			t.Fatalf("%d bytes were held for it", got)
		} else if strings.HasSuffix(string(frame.Data), "new") {
			return
		}
	}
}

func TestDisplayTakesBackEveryMode(t *testing.T) {
	var shown strings.Builder
	display := NewDisplay(&shown, usual)
	display.Show(Output{Data: []byte("\x1b[>1u\x1b[?1049h\x1b[>3u\x1b[?25l\x1b[?1002;1006;2004h\x1b=\x1b[5 q\x1b[>4;2m")})
	display.Close(usual)
	var after modes
	new(tokenizer).cut([]byte(shown.String()), func(token []byte) { after.follow(token) })
	if left := after.settings() + after.keyboard(0) + after.keyboard(1); left != "" || after.alternate {
		t.Errorf("it leaves %q", left)
	}
}

func TestWritesMayBeCutAnywhere(t *testing.T) {
	_ = flag.Set("rapid.seed", "1")
	rapid.Check(t, func(t *rapid.T) {
		parts := []string{"\x1b", "[", "]", "P", "?", "1049", "h", "l", "u", "<", ">", "=", "m", "\\", "\a", "\x18", "\n", "é", "\xff", " ", "c", "("}
		written := []byte(strings.Join(rapid.SliceOf(rapid.SampledFrom(parts)).Draw(t, "written"), ""))
		cut := rapid.IntRange(0, len(written)).Draw(t, "cut")
		var wholeText, cutText strings.Builder
		whole, inTwo := New(usual, &wholeText), New(usual, &cutText)
		_, _ = whole.Write(written)
		_, _ = inTwo.Write(written[:cut])
		_, _ = inTwo.Write(written[cut:])
		if string(whole.history.replay()) != string(inTwo.history.replay()) || wholeText.String() != cutText.String() || strings.ContainsAny(wholeText.String(), "\x1b\a") {
			t.Errorf("%q and %q differ from %q and %q", whole.history.replay(), &wholeText, inTwo.history.replay(), &cutText)
		}
	})
}
