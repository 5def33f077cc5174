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
	version version
}

// Assume describes a current Apptainer, for a host where none works.
func Assume(options backend.Options) backend.Describer {
	return &Backend{options: options, program: "apptainer"}
}

// Open finds the engine and really starts a container, since an installed engine often cannot.
func Open(ctx context.Context, options backend.Options) (backend.Backend, error) {
	if runtime.GOOS != "linux" {
		return nil, errors.New("it runs only on Linux; use Docker")
	}
	program, err := options.Programs.Find("apptainer")
	if err != nil {
		program, err = options.Programs.Find("singularity")
	}
	if err != nil {
		return nil, errors.New("not on PATH; try `module load apptainer`, or install it: conda-forge has one that needs no root")
	}
	b := &Backend{options: options, program: program}
	line, err := options.Recall(program, "version", func() (string, error) { return b.try(ctx) })
	if err != nil {
		return nil, err
	}
	b.version = parseVersion(line)
	return b, nil
}

func (b *Backend) String() string { return b.version.line }

// try returns the engine's answer to --version, if it can start a container.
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
	line, err := b.output(ctx, env, "--version")
	if err != nil {
		return "", fmt.Errorf("%s does not run: %w", b.program, err)
	}
	b.version = parseVersion(line)
	if err := b.version.check(); err != nil {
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
		return "", fmt.Errorf("%s cannot start a container: %w; `agent-container doctor` checks the usual causes", line, err)
	}
	return line, nil
}

// version is the engine's answer to --version.
type version struct {
	line                       string
	isApptainer, isSingularity bool
	release                    int // 104 is 1.4
}

func parseVersion(line string) version {
	var product string
	var major, minor int
	_, _ = fmt.Sscanf(strings.ToLower(line), "%s version %d.%d", &product, &major, &minor)
	return version{line: line, isApptainer: product == "apptainer", isSingularity: strings.HasPrefix(product, "singularity"), release: major*100 + minor}
}

// check requires --no-eval, without which the engine runs $(...) in values.
func (v version) check() error {
	if v.isApptainer && v.release >= 101 || v.isSingularity && v.release >= 310 {
		return nil
	}
	return fmt.Errorf("%q is too old; load Apptainer 1.1 or SingularityCE 3.10, or later", v.line)
}

// knowsZstd is false of the engines that take such an image for a corrupt one.
func (b *Backend) knowsZstd() bool { return b.version.isApptainer && b.version.release >= 104 }

// lacksFUSE reports whether an unprivileged Apptainer could not mount a SIF here.
func (b *Backend) lacksFUSE() bool {
	const readWrite = 6
	return syscall.Access("/dev/fuse", readWrite) != nil && b.version.isApptainer &&
		!paths.Exists(filepath.Join(filepath.Dir(paths.Real(b.program)), "../libexec/apptainer/bin/starter-suid"))
}

// command runs the engine with a scrubbed environment: nearly each of its flags
// has a variable, and APPTAINER_BIND would add mounts to ours.
func (b *Backend) command(ctx context.Context, env []string, args ...string) *exec.Cmd {
	cmd := b.options.Programs.Command(ctx, b.program, args...)
	cmd.Env = []string{}
	for _, name := range []string{"PATH", "HOME", "USER", "TMPDIR", "LD_LIBRARY_PATH", "XDG_RUNTIME_DIR", "DBUS_SESSION_BUS_ADDRESS"} {
		if value := b.options.Programs.Getenv(name); value != "" {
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
		if path, err := b.options.Programs.Find(filepath.Join(dir, name)); err == nil {
			return path, nil
		}
	}
	return "", fmt.Errorf("%s is not installed; install squashfs-tools", name)
}
