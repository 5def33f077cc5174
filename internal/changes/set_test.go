package changes

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

func check(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

func noise(size int) string {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{byte(size), byte(size >> 8), byte(size >> 16)}).Read(data)
	return string(data)
}

func commit(t *testing.T, dir string, files map[string]string) {
	t.Helper()
	w, err := NewSetWriter(dir)
	check(t, err)
	var changes []Change
	for path, content := range files {
		v, err := w.Store(0o644, strings.NewReader(content))
		check(t, err)
		changes = append(changes, Change{Path: path, After: v})
	}
	check(t, w.Commit(changes, []LeftOut{{"fifo", "why"}}))
	check(t, w.Close())
}

func expectContents(t *testing.T, set *Set, files map[string]string) {
	t.Helper()
	if len(set.Changes) != len(files) || len(set.LeftOut) != 1 {
		t.Fatalf("got %d changes and %v", len(set.Changes), set.LeftOut)
	}
	for _, c := range set.Changes {
		r, err := set.Open(c.After)
		check(t, err)
		got, err := io.ReadAll(r)
		check(t, err)
		if string(got) != files[c.Path] || c.After.Size != int64(len(got)) {
			t.Errorf("%q has the wrong content", c.Path)
		}
	}
}

func mustOpen(t *testing.T, dir string) *Set {
	t.Helper()
	set, err := OpenSet(dir)
	check(t, err)
	t.Cleanup(func() { _ = set.Close() })
	return set
}

func diskUse(t *testing.T, dir string) (files int, size int64) {
	t.Helper()
	entries, err := os.ReadDir(dir)
	check(t, err)
	for _, entry := range entries {
		info, err := entry.Info()
		check(t, err)
		size += info.Sys().(*syscall.Stat_t).Blocks * 512
	}
	return len(entries), size
}

func TestSetHoldsEachContentOnceAndKeepsHoles(t *testing.T) {
	dir := t.TempDir()
	if _, err := OpenSet(dir); !errors.Is(err, fs.ErrNotExist) {
		t.Fatal(err)
	}
	holes := strings.Repeat("\x00", 8<<20)
	files := map[string]string{"a": noise(1 << 20), "b/a": noise(1 << 20), "caf\xe9": "x", "empty": "", "sparse": holes + "x" + holes}
	commit(t, dir, files)
	commit(t, dir, files)
	expectContents(t, mustOpen(t, dir), files)
	if count, size := diskUse(t, dir); count != 3 || size > 1200<<10 {
		t.Errorf("%d files take %d bytes", count, size)
	}
}

func TestGrowingFileKeepsThePackBoundedAndReadersWhole(t *testing.T) {
	dir := t.TempDir()
	first := map[string]string{"log": noise(1000), "other": "stays"}
	commit(t, dir, first)
	reader := mustOpen(t, dir)
	for i := range 20 {
		files := map[string]string{"log": noise(1<<20 + i), "other": "stays"}
		commit(t, dir, files)
		expectContents(t, mustOpen(t, dir), files)
		if _, size := diskUse(t, dir); size > 3<<20 {
			t.Fatalf("checkpoint %d takes %d bytes", i, size)
		}
	}
	expectContents(t, reader, first)
}

func TestKilledWriterLeavesTheOldSet(t *testing.T) {
	dir := t.TempDir()
	files := map[string]string{"a": "old"}
	commit(t, dir, files)
	w, err := NewSetWriter(dir)
	check(t, err)
	if _, err := NewSetWriter(dir); err == nil {
		t.Error("two writers at once")
	}
	_, err = w.Store(0o644, strings.NewReader(noise(1<<20)))
	check(t, errors.Join(err, w.Reserve(1<<16), w.lock.Close(), w.pack.file.Close()))
	expectContents(t, mustOpen(t, dir), files)
	// Zeros are not written, so they would show what the killed writer left.
	files["b"] = strings.Repeat("\x00", 1<<16) + "x"
	commit(t, dir, files)
	expectContents(t, mustOpen(t, dir), files)
}

func TestDamageIsAnError(t *testing.T) {
	flip := func(data []byte) []byte { data[len(data)/2] ^= 1; return data }
	cut := func(data []byte) []byte { return data[:len(data)/2] }
	for _, pattern := range []string{manifestName, packPrefix + "*"} {
		for _, damage := range []func([]byte) []byte{flip, cut, func([]byte) []byte { return nil }} {
			dir := t.TempDir()
			commit(t, dir, map[string]string{"a": noise(100)})
			names, _ := filepath.Glob(filepath.Join(dir, pattern))
			data, err := os.ReadFile(names[0])
			check(t, errors.Join(err, os.WriteFile(names[0], damage(data), 0o600)))
			set, err := OpenSet(dir)
			if err == nil {
				r, _ := set.Open(set.Changes[0].After)
				_, err = io.ReadFull(r, make([]byte, 100))
				check(t, set.Close())
			}
			if !errors.Is(err, ErrDamaged) || errors.Is(err, fs.ErrNotExist) {
				t.Errorf("%s: %v", pattern, err)
			}
		}
	}
}

func TestUnknownFormatIsNotOverwritten(t *testing.T) {
	dir := t.TempDir()
	check(t, os.WriteFile(filepath.Join(dir, manifestName), []byte(manifestFormat+"0\nanything"), 0o600))
	if _, err := NewSetWriter(dir); err == nil || !strings.Contains(err.Error(), "format") {
		t.Error(err)
	}
}

func TestCommitChecksPathsAndContents(t *testing.T) {
	dir := t.TempDir()
	w, err := NewSetWriter(dir)
	check(t, err)
	defer w.Close()
	unknown := &Version{Mode: 0o644, Size: 1}
	for _, c := range []Change{{Path: "../a"}, {Path: "/a"}, {Path: "a//b"}, {Path: "."}, {}, {Path: "a", After: unknown}} {
		if w.Commit([]Change{c}, nil) == nil {
			t.Errorf("%+v was accepted", c)
		}
	}
	check(t, w.Commit([]Change{{Path: "a", Before: unknown}, {Path: "b", Before: &Version{}}}, nil))
	set := mustOpen(t, dir)
	for _, c := range set.Changes {
		if _, err := set.Open(c.Before); !errors.Is(err, ErrUnavailable) {
			t.Error(err)
		}
	}
}

func TestCopySparse(t *testing.T) {
	dir := t.TempDir()
	file, err := os.Create(filepath.Join(dir, "f"))
	check(t, err)
	part := append([]byte(noise(5000)), make([]byte, 4<<20)...)
	for range 2 {
		if n, err := CopySparse(file, bytes.NewReader(part)); err != nil || n != int64(len(part)) {
			t.Fatal(n, err)
		}
	}
	check(t, file.Close())
	got, err := os.ReadFile(file.Name())
	check(t, err)
	if _, size := diskUse(t, dir); size > 64<<10 || !bytes.Equal(got, bytes.Repeat(part, 2)) {
		t.Errorf("wrong content, or %d bytes on disk", size)
	}
}
