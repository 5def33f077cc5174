//go:build !linux

package idle

import "errors"

func watch(chan struct{}, []string) (bool, error) { return false, errors.ErrUnsupported }

func unwatch(chan struct{}) {}

func areLocal([]string) bool { return false }
