package backend

import (
	"slices"
	"strings"
)

// ChoosesNetwork reports whether the user's raw options say which network the container has.
func (s Spec) ChoosesNetwork() bool {
	return slices.ContainsFunc(s.RawArgs, func(arg string) bool { return strings.HasPrefix(arg, "--net") })
}
