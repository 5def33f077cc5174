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

// IsOpen reports whether the run is live, or its checks or report are still due.
func (r *Run) IsOpen() bool { return paths.Exists(r.markerPath()) }

// IsNeeded reports whether the record is more than history. A task's work goes only with its batch, since a retry builds on it.
func (r *Run) IsNeeded() bool {
	return r.HasUnapplied() || r.Batch != "" && r.Work != nil && r.Work.Files+r.Work.Ignored > 0 || r.IsOpen() ||
		(r.Work == nil || r.Batch != "") && paths.Exists(r.GitDir())
}

// Outdated picks from runs, newest first, those that are past the count or the size that is kept. The latest always stays, and those that are needed do not count.
func Outdated(runs []*Run) (old []*Run) {
	var count int
	var bytes int64
	for _, r := range runs {
		if r.IsNeeded() {
			continue
		}
		if count >= keptRuns || count > 0 && bytes+r.Bytes > keptBytes {
			old = append(old, r)
		} else {
			count, bytes = count+1, bytes+r.Bytes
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
