// Package apptainer runs sandboxes with Apptainer or SingularityCE.
package apptainer

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"time"

	"github.com/agent-container/agent-container/backend"
	"github.com/agent-container/agent-container/internal/console"
	"github.com/agent-container/agent-container/internal/host"
	"github.com/agent-container/agent-container/internal/paths"
)

// Backend is the apptainer or singularity on PATH.
type Backend struct {
	options backend.Options
	program string
	version string
}

// New returns the backend. It runs nothing.
func New(options backend.Options) backend.Backend {
	return &Backend{options: options, program: "apptainer"}
}

// Probe implements backend.Backend. It really starts a container, since an installed engine often cannot.
func (b *Backend) Probe(ctx context.Context) (string, error) {
	if runtime.GOOS != "linux" {
		return "", errors.New("it runs only on Linux; use Docker")
	}
	program, err := exec.LookPath("apptainer")
	if err != nil {
		program, err = exec.LookPath("singularity")
	}
	if err != nil {
		return "", errors.New("not on PATH; try `module load apptainer`, or install it: conda-forge has one that needs no root")
	}
	b.program = program
	b.version, err = b.options.Recall(program, "version", func() (string, error) { return b.try(ctx) })
	return b.version, err
}

func (b *Backend) try(ctx context.Context) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	scratch, err := os.MkdirTemp("", "agent-container-probe-")
	if err != nil {
		return "", fmt.Errorf("%w; point TMPDIR at a directory with space", err)
	}
	defer func() { _ = paths.RemoveTree(scratch) }()
	// A scratch HOME, since the engine creates a folder there and a dry run writes nothing.
	env := []string{"HOME=" + scratch, "APPTAINER_CONFIGDIR=" + scratch}
	if b.version, err = b.output(ctx, env, "--version"); err != nil {
		return "", fmt.Errorf("%s does not run: %w", b.program, err)
	}
	if err := checkVersion(b.version); err != nil {
		return "", err
	}
	spec := backend.Spec{Image: backend.HostImage, Scratch: scratch, Home: "/home/agent", HostNetwork: true, User: host.User{UID: os.Getuid()}}
	for _, dir := range backend.HostProgramDirs {
		if info, err := os.Lstat(dir); err == nil && info.IsDir() {
			spec.Mounts = append(spec.Mounts, backend.Mount{Source: dir, Target: dir, ReadOnly: true})
		}
	}
	if err := makeHostRoot(spec); err != nil {
		return "", err
	}
	_, err = b.output(ctx, env, append(b.arguments(spec, false), "/bin/sh", "-c", ":")...)
	// A site that allows only SIF images has still shown that the engine starts.
	if err != nil && !strings.Contains(err.Error(), "disallows users from running sandbox") {
		return "", fmt.Errorf("%s cannot start a container: %w; `agent-container doctor` checks the usual causes", b.version, err)
	}
	return b.version, nil
}

// parseVersion reads the answer to --version; release 104 is 1.4.
func parseVersion(line string) (product string, release int) {
	var major, minor int
	_, _ = fmt.Sscanf(strings.ToLower(line), "%s version %d.%d", &product, &major, &minor)
	return product, major*100 + minor
}

// checkVersion requires --no-eval, without which the engine runs $(...) in values.
func checkVersion(line string) error {
	if product, release := parseVersion(line); product == "apptainer" && release >= 101 || strings.HasPrefix(product, "singularity") && release >= 310 {
		return nil
	}
	return fmt.Errorf("%q is too old; load Apptainer 1.1 or SingularityCE 3.10, or later", line)
}

// knowsZstd is false of the engines that take such an image for a corrupt one.
func (b *Backend) knowsZstd() bool {
	product, release := parseVersion(b.version)
	return product == "apptainer" && release >= 104
}

func (b *Backend) isSingularity() bool {
	product, _ := parseVersion(b.version)
	return strings.HasPrefix(product, "singularity")
}

// lacksFUSE reports whether an unprivileged Apptainer could not mount a SIF here.
func (b *Backend) lacksFUSE() bool {
	const readWrite = 6
	product, _ := parseVersion(b.version)
	return syscall.Access("/dev/fuse", readWrite) != nil && product == "apptainer" &&
		!paths.Exists(filepath.Join(filepath.Dir(paths.Real(b.program)), "../libexec/apptainer/bin/starter-suid"))
}

// command runs the engine with a scrubbed environment: nearly each of its flags
// has a variable, and APPTAINER_BIND would add mounts to ours.
func (b *Backend) command(ctx context.Context, env []string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, b.program, args...)
	for _, name := range []string{"PATH", "HOME", "USER", "TMPDIR", "LD_LIBRARY_PATH", "XDG_RUNTIME_DIR", "DBUS_SESSION_BUS_ADDRESS"} {
		if value, set := os.LookupEnv(name); set {
			cmd.Env = append(cmd.Env, name+"="+value)
		}
	}
	cmd.Env, cmd.Dir = append(cmd.Env, env...), "/"
	// Its own session: it shares no terminal with us, and its helpers can be found.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	cmd.Cancel = func() error { return killSession(cmd.Process.Pid) }
	return cmd
}

func (b *Backend) output(ctx context.Context, env []string, args ...string) (string, error) {
	return combinedOutput(b.command(ctx, env, args...))
}

func combinedOutput(cmd *exec.Cmd) (string, error) {
	var said console.Tail
	cmd.Stdout, cmd.Stderr, cmd.WaitDelay = &said, &said, time.Second
	err := cmd.Run()
	if err != nil && said.String() != "" {
		return "", errors.New(said.String())
	}
	return said.String(), err
}

// helper finds a program that the engine's package brings or depends on.
func (b *Backend) helper(name string) (string, error) {
	bin := filepath.Dir(paths.Real(b.program))
	for _, dir := range []string{filepath.Join(bin, "../libexec/apptainer/bin"), bin, "", "/usr/sbin", "/sbin"} {
		if path, err := exec.LookPath(filepath.Join(dir, name)); err == nil {
			return path, nil
		}
	}
	return "", fmt.Errorf("%s is not installed; install squashfs-tools", name)
}
