package plan

import (
	"testing"
)

func TestOnlyWhatTheAgentCanChangeIsScanned(t *testing.T) {
	w := newWorld(t)
	if err := w.reset("repository", []string{"ro dir", "hide", "mount", "data dir"}); err != nil {
		t.Fatal(err)
	}
	w.flags.RWDirs = append(w.flags.RWDirs, "data/inner")
	p, err := w.plan(true)
	if err != nil {
		t.Fatal(err)
	}
	if len(p.Scanned) != 2 || p.Scanned[0].Path != w.expand("$P") || p.Scanned[1].Path != w.expand("$P/data/inner") {
		t.Fatalf("scanned: %v", p.Scanned)
	}
	for path, want := range map[string]bool{".git": true, "data": true, "secret": true, "hooks/h": true, "state/homes": true, "f": false, "sub/f": false} {
		if p.Scanned[0].Skip.Covers(path) != want {
			t.Errorf("%s skipped: %t", path, !want)
		}
	}
}
