//go:build !linux

package slurm

import "os/exec"

func endWithParent(*exec.Cmd) {}
