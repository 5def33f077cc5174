package clipboard

import (
	"bytes"
	"flag"
	"io"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/creack/pty"
	"pgregory.net/rapid"

	"github.com/agent-container/agent-container/internal/console"
)

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1")
	_ = flag.Set("rapid.checks", "5000")
	os.Exit(m.Run())
}

func filtered(writes ...string) string {
	var out strings.Builder
	filter := NewFilter(&out)
	for _, text := range writes {
		_, _ = filter.Write([]byte(text))
	}
	return out.String()
}

func byteByByte(text string) (writes []string) {
	for i := range len(text) {
		writes = append(writes, text[i:i+1])
	}
	return writes
}

var questions = map[string]string{
	"\x1b]52;c;?\a":                       "",
	"\x1b]52;;?\x1b\\":                    "\x1b\\",
	"\x9d52;c;?\x9c":                      "",
	"\u009d52;pc;?\u009c":                 "",
	"\x1b]00052;c;?\a":                    "",
	"\x1b]52;?\a":                         "",
	"\x1b\x00\x7f]5\r2\x01;c\n;\x00?\a":   "\x00\x7f",
	"\x1bé]52;c;?\a":                      "é]52;c;?\a",
	"\x1b]52c;?\a":                        "c;?\a",
	"\x1b]+52;c;?\a":                      "+52;c;?\a",
	"\x1b]4294967348;c;?\a":               "67348;c;?\a",
	"\x1bPtmux;\x1b\x1b]52;c;?\a\x1b\\":   "\x1bPtmux;\x1b\\",
	"\x1bP\x1b]52;c;\x1b\\\x1bP?\a\x1b\\": "\x1bP\x1b]52;c;\a\x1b\\\x1bP?\a\x1b\\",
	"\x1b]5522;type=read;Lg==\a":          "",
	"\x1b]5522;type=write:type=read;Lg\a": "",
	"\x1b]1337;ReportVariable=c2VsZWN0\a": "",
}

func TestQuestionsAreDropped(t *testing.T) {
	for question, left := range questions {
		text, want := "a"+question+"z", "a"+left+"z"
		if whole, split := filtered(text), filtered(byteByByte(text)...); whole != want || split != want {
			t.Errorf("%q gives %q, and %q when split", question, whole, split)
		}
	}
}

var ordinary = []string{
	"plain ]52;c;? text\r\n", "”52;c;? ❝ Ý 日本語 🙂", "\xff\xfe latin\xe9 ", "\x1b[1;31m", "\x1b[?2004h", "\x1b(B", "\x1b7", "\a",
	"\x1b]0;títle?\a", "\x1b]8;;https://example.org/?a\x1b\\", "\x1b]11;?\x1b\\", "\x1b]112\a", "\x1b]P0123456", "\x1b_Ga=q;AAAA\x1b\\",
	"\x1b]52;c;aGk=\a", "\x1b]52;;aGk=\x1b\\", "\x1b]52;c;!\a", "\x1b]52;c;\a", "\x1bPtmux;\x1b\x1b]52;c;aGk=\a\x1b\\", "\x1bP\x1b]52;c;aG\x1b\\\x1bPk=\a\x1b\\",
	"\x1b]5522;type=wdata:mime=dGV4dA==;aGk=\x1b\\", "\x1b]5522;type=write\a", "\x1b]1337;Copy=:aGk=\a", "\x1b]1337;ReportCellSize\a",
}

func TestOrdinaryOutputPassesAtOnce(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		printable := rapid.Map(rapid.String(), strings.NewReplacer("\x1b", "", "\u009d", "").Replace)
		var out, want strings.Builder
		filter := NewFilter(&out)
		for _, text := range rapid.SliceOf(rapid.OneOf(rapid.SampledFrom(ordinary), printable)).Draw(t, "texts") {
			cut := rapid.IntRange(0, len(text)).Draw(t, "cut")
			_, _ = filter.Write([]byte(text[:cut]))
			_, _ = filter.Write([]byte(text[cut:]))
			if want.WriteString(text); out.String() != want.String() {
				t.Fatalf("got %q, want %q", &out, &want)
			}
		}
	})
}

func TestCopyThroughTmuxMayEndInST(t *testing.T) {
	const wrapped = "\x1bPtmux;\x1b\x1b]52;c;aGk=\x1b\x1b\\\x1b\\"
	if got := filtered(wrapped); !strings.HasPrefix(got, wrapped) {
		t.Errorf("got %q", got)
	}
}

