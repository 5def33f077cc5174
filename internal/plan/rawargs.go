package plan

import (
	"fmt"
	"slices"
	"strings"
)

// undoing lists the raw engine options that undo a promise.
var undoing = []struct {
	consequence string
	flags       []string
}{
	{"shows the agent host paths that are not checked or protected", []string{
		"-v", "--volume", "--volumes-from", "--mount", "-B", "--bind", "--device", "-H", "--home", "-o", "--overlay", "--fusemount", "--use-api-socket",
	}},
	{"can give the agent more rights than you have chosen", []string{
		"--privileged", "--cap-add", "--add-caps", "--keep-privs", "--allow-setuid", "--security-opt", "--security", "-u", "--user", "--userns", "-f", "--fakeroot", "-w", "--writable",
	}},
	{"takes the agent's traffic past the network policy", []string{"--net", "--network", "--network-args", "--netns-path"}},
	{"shares the host's processes, so the agent can outlive the run", []string{"--pid", "--no-pid", "--ipc"}},
	{"puts values where other users or the engine's records can show them", []string{"-e", "--env", "--env-file"}},
}

// RawArgWarnings explains each raw engine option that undoes a promise.
func RawArgWarnings(args []string) (warnings []string) {
	for _, arg := range args {
		flag, _, _ := strings.Cut(arg, "=")
		if len(flag) > 2 && flag[0] == '-' && flag[1] != '-' {
			flag = flag[:2]
		}
		for _, entry := range undoing {
			if warning := fmt.Sprintf("warning: the engine option %s %s", flag, entry.consequence); slices.Contains(entry.flags, flag) && !slices.Contains(warnings, warning) {
				warnings = append(warnings, warning)
			}
		}
	}
	return warnings
}
