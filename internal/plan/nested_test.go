package plan

import (
	"context"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/agent-container/agent-container/config"
	"github.com/agent-container/agent-container/internal/scan"
)

// remember stores what a walk would find in the project, as the end of a run does.
func (w *world) remember(p *Plan) {
	walk, err := scan.Search(context.Background(), p.Scanned)
	if err != nil {
		return
	}
	defer walk.Close()
	p.Nested.Remember(walk.Repositories())
}

func TestNewRepositoriesNeverTakeTheMountsOfOldOnes(t *testing.T) {
	w := newWorld(t)
	add := func(dir string) {
		if err := os.MkdirAll(w.expand(dir), 0o755); err != nil {
			t.Fatal(err)
		}
	}
	plan := func() *Plan {
		p, err := w.plan(true)
		if err != nil {
			t.Fatal(err)
		}
		return p
	}
	if err := w.reset("none", nil); err != nil {
		t.Fatal(err)
	}
	add("$P/z/z/z/mine/.git")
	w.remember(plan())
	for i := range 300 {
		add(fmt.Sprintf("$P/%0200d/.git", i))
	}
	add("$P/a\r/.git")
	w.remember(plan())

	p, length := plan(), 0
	for _, mount := range p.Mounts {
		length += len(mount.Target) + 1
	}
	if !byTarget(p.Mounts)[w.expand("$P/z/z/z/mine/.git")].ReadOnly || length > 128<<10 || !strings.Contains(fmt.Sprint(p.Notes), "no room") {
		t.Errorf("%d bytes of mounts, with the notes %q", length, p.Notes)
	}
	w.flags.Git = config.GitHidden
	if _, err := w.plan(true); err == nil || !strings.Contains(err.Error(), "than can be hidden") {
		t.Errorf("with git hidden: %v", err)
	}
}
