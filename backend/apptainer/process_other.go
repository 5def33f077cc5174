//go:build !linux

package apptainer

import (
	"os"
	"os/exec"
)

func widenPipe(*os.File) {}

func becomeRoot(*exec.Cmd) {}

func askForSender(int) {}

func awaitSender(*os.File) int { return 0 }
