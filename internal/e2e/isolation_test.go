package e2e

import (
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/agent-container/agent-container/internal/lab"
)

func TestContainmentRefusesWideMounts(t *testing.T) {
	lab.OnEngines(t, func(_ *testing.T, w *lab.World) {
		w.Must(os.Symlink(w.Home, w.Outside+"/link"))
		w.Mkdir(w.Home+"/.config/other", w.Home+"/.local/bin", w.Outside+"/engine", w.Outside+"/munge")
		w.Write(w.Outside+"/munge/socket", "")
		w.Write(w.Outside+"/sack/socket", "")
		w.Write(w.Outside+"/engine/docker.sock", "")
		w.Write(w.Outside+"/slurm.conf", "AuthInfo=socket="+w.Outside+"/munge/socket\n")
		w.Setenv("SLURM_CONF="+w.Outside+"/slurm.conf", "SLURM_SACK_SOCKET="+w.Outside+"/sack/socket", "XDG_RUNTIME_DIR="+w.Outside+"/engine")
		for _, dir := range []string{"/", "~", "..", "../project/../.", w.Dir, w.Outside + "/link", "~/.config", "~/.local", w.Outside + "/engine", w.Outside + "/munge", w.Outside + "/sack", "/proc"} {
			for _, flag := range []string{"--ro-dir=" + dir, "--mount=" + dir + ":/x:ro", "--auth-path=" + dir, "--tool-state-dir=" + dir} {
				w.Sh("true", flag).Refused("would expose")
			}
		}
		w.Sh("true", "--ro-dir", "~/.config/other", "--ro-dir", "~/.local/bin").OK()
		w.Cwd = w.Home
		w.Sh("true").Refused("your home directory")
	})
}

func TestContainmentKeepsUserGroupsAndUmask(t *testing.T) {
	lab.OnEngines(t, func(_ *testing.T, w *lab.World) {
		groups, _ := os.Getgroups()
		w.Host(fmt.Sprintf("mkdir shared; chgrp %d shared; chmod 2770 shared", slices.Max(append(groups, os.Getgid())))).OK()
		w.Host("umask 007; agent-container exec -- sh -c 'mkdir shared/inside; touch shared/inside/f'; mkdir shared/outside; touch shared/outside/f").OK()
		w.Host("stat -c '%u %g %a' shared/inside shared/inside/f").OK().Prints(w.Host("stat -c '%u %g %a' shared/outside shared/outside/f").Stdout)
	})
}

func TestContainmentPassesNoDescriptor(t *testing.T) {
	lab.OnEngines(t, func(_ *testing.T, w *lab.World) {
		w.Write(w.Outside+"/marker", "marker\n")
		w.Host(`agent-container exec -- sh -c 'cat <&9; ls /proc/self/fd' 9<"$1/marker"`, w.Outside).OK().Prints("0\n1\n2\n3\n")
		w.Host(`sh -c 'cat <&9' 9<"$1/marker"`, w.Outside).OK().Prints("marker\n")
	})
}

func TestContainmentHidesAbstractSockets(t *testing.T) {
	lab.OnEngines(t, func(t *testing.T, w *lab.World) {
		name := strings.ReplaceAll(w.Dir, "/", "-")
		listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: "@" + name})
		w.Must(err)
		server := &http.Server{Handler: saying("reached"), ReadHeaderTimeout: time.Minute}
		go func() { _ = server.Serve(listener) }()
		t.Cleanup(func() { _ = server.Close() })
		step := "curl -s --noproxy '*' --abstract-unix-socket " + name + " http://x/; true"
		w.Sh(step).OK().Prints("")
		w.Sh(step, "--network", "host").OK().Prints("reached")
	})
}

func TestContainmentHidesHostResolver(t *testing.T) {
	w := on(t, "apptainer")
	w.Sh("cat /etc/resolv.conf; ! ls /run/systemd/resolve").OK().Prints("nameserver 127.0.0.1\n")
	w.Sh("cat /etc/resolv.conf", "--network", "host").OK().Prints(w.Read("/etc/resolv.conf"))
}

