package cache

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/agent-container/agent-container/internal/console"
)

func TestLockOfAnotherNodeIsWaitedFor(t *testing.T) {
	dir := t.TempDir()
	// No process here has this id, but that says nothing about another node.
	const owner = "process 2000000000 on another-node"
	if err := os.Symlink(owner, lockPath(dir, 1)); err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithCancel(t.Context())
	var waitedFor string
	if _, err := Lock(ctx, dir, func(who string) { waitedFor = who; cancel() }); err == nil || waitedFor != owner {
		t.Errorf("waited for %q: %v", waitedFor, err)
	}
}

func TestFailedRefreshKeepsVersionAndNamesFlag(t *testing.T) {
	c := Cache{Dir: t.TempDir(), Console: console.Console{Err: io.Discard}}
	first, err := c.Ensure(t.Context(), "agents/a", false, func(out, _ string) (string, error) {
		return "1", os.WriteFile(filepath.Join(out, "file"), nil, 0o600)
	})
	if err != nil {
		t.Fatal(err)
	}
	_, err = c.Ensure(t.Context(), "agents/a", true, func(string, string) (string, error) { return "", syscall.EDQUOT })
	if now, whole := c.Lookup("agents/a"); !errors.Is(err, syscall.EDQUOT) || !strings.Contains(err.Error(), "--cache-dir") || !whole || now != first {
		t.Errorf("the entry is %s (whole: %v) after %v", now, whole, err)
	}
}
