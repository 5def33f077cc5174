package launch

import (
	"context"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/agent-container/agent-container/internal/host"
	"github.com/agent-container/agent-container/internal/paths"
)

// LogoutNote says what would end a process that outlives its terminal, or is empty. what names that process, as in "this run".
func LogoutNote(ctx context.Context, facts host.Facts, programs host.Programs, what string) string {
	if facts.Env["SLURMD_NODENAME"] != "" {
		return "this shell is in Slurm job " + facts.Env["SLURM_JOB_ID"] + ", so " + what + " ends when the shell does; to outlive it, start from a login node with --slurm"
	}
	cgroups, _ := os.ReadFile("/proc/self/cgroup")
	return logindNote(what, string(cgroups), facts.User.Name, paths.Exists("/var/lib/systemd/linger/"+facts.User.Name), func() string {
		ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
		defer cancel()
		// The files would not show a default that the distribution has built in.
		answer, _ := programs.Command(ctx, "busctl", "get-property", "org.freedesktop.login1", "/org/freedesktop/login1", "org.freedesktop.login1.Manager",
			"KillUserProcesses", "KillOnlyUsers", "KillExcludeUsers").Output()
		return string(answer)
	})
}

func logindNote(what, cgroups, user string, lingers bool, askLogind func() string) string {
	switch {
	case regexp.MustCompile(`(?m)/session-\w+\.scope$`).MatchString(cgroups) && killsAtLogout(askLogind(), user):
		return "systemd-logind on this host ends your processes when you log out, and would end " + what + "; to outlive that, run `loginctl enable-linger` once, " +
			"and put `systemd-run --user --scope` before this command"
	case regexp.MustCompile(`/user@\d+\.service/`).MatchString(cgroups) && !lingers:
		return "systemd-logind ends " + what + " when your last session on this host ends; to outlive that, run `loginctl enable-linger`"
	}
	return ""
}

// killsAtLogout decides as logind does, from busctl's lines for the three properties, such as `b true` and `as 1 "root"`.
func killsAtLogout(properties, user string) bool {
	lines := strings.Split(properties, "\n")
	if len(lines) < 3 {
		return false
	}
	names := func(line string) bool { return slices.Contains(strings.Fields(line), strconv.Quote(user)) }
	switch kills, only, excluded := lines[0], lines[1], lines[2]; {
	case names(excluded), excluded == "as 0" && user == "root":
		return false
	case only != "as 0":
		return names(only)
	default:
		return kills == "b true"
	}
}
