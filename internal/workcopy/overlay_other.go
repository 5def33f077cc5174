//go:build !linux

package workcopy

func overlaySupport(string, string) (mounts []string, possible bool) { return nil, false }
