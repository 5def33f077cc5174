//go:build !linux

package backend

import "context"

// FirstProcess cannot be watched from outside the engine's virtual machine.
type FirstProcess struct{}

// Watch does nothing.
func (*FirstProcess) Watch(int, func() bool) {}

// Wait leaves the question to the engine.
func (*FirstProcess) Wait(context.Context) bool { return false }
