package changes

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

func makeTree(tb testing.TB, files ...string) (string, *Tree) {
	tb.Helper()
	root := tb.TempDir()
	for _, file := range files {
		path := filepath.Join(root, file)
		check(tb, errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte("old"), 0o644)))
	}
	tree, err := OpenTree(root)
	check(tb, err)
	tb.Cleanup(func() { _ = tree.Close() })
	return root, tree
}

func pathsOf(record *Record) (paths []string) {
	for path := range record.All() {
		paths = append(paths, path)
	}
	return paths
}

func differences(before, after *Record) (paths []string) {
	for d := range Compare(before, after) {
		paths = append(paths, d.Path)
	}
	return paths
}

func TestWalkAgreesWithLstat(t *testing.T) {
	root, tree := makeTree(t, "#a/b/c", "d", "skipped/e")
	old := time.Unix(-1e6, 0)
	check(t, errors.Join(os.Symlink("#a", root+"/link"), unix.Mkfifo(root+"/pipe", 0o600), os.Chtimes(root+"/d", old, old)))
	record := tree.Walk(t.Context(), WalkOptions{Skip: func(path string) bool { return path == "skipped" }})
	if got := pathsOf(record); !slices.Equal(got, []string{"#a", "d", "link", "pipe", "#a/b", "#a/b/c"}) || len(record.Uncovered) > 0 {
		t.Fatal(got, record.Uncovered)
	}
	for path, entry := range record.All() {
		info, err := os.Lstat(filepath.Join(root, path))
		check(t, err)
		if entry.Size != info.Size() || entry.Mtime != info.ModTime().UnixNano() || entry.IsFile() == (info.IsDir() || path == "pipe") ||
			info.Mode()&(fs.ModeNamedPipe|fs.ModeSymlink) == 0 && entry.Mode != info.Mode() {
			t.Errorf("%s: %+v", path, entry)
		}
	}
	cursor := tree.Cursor()
	defer cursor.Close()
	for _, path := range []string{"pipe", "link/b/c", "../a", "#a"} {
		if _, err := cursor.Open(path); err == nil {
			t.Errorf("%s was opened", path)
		}
	}
}

func TestCompare(t *testing.T) {
	root, tree := makeTree(t, "edited", "gone/a", "mode", "retyped", "same/a")
	time.Sleep(60 * time.Millisecond)
	before := tree.Walk(t.Context(), WalkOptions{})
	info, err := os.Stat(root + "/edited")
	check(t, err)
	check(t, errors.Join(os.WriteFile(root+"/edited", []byte("new"), 0), os.Chtimes(root+"/edited", info.ModTime(), info.ModTime()),
		os.RemoveAll(root+"/gone"), os.Chmod(root+"/mode", 0o600), os.Remove(root+"/retyped"), os.MkdirAll(root+"/retyped/a", 0o755)))
	after := tree.Walk(t.Context(), WalkOptions{})
	if got := differences(before, after); !slices.Equal(got, []string{"edited", "gone", "mode", "retyped", "gone/a", "retyped/a"}) {
		t.Error(got)
	}
}

func TestRacyFileIsUnsure(t *testing.T) {
	_, tree := makeTree(t, "a")
	record := tree.Walk(t.Context(), WalkOptions{})
	entry, _ := record.Finder()("a")
	record.Started = time.Unix(0, entry.Ctime).Add(time.Millisecond)
	if got := slices.Collect(Compare(record, record)); len(got) != 1 || !got[0].Unsure() {
		t.Error(got)
	}
	record.Started = record.Started.Add(time.Minute)
	if got := differences(record, record); got != nil {
		t.Error(got)
	}
}

func TestWalkReturnsWhenTimeRunsOutAndNamesTheRest(t *testing.T) {
	_, tree := makeTree(t, "a", "slow/deep/b")
	whole := tree.Walk(t.Context(), WalkOptions{})
	whole.Started = whole.Started.Add(time.Minute)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	part := tree.Walk(ctx, WalkOptions{Skip: func(path string) bool {
		if path == "slow/deep" { // hangs, as on a dead server
			cancel()
			<-t.Context().Done()
		}
		return false
	}})
	if !slices.Equal(pathsOf(part), []string{"a", "slow"}) || len(part.Uncovered) != 1 || part.Uncovered[0].Path != "slow" {
		t.Error(pathsOf(part), part.Uncovered)
	}
	if got := differences(whole, part); got != nil {
		t.Error("what was not covered counts as changed:", got)
	}
}

func TestWalkStaysInsideWhileLinksAreSwappedIn(t *testing.T) {
	outside, _ := makeTree(t, "secret", "b/secret")
	root, tree := makeTree(t, "a/b/c")
	var stop atomic.Bool
	var agent sync.WaitGroup
	agent.Go(func() {
		for !stop.Load() {
			_ = errors.Join(os.Rename(root+"/a", root+"/moved"), os.Symlink(outside, root+"/a"), os.Remove(root+"/a"), os.Rename(root+"/moved", root+"/a"))
		}
	})
	defer agent.Wait()
	defer stop.Store(true)
	cursor := tree.Cursor()
	defer cursor.Close()
	for range 2000 {
		if got := strings.Join(pathsOf(tree.Walk(t.Context(), WalkOptions{})), " "); strings.Contains(got, "secret") {
			t.Fatal(got)
		}
		cursor.Close()
		if file, err := cursor.Open("a/b/secret"); err == nil {
			content, _ := io.ReadAll(file)
			t.Fatalf("read %q from outside", content)
		}
	}
}

func BenchmarkWalk(b *testing.B) {
	const files = 200_000
	var names []string
	for i := range files {
		names = append(names, fmt.Sprint("package-", i/400, "/module-", i/20, "/file-", i, ".js"))
	}
	_, tree := makeTree(b, names...)
	size := 0
	for b.Loop() {
		size = 0
		for dir, listing := range tree.Walk(b.Context(), WalkOptions{}).Dirs {
			size += len(dir) + len(listing)
		}
	}
	b.ReportMetric(float64(size)/files, "bytes/file")
}
