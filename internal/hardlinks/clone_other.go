//go:build !linux

package hardlinks

import "os"

func clone(_, _ *os.File) bool { return false }
