//go:build !linux

package apptainer

import (
	"errors"
	"os"
	"os/exec"

	"github.com/agent-container/agent-container/backend"
)

func widenPipe(*os.File) {}

func becomeRoot(*exec.Cmd) {}

func askForSender(int) {}

func awaitSender(*os.File) int { return 0 }

func mountFirst(*exec.Cmd, *imageMount, []backend.Overlay) {}

// MountAndExec needs Linux, as the engine does.
func MountAndExec([]string) error { return errors.ErrUnsupported }
