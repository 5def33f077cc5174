package runs

import (
	"os"
	"path/filepath"
	"time"

	"github.com/agent-container/agent-container/internal/paths"
)

// What is kept of the runs that have ended, newest first.
const (
	keptRuns  = 1000
	keptBytes = 500e6
)

// IsNeeded reports whether the record is more than history: the run is live, or its checks or report are still due.
func (r *Run) IsNeeded() bool { return paths.Exists(r.markerPath()) }

// Outdated picks from runs, newest first, those that are past the count or the size that is kept. The latest always stays.
func Outdated(runs []*Run) (old []*Run) {
	var bytes int64
	for i, r := range runs {
		bytes += r.Bytes
		if (i >= keptRuns || i > 0 && bytes > keptBytes) && !r.IsNeeded() {
			old, bytes = append(old, r), bytes-r.Bytes
		}
	}
	return old
}

// Prune removes the outdated runs. That means reading every record, so after a small run it is done at most once an hour.
func (s Store) Prune(latest *Run) {
	stamp := filepath.Join(s.Dir, "pruned")
	if info, err := os.Stat(stamp); err == nil && time.Since(info.ModTime()) < time.Hour && latest.Bytes < keptBytes/100 {
		return
	}
	_ = os.WriteFile(stamp, []byte(latest.ID+"\n"), 0o600)
	all, _ := s.List()
	for _, r := range Outdated(all) {
		_ = r.Remove() // or the next time
	}
}
