package plan

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/agent-container/agent-container/internal/paths"
)

// madeUp has the outline of a certificate.
func madeUp(letter string) certificate { return certificate("\x30\x64" + strings.Repeat(letter, 100)) }

func TestCertificatesAreReadAsUsersSaveThem(t *testing.T) {
	want := []certificate{madeUp("a"), madeUp("b")}
	clean, first := pemBundle(want), pemBundle(want[:1])
	for name, text := range map[string]string{
		"clean":        clean,
		"CRLF":         strings.ReplaceAll(clean, "\n", "\r\n"),
		"indented":     strings.ReplaceAll(clean, "\n", " \n\t"),
		"run together": strings.ReplaceAll(clean, "-----\n-----", "----------"),
		"with labels":  strings.ReplaceAll(clean, "-----BEGIN", "# Zürich\n\n-----BEGIN"),
		"cut short":    first[:90] + clean + first[:60],
		"with a key":   clean + strings.ReplaceAll(first, "CERTIFICATE", "PRIVATE KEY"),
	} {
		if got := parseCertificates(text); !slices.Equal(got, want) {
			t.Errorf("%s: got %q", name, got)
		}
	}
}

func TestOnlyTheHostsOwnCAsCount(t *testing.T) {
	dir := paths.Real(t.TempDir())
	write := func(name, text string) string {
		path := filepath.Join(dir, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil || os.WriteFile(path, []byte(text), 0o600) != nil {
			t.Fatal("cannot write", path)
		}
		return path
	}
	list := func(letters string) (all []certificate) {
		for letter := range strings.SplitSeq(letters, "") {
			all = append(all, madeUp(letter))
		}
		return all
	}
	// p is public, a and d are the administrator's, u was never installed, and n is only in a file that a variable names.
	system := write("system", pemBundle(list("pad")))
	write("anchors/site/a.crt", pemBundle(list("au")))
	write("anchors/d.der", string(madeUp("d")))
	anchors, hiddenBundle := []string{dir + "/anchors", dir + "/missing"}, write("hidden", pemBundle(list("n")))
	for _, c := range []struct {
		bundle   string
		anchors  []string
		own, all string
	}{
		{system, nil, "", ""},
		{system, anchors, "ad", "pad"},
		{write("copy", pemBundle(list("pad"))), nil, "", "pad"},
		{write("alone", "\uFEFF"+pemBundle(list("nn"))), anchors, "n", "padn"},
		{write("more", pemBundle(list("pan"))), anchors, "an", "padn"},
		{hiddenBundle, anchors, "", "pad"},
	} {
		got := readTrusted(c.bundle, system, c.anchors, []rule{{path: hiddenBundle, effect: hidden}}, paths.Links{})
		if !slices.Equal(got.own, list(c.own)) || !slices.Equal(parseCertificates(got.text), list(c.all)) {
			t.Errorf("%s: own %.3q, all %.3q; want %s and %s", c.bundle, got.own, parseCertificates(got.text), c.own, c.all)
		}
	}
}
