package uncovered

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/agent-container/agent-container/internal/plan"
)

func TestWhatUncovers(t *testing.T) {
	for script, want := range map[string]string{
		"echo 2 >> file; chmod 600 file; touch dir/new other; rm old.key": "",
		"echo 2 > new; mv new file":                                       "file",
		"rm file; echo 2 > file":                                          "file",
		"mv dir aside; mkdir dir":                                         "dir",
		"touch absent new.key":                                            "absent new.key",
	} {
		dir := t.TempDir() + "/"
		run := func(script string) {
			if out, err := exec.CommandContext(t.Context(), "sh", "-ec", `cd "$0"; `+script, dir).CombinedOutput(); err != nil {
				t.Fatal(err, string(out))
			}
		}
		run("mkdir dir; touch file old.key")
		watch := Begin(plan.Hidden{
			Covered: []string{dir + "file", dir + "dir", dir + "old.key"}, Absent: []string{dir + "absent"}, Globs: []plan.Glob{{Dir: dir, Name: "*.key"}},
		})
		run(script)
		if got := strings.ReplaceAll(strings.Join(watch.End(), " "), dir, ""); got != want {
			t.Errorf("%s uncovers %q, want %q", script, got, want)
		}
	}
}

func BenchmarkLookAtThousandPaths(b *testing.B) {
	var hidden plan.Hidden
	dir := b.TempDir()
	for i := range 1000 {
		hidden.Covered = append(hidden.Covered, fmt.Sprint(dir, "/", i))
		if err := os.WriteFile(hidden.Covered[i], nil, 0o600); err != nil {
			b.Fatal(err)
		}
	}
	watch := Begin(hidden)
	watch.End()
	for b.Loop() {
		watch.look()
	}
}