func TestContainmentSharesNoProcessGroupOrTerminal(t *testing.T) {
	lab.OnEngines(t, func(_ *testing.T, w *lab.World) {
		const step = `sh -c 'trap "" USR1; kill -USR1 0'`
		w.Command("setsid", "-w", "sh", "-c", "trap 'echo hit' USR1; agent-container exec -- "+step+"; sleep .1").Result().OK().Prints("")
		w.Command("setsid", "-w", "sh", "-c", "trap 'echo hit' USR1; "+step+"; sleep .1").Result().OK().Prints("hit\n")

		terminal := w.Terminal()
		terminal.Type(`for run in "agent-container exec --" ""; do $run sh -c 'stat -Lc %d:%i /dev/stdin >> ttys'; done; stat -Lc %d:%i /dev/stdin >> ttys; echo end-$?`)
		terminal.Await("end-0")
		if ttys := strings.Fields(w.Read("ttys")); len(ttys) != 3 || ttys[0] == ttys[2] || ttys[1] != ttys[2] {
			w.TB.Errorf("the terminals of the sandbox, a host program and the shell are %v", ttys)
		}
	})
}

func TestContainmentEndsWithLauncher(t *testing.T) {
	lab.OnEngines(t, func(t *testing.T, w *lab.World) {
		// The marker is in the arguments of each process that could be left.
		stubborn := fmt.Sprintf(`setsid sh -c 'trap "" TERM HUP; touch started; while :; do sleep 1; done' %s >/dev/null 2>&1 & until [ -e started ]; do sleep .02; done; `, w.Outside)
		w.Sh(stubborn + "rm started").OK()
		if left := lab.Processes(w.Outside); len(left) > 0 {
			t.Errorf("a process outlived the command: %v", left)
		}

		w.Setenv("TMPDIR=" + w.Outside)
		run := w.Start("exec", "--", "sh", "-c", stubborn+"kill -STOP 1; touch stopped; sleep 600")
		lab.Eventually(t, "it starts", func() bool { return w.Exists("stopped") })
		helpers := descendants(run.Process.Pid)
		if len(lab.Processes(w.Outside)) == 0 {
			t.Fatal("the marker is not seen while it runs")
		}
		w.Must(run.Process.Kill())
		run.Result()
		lab.Eventually(t, "nothing is left", func() bool {
			return len(lab.Processes(w.Outside)) == 0 && !slices.ContainsFunc(helpers, alive) &&
				lab.Docker("ps", "-aq", "--filter", fmt.Sprintf("name=-run-%d-", run.Process.Pid)) == ""
		})
	})
}

func descendants(pid int) (all []int) {
	lists, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/children", pid))
	for _, list := range lists {
		text, _ := os.ReadFile(list)
		for word := range strings.FieldsSeq(string(text)) {
			child, _ := strconv.Atoi(word)
			all = append(append(all, child), descendants(child)...)
		}
	}
	return all
}

func alive(pid int) bool {
	command, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid)) // a zombie has none
	return len(command) > 0
}

// A static binary sees a user from LDAP as one with no entry at all. Apptainer looks such users up itself.
func TestUserWithNoEntryHasANameAsRoot(t *testing.T) {
	w := on(t, "docker")
	if os.Getuid() != 0 {
		t.Skip("becoming another user needs root, as which scripts/test.sh runs this test again")
	}
	w.Setenv("USER=from-ldap", "TMPDIR="+w.Outside, "AGENT_CONTAINER_CACHE_DIR=")
	w.Host(`chmod o+x "$1"; chown -R 54321:54321 "$2"
		socket=$(docker context inspect -f '{{.Endpoints.docker.Host}}')
		setpriv --reuid 54321 --regid 54321 --groups "$(stat -c %g "${socket#unix://}")" agent-container exec -- sh -c 'whoami; touch made'
		stat -c %u made`, lab.Root, w.Dir).OK().Prints("from-ldap\n54321\n")
}
