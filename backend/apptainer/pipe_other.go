//go:build !linux

package apptainer

import "os"

func widenPipe(*os.File) {}
