package console

import (
	"flag"
	"os"
	"os/exec"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"

	"pgregory.net/rapid"
)

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1")
	os.Exit(m.Run())
}

func TestQuotingRoundTrips(t *testing.T) {
	word := rapid.OneOf(rapid.String(), rapid.StringMatching(`[ '"$\\\n*~#!{},=a\x1b-]{0,8}`), rapid.Just("\xff"))
	rapid.Check(t, func(rt *rapid.T) {
		words := rapid.SliceOfN(word.Filter(func(s string) bool { return !strings.ContainsRune(s, 0) }), 1, 8).Draw(rt, "words")
		for program, line := range map[string]string{"bash": Text(Quote(words...)), "sh": QuoteSh(words...)} {
			shell := exec.CommandContext(t.Context(), program, "-c", `printf '%s\0' `+line)
			shell.Env = []string{"LC_ALL=C.UTF-8"}
			if output, err := shell.Output(); err != nil || string(output) != strings.Join(words, "\x00")+"\x00" {
				rt.Fatalf("in %s, %s gives %q: %v", program, line, output, err)
			}
		}
	})
}

func FuzzLine(f *testing.F) {
	f.Add("a\x1b[2J\n\u009b\x9b\u202eb")
	f.Fuzz(func(t *testing.T, name string) {
		if line := Line(name); !utf8.ValidString(line) || strings.ContainsFunc(line, unicode.IsControl) || strings.ContainsRune(line, '\u202e') {
			t.Errorf("%q stays as %q", name, line)
		}
	})
}
