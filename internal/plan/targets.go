package plan

import (
	"slices"

	"github.com/agent-container/agent-container/internal/paths"
)

// reservedTargets belong to the launcher, the kernel or an engine. Engines follow links in a target, so
// each link to one of them is listed too.
var reservedTargets = []string{
	insideRoot, "/proc", "/sys",
	// Links into /proc, which leads on to every other path.
	"/dev/fd", "/dev/stdin", "/dev/stdout", "/dev/stderr", "/dev/core", "/etc/mtab",
	// Apptainer runs the scripts here before the guest.
	"/.singularity.d", "/environment", "/singularity", "/.exec", "/.run", "/.shell", "/.test",
	"/.inject-apptainer-env.sh", "/.inject-singularity-env.sh",
	// Docker's and Podman's markers.
	"/.dockerenv", "/run/.containerenv", "/var/run/.containerenv",
}

// startupPaths supply code to ldconfig and sed, which Apptainer runs before the guest if it passes a GPU in.
var startupPaths = []string{
	"/bin", "/sbin", "/lib", "/lib32", "/lib64", "/usr/bin", "/usr/sbin", "/usr/lib", "/usr/lib32", "/usr/lib64",
	"/etc/ld.so.preload", "/etc/ld.so.cache",
}

// checkTarget says why a view cannot be at its target, or returns "".
// untrusted holds the directories whose files come from the project or from an agent.
func checkTarget(v view, untrusted []string) string {
	overlaps := func(path string) bool { return paths.Within(v.Target, path) || paths.Within(path, v.Target) }
	switch {
	case v.Target == "/" || v.Target == "/dev" || paths.WithinAny(v.Target, reservedTargets):
		return "cannot be mounted at " + v.Target + ", which the sandbox needs; choose another path"
	case v.Source != v.Target && slices.ContainsFunc(startupPaths, overlaps) && paths.WithinAny(v.Source, untrusted):
		return "cannot be mounted at " + v.Target + ", where the engine may run it before the sandbox is ready; choose another path, such as one in /usr/local"
	}
	return ""
}
