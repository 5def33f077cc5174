package scan

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/agent-container/agent-container/internal/changes"
	"github.com/agent-container/agent-container/internal/paths"
)

func write(t *testing.T, root string, names ...string) {
	t.Helper()
	for _, name := range names {
		path := filepath.Join(root, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, []byte(name), 0o644); err != nil {
			t.Fatal(err)
		}
	}
}

func TestAnotherProcessFinishesTheScan(t *testing.T) {
	root := paths.Real(t.TempDir())
	write(t, root, "src/old", "closed/old")
	s, err := Begin(t.Context(), []Root{{Path: root, Skip: changes.PathSet{"closed": true}}})
	if err != nil {
		t.Fatal(err)
	}
	defer s.Close()
	saved, err := s.Save(filepath.Join(t.TempDir(), "scan"))
	if err != nil {
		t.Fatal(err)
	}
	write(t, root, "src/new", "closed/new")
	loaded := Load(saved)
	defer loaded.Close()
	for _, s := range []*Scan{s, loaded} {
		s.Finish(t.Context())
		var changed []string
		for difference := range changes.Compare(s.Dirs[0].Before, s.Dirs[0].After) {
			if !difference.Unsure() {
				changed = append(changed, difference.Path)
			}
		}
		if !slices.Equal(changed, []string{"src/new"}) {
			t.Errorf("changed: %q", changed)
		}
	}
}
