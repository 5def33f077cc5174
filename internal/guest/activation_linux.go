package guest

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/agent-container/agent-container/internal/console"
	"github.com/agent-container/agent-container/internal/entrypoint"
	"github.com/agent-container/agent-container/internal/wire"
)

const activationLimit = 30 * time.Second

// activate adopts the variables that the image's ENTRYPOINT would give a command. It runs that with a command that only
// saves them, away from the project and the streams, so it cannot take the place of the real one.
func activate() (warning string) {
	const saved, log = "/dev/shm/agent-container.environment", "/dev/shm/agent-container.activation"
	words, isKnown := os.LookupEnv(wire.Entrypoint)
	if !isKnown {
		script, _ := os.ReadFile("/.singularity.d/runscript")
		words = entrypoint.InRunscript(string(script))
	}
	_ = os.Unsetenv(wire.Entrypoint)
	argv := entrypoint.Activation(words, []string{"/bin/cp", "/proc/self/environ", saved}, readScript)
	if argv == nil {
		return ""
	}
	defer os.Remove(saved)
	defer os.Remove(log)
	err := runLogged(argv, log)
	variables, missing := os.ReadFile(saved)
	if missing != nil {
		var said console.Tail
		output, _ := os.ReadFile(log)
		_, _ = said.Write(output)
		if err == nil {
			err = errors.New("it ran no command")
		}
		return strings.TrimSpace(fmt.Sprintf("the image's ENTRYPOINT activated nothing (%v); if its tools are missing, set their PATH with ENV in the image\n%s", err, said.String()))
	}
	os.Clearenv()
	for variable := range strings.SplitSeq(string(variables), "\x00") {
		if name, value, _ := strings.Cut(variable, "="); !slices.Contains([]string{"_", "SHLVL", "OLDPWD", "PS1"}, name) {
			_ = os.Setenv(name, value)
		}
	}
	return ""
}

// runLogged uses a file, since a service that the program starts would hold a pipe open.
func runLogged(argv []string, log string) error {
	output, err := os.Create(log)
	if err != nil {
		return err
	}
	defer output.Close()
	ctx, cancel := context.WithTimeout(context.Background(), activationLimit)
	defer cancel()
	cmd := exec.CommandContext(ctx, argv[0], argv[1:]...)
	cmd.Dir, cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = "/", output, output, &syscall.SysProcAttr{Setsid: true}
	cmd.Cancel = func() error { return unix.Kill(-cmd.Process.Pid, unix.SIGKILL) }
	if confined(func() { err = cmd.Start() }); err == nil {
		err = cmd.Wait()
	}
	if ctx.Err() != nil {
		return fmt.Errorf("it did not end in %v", activationLimit)
	}
	return err
}

// readScript finds a script as a shell would, and returns its start.
func readScript(name string) string {
	if path, err := exec.LookPath(name); err == nil {
		name = path
	}
	file, err := os.OpenFile(name, os.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return ""
	}
	defer file.Close()
	start := make([]byte, 128<<10)
	n, _ := file.Read(start)
	return string(start[:n])
}
