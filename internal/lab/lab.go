// Package lab is the harness of the behaviour suite: scratch users, real engines, and a loopback registry.
// scripts/test.sh provides what it looks for; whatever is missing is skipped, or fails if CI is true.
package lab

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/agent-container/agent-container/internal/paths"
)

// What Main sets up for every test.
var (
	// Binary is the program under test.
	Binary string
	// Root holds every world.
	Root string
	// Cache is the cache that worlds share.
	Cache string
)

// Main runs the tests of a package, and removes what they leave.
func Main(m *testing.M) int {
	var err error
	// Not in /tmp, which is often small. Short, since sockets live below it.
	if Root, err = os.MkdirTemp("/var/tmp", "ac-"); err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	defer func() { _ = paths.RemoveTree(Root) }()
	Cache, Binary = filepath.Join(Root, "cache"), os.Getenv("LAB_BINARY")
	if Binary == "" {
		Binary = filepath.Join(Root, "agent-container")
		build := exec.CommandContext(context.Background(), "go", "build", "-o", Binary, "../../cmd/agent-container")
		build.Env, build.Stderr = append(os.Environ(), "CGO_ENABLED=0"), os.Stderr
		if build.Run() != nil {
			return 1
		}
	}
	defer removeNewImages(dockerImages())
	return m.Run()
}

// Need skips the test if something is missing, or fails it in CI.
func Need(tb testing.TB, present bool, what string) {
	tb.Helper()
	if !present && os.Getenv("CI") == "true" {
		tb.Fatalf("%s is missing; `make test`, as root, provides it", what)
	} else if !present {
		tb.Skipf("%s is missing", what)
	}
}

// Have reports whether a program is on PATH.
func Have(program string) bool {
	_, err := exec.LookPath(program)
	return err == nil
}

// HaveFUSE reports whether this user may mount with FUSE.
func HaveFUSE() bool {
	fuse, err := os.OpenFile("/dev/fuse", os.O_RDWR, 0)
	return err == nil && fuse.Close() == nil
}

// File is a path under the lab's directory, which the test needs.
func File(tb testing.TB, name string) string {
	tb.Helper()
	path := filepath.Join(os.Getenv("LAB"), name)
	Need(tb, os.Getenv("LAB") != "" && paths.Exists(path), "the lab's "+name)
	return path
}

// Engines are the names of the engines.
var Engines = []string{"apptainer", "docker"}

var engineWorks sync.Map

// EngineWorks asks the product whether the engine works here.
func EngineWorks(tb testing.TB, engine string) bool {
	probe, _ := engineWorks.LoadOrStore(engine, sync.OnceValue(func() string {
		return newWorld(tb, engine).Run("exec", "--dry-run").Stdout
	}))
	return strings.Contains(probe.(func() string)(), " works)")
}

// OnEngines runs test on each engine, in parallel, in a world of its own.
func OnEngines(t *testing.T, test func(t *testing.T, w *World)) {
	t.Parallel()
	for _, engine := range Engines {
		t.Run(engine, func(t *testing.T) {
			t.Parallel()
			test(t, New(t, engine))
		})
	}
}

// Docker runs the docker command.
func Docker(args ...string) string {
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Minute)
	defer cancel()
	output, _ := exec.CommandContext(ctx, "docker", args...).Output()
	return string(output)
}

func dockerImages() []string {
	return strings.Fields(Docker("images", "--format", "{{.Repository}}:{{.Tag}}"))
}

// removeNewImages leaves a developer's own Docker as it was.
func removeNewImages(before []string) {
	for _, image := range dockerImages() {
		if !slices.Contains(before, image) && (strings.HasPrefix(image, "127.0.0.1:") || strings.HasPrefix(image, "agent-container/")) {
			Docker("rmi", image)
		}
	}
}

// Eventually waits for something that happens in the background.
func Eventually(tb testing.TB, what string, done func() bool) {
	tb.Helper()
	if !wait(done) {
		tb.Fatalf("gave up waiting until %s", what)
	}
}

func wait(done func() bool) bool {
	for deadline := time.Now().Add(2 * time.Minute); time.Now().Before(deadline); time.Sleep(30 * time.Millisecond) {
		if done() {
			return true
		}
	}
	return false
}

// Processes lists the command lines that hold text, by process id.
func Processes(text string) map[int]string {
	found := map[int]string{}
	files, _ := filepath.Glob("/proc/[0-9]*/cmdline")
	for _, file := range files {
		var pid int
		raw, _ := os.ReadFile(file)
		if line := strings.ReplaceAll(string(raw), "\x00", " "); strings.Contains(line, text) {
			_, _ = fmt.Sscanf(file, "/proc/%d/", &pid)
			found[pid] = line
		}
	}
	return found
}
