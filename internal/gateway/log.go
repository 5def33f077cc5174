package gateway

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"
)

const (
	maxLogLines = 2000
	maxLogFiles = 100
)

// Log records the first verdict on each destination. A run that connects nowhere writes no file.
type Log struct {
	path string

	mu      sync.Mutex
	seen    map[string]bool
	toAllow []string
	refused Refusals
}

// Refusals are what the run was refused besides hosts, each named once.
type Refusals struct {
	// Calls are not listed for their key. Ambiguous ones are refused whatever is listed.
	Calls, Ambiguous []string
	// Denied are in deny_hosts.
	Denied []string
	// Peers connected to a port that is not theirs.
	Peers []string
}

func (l *Log) allowed(destination string) { l.record("allowed", destination, "") }

func (l *Log) blocked(destination string, refusal blockedError) {
	l.record("blocked", destination, refusal.reason)
	if refusal.allow == "" {
		l.remember(&l.refused.Denied, destination)
	} else {
		l.remember(&l.toAllow, refusal.allow)
	}
}

// RefusePeer records a connection to a port of ours that was turned away.
func (l *Log) RefusePeer(address, who string) {
	l.record("refused", address, "from "+who)
	l.remember(&l.refused.Peers, address+" from "+who)
}

// remember adds to one of the log's own lists.
func (l *Log) remember(list *[]string, item string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(*list) < maxLogLines && !slices.Contains(*list, item) {
		*list = append(*list, item)
	}
}

// Refused returns the refusals so far.
func (l *Log) Refused() Refusals {
	l.mu.Lock()
	defer l.mu.Unlock()
	return Refusals{Calls: slices.Clone(l.refused.Calls), Ambiguous: slices.Clone(l.refused.Ambiguous), Denied: slices.Clone(l.refused.Denied), Peers: slices.Clone(l.refused.Peers)}
}

// Blocked lists the values of --allow-host that would have let the blocked connections through.
func (l *Log) Blocked() []string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.toAllow)
}

func (l *Log) record(verdict, destination, reason string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	line := strings.TrimSpace(verdict + " " + destination + " " + reason)
	if l.path == "" || l.seen[line] || len(l.seen) > maxLogLines {
		return
	}
	if l.seen == nil {
		l.seen = map[string]bool{}
		makeRoom(filepath.Dir(l.path))
	}
	if l.seen[line] = true; len(l.seen) > maxLogLines {
		line = "full: later destinations are not listed"
	}
	// A full disk must not cut the agent off.
	if file, err := os.OpenFile(l.path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600); err == nil {
		fmt.Fprintln(file, time.Now().UTC().Format(time.RFC3339), line)
		_ = file.Close()
	}
}

// makeRoom removes the oldest logs, whose names start with their time.
func makeRoom(dir string) {
	_ = os.MkdirAll(dir, 0o700)
	logs, _ := os.ReadDir(dir)
	logs = slices.DeleteFunc(logs, func(entry os.DirEntry) bool { return !strings.HasSuffix(entry.Name(), ".network.log") })
	for _, old := range logs[:max(0, len(logs)-maxLogFiles+1)] {
		_ = os.Remove(filepath.Join(dir, old.Name()))
	}
}

// LogPath names the log of a run.
func LogPath(dir, run string) string {
	return filepath.Join(dir, time.Now().UTC().Format("20060102T150405Z")+"-"+run+".network.log")
}
