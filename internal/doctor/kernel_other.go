//go:build !linux

package doctor

import "context"

func (d *doctor) kernel(context.Context) {}