var (
	// skipped is what some terminal passes over inside a sequence.
	skipped = regexp.MustCompile(`[\x00-\x06\x08-\x17\x19\x1c-\x1f\x7f]`)
	asking  = regexp.MustCompile(`(\x1b[^\x00-\x7f]*\]|\x{9d})[ +]*0*(52;?[^;\a\x1b\x18\x1a\x{9c}]*;\?|5522;[^;\a\x1b\x18\x1a\x{9c}]*type=read)`)
	// GNU screen passes on what is between ESC P and the first ESC \, and draws the rest.
	screenWrapper = regexp.MustCompile(`(?s)\x1b+P(.*?)\x1b\\|\x1b\\`)
	tmuxWrapper   = regexp.MustCompile(`(?s)\x1bPtmux;((?:[^\x1b]|\x1b[^\\])*)\x1b\\`)
	tmuxEscape    = regexp.MustCompile(`(?s)\x1b(.)`)
)

// asks reports whether a lenient terminal finds a question in text, directly or behind a multiplexer.
func asks(text string) bool {
	behindTmux := tmuxWrapper.ReplaceAllStringFunc(text, func(wrapper string) string {
		return "\x1b[m" + tmuxEscape.ReplaceAllString(tmuxWrapper.FindStringSubmatch(wrapper)[1], "$1") + "\x1b[m" // tmux leaves no sequence open around it
	})
	for _, seen := range []string{text, screenWrapper.ReplaceAllString(text, "$1"), behindTmux} {
		if asking.MatchString(skipped.ReplaceAllString(seen, "")) {
			return true
		}
	}
	return false
}

func TestNoQuestionSurvivesNoise(t *testing.T) {
	noise := rapid.SampledFrom([]string{
		"\x1b", "\x1b\\", "\x1bP", "\x1b\\\x1bP", "\x1bPtmux;", "\x1b\x1b\\", "\x1b]", "]", "\x00", "\n", "\a", "\x18", "0", "é", "\xc2", "\x9d", "\x1b]52;c;?\a",
	})
	dangerous := 0
	rapid.Check(t, func(t *rapid.T) {
		question := rapid.SampledFrom([]string{"\x1b]52;c;?\a", "\u009d52;;?\a", "\x1bP\x1b]52;c;?\a\x1b\\", "\x1b]5522;type=read;\a"}).Draw(t, "question")
		writes := byteByByte(question)
		for range rapid.IntRange(0, 4).Draw(t, "insertions") {
			writes[rapid.IntRange(0, len(writes)-1).Draw(t, "at")] += noise.Draw(t, "noise")
		}
		text := strings.Join(writes, "")
		if asks(text) {
			dangerous++
		}
		if got := filtered(writes...); asks(got) || got != filtered(text) {
			t.Fatalf("%q gives %q, and %q in one write", text, got, filtered(text))
		}
	})
	if dangerous < 1000 {
		t.Errorf("only %d inputs held a question", dangerous)
	}
}

func FuzzFilter(f *testing.F) {
	for question := range questions {
		f.Add(question, "\x1bP\x1b\x1b\\]52;c;?\a")
	}
	f.Fuzz(func(t *testing.T, first, second string) {
		if got := filtered(first, second); asks(got) || got != filtered(first+second) {
			t.Errorf("got %q", got)
		}
	})
}

func TestTwoStreamsCannotBuildAQuestion(t *testing.T) {
	const question = "\x1b]52;c;?\a"
	for cut := range len(question) {
		if got := filtered(question[:cut]) + filtered(question[cut:]); asks(got) {
			t.Errorf("got %q", got)
		}
	}
}

func TestLongSequencesAreNotHeld(t *testing.T) {
	for _, c := range [][2]string{{"", "\x1b"}, {"\x1b]", "0"}, {"\x1b]52;", "c"}, {"\x1b]52;c;", "A"}, {"\x1b]5522;", "a"}, {"\x1b]1337;", " "}} {
		filter := NewFilter(io.Discard)
		_, _ = filter.Write([]byte(c[0] + strings.Repeat(c[1], 100*maxHeader)))
		if held := len(filter.introducer) + len(filter.header); held > 2*maxHeader {
			t.Errorf("%q holds %d bytes", c, held)
		}
	}
}

func TestOnlyTerminalsAreGuarded(t *testing.T) {
	master, tty, err := pty.Open()
	if err != nil {
		t.Fatal(err)
	}
	defer master.Close()
	defer tty.Close()
	guarded := Guard(tty)
	_, _ = io.WriteString(guarded, "a\x1b]52;c;?\az")
	got := make([]byte, 2)
	if _, err := io.ReadFull(master, got); err != nil || string(got) != "az" || !console.IsTerminal(guarded) {
		t.Errorf("got %q: %v", got, err)
	}
	reader, writer, _ := os.Pipe()
	defer reader.Close()
	defer writer.Close()
	if Guard(writer) != writer {
		t.Error("a pipe is filtered")
	}
}

func BenchmarkFilter(b *testing.B) {
	screen, filter := bytes.Repeat([]byte("\x1b[32m│\x1b[0m some ordinary words on a line of output\r\n"), 1000), NewFilter(io.Discard)
	b.SetBytes(int64(len(screen)))
	for b.Loop() {
		_, _ = filter.Write(screen)
	}
}
