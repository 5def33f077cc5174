//go:build !linux

package apptainer

import (
	"os"
	"os/exec"
)

func widenPipe(*os.File) {}

func becomeRoot(*exec.Cmd) {}
