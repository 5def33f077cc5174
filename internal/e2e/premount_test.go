package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/agent-container/agent-container/internal/lab"
)

// leftToEngine is an option that changes nothing, except that any raw option leaves the image to the engine.
const leftToEngine = "--engine-arg=--no-eval"

// withOwnEngine copies the engine, which finds its config beside itself. Each start of squashfuse is noted by who mounts:
// we give it a descriptor, and the engine a path. Ours fails while the file broken exists.
func withOwnEngine(t *testing.T) (w *lab.World, configs string, mounters func() string) {
	w = on(t, "apptainer")
	build := w.Host("apptainer buildcfg; command -v squashfuse_ll").Stdout
	if os.Getuid() == 0 || w.Getenv("AGENT_CONTAINER_IMAGE") == "host" || !strings.Contains(build, "SUID_INSTALL=0") || !strings.Contains(build, "/squashfuse_ll") {
		t.Skip("the image is always left to this engine")
	}
	own := w.Dir + "/engine"
	w.Host(`eval "$(apptainer buildcfg | grep -E '^(BINDIR|LIBEXECDIR|APPTAINER_CONFDIR)=')"
		mkdir -p "$1"/{bin,etc,libexec,var/apptainer/mnt/session,var/lib/apptainer/mnt/session} "$1/../tmp"
		cp "$BINDIR/apptainer" "$1/bin"; cp -rL "$LIBEXECDIR/apptainer" "$1/libexec"; cp -rL "$APPTAINER_CONFDIR" "$1/etc"
		cat > "$1/libexec/apptainer/bin/squashfuse_ll" <<-END
			#!/bin/sh
			case "\$*" in
			*/dev/fd/3) echo launcher >> $1/mounters; [ ! -e $1/broken ] || exit 1 ;;
			*offset*) echo engine >> $1/mounters ;;
			esac
			exec $(command -v squashfuse_ll) "\$@"
		END
		chmod +x "$1/libexec/apptainer/bin/squashfuse_ll"`, own).OK()
	w.Setenv("PATH="+own+"/bin:"+w.Getenv("PATH"), "TMPDIR="+w.Dir+"/tmp")
	return w, own + "/etc/apptainer", func() string {
		defer os.Remove(own + "/mounters")
		return strings.Join(strings.Fields(w.Read(own+"/mounters")), " ")
	}
}

func TestImageMountedForTheEngine(t *testing.T) {
	w, configs, mounters := withOwnEngine(t)
	expect := func(when, want string) {
		t.Helper()
		if got := mounters(); got != want {
			t.Errorf("%s, the image was mounted by %q, want %q", when, got, want)
		}
	}

	const look = `id; cat /proc/self/uid_map /etc/passwd /etc/group; grep -E '^(Cap|Groups|NoNew|Sig[IB])' /proc/self/status; ulimit -a; ls /proc/self/fd
		find / /etc /usr/bin /var /dev -maxdepth 1 -printf '%p %m %U %G %l\n' | sort; cut -d' ' -f5,6 /proc/self/mountinfo | sort
		env | sort; cksum /usr/bin/git; touch /usr/x 2>&1; true`
	for _, network := range []string{"none", "host"} {
		ordinary := w.Sh(look, "--network", network, leftToEngine).OK().Stdout
		w.Sh(look, "--network", network).OK().Prints(ordinary).Says("Read-only file system")
		expect("with and without a raw option", "engine launcher")
	}
	sif := sifOf(w)
	w.Must(os.Link(sif, w.Outside+"/image.sif"))
	w.Sh("true", "--image", w.Outside+"/image.sif").OK()
	expect("with ours and then the user's own", "launcher engine")

	config := w.Read(configs + "/apptainer.conf")
	for rule, refusal := range map[string]string{
		"allow container sif = no":                     "disallows users from running unencrypted SIF",
		"limit container paths = " + w.Outside:         "not in an allowed configured path",
		"limit container paths = " + filepath.Dir(sif): "",
		"allow container dir = no":                     "",
	} {
		w.Write(configs+"/apptainer.conf", rule+"\n"+config)
		if refusal != "" {
			w.Sh("true").Refused(refusal)
			w.Write(configs+"/apptainer.conf", config)
			w.Sh("true").OK() // which also checks the engine anew, as some rules would not let it
			expect("after "+rule, "launcher")
		} else {
			w.Sh("true").OK()
			expect("with "+rule, "engine")
		}
	}
	w.Write(configs+"/apptainer.conf", config)
	w.Write(configs+"/ecl.toml", "activated = true\n")
	w.Sh("true").Refused("ECL")
	expect("with a list of allowed images", "")
	w.Write(configs+"/ecl.toml", "activated = false\n")

	w.Sh("true", "--ro-dir", w.Outside).OK()
	w.Write(w.Dir+"/engine/broken", "")
	for _, want := range []string{"launcher engine", "engine"} {
		mounters()
		w.Sh("echo ran").OK().Prints("ran\n").Quiet()
		expect("when our squashfuse fails", want)
	}
}

func TestImageIsLeftToTheEngineWhereNamespacesRunOut(t *testing.T) {
	w, _, mounters := withOwnEngine(t)
	// The kernel limits how deep user namespaces nest. This goes down until only one more can be made.
	w.Write(w.Dir+"/deep", `if unshare -c unshare -c true 2>/dev/null; then exec unshare -c sh "$0" "$@"; fi; exec "$@"`)
	lab.Need(t, w.Host("unshare -c true").Code == 0, "unshare --map-current-user")
	w.Command("sh", w.Dir+"/deep", lab.Binary, "exec", "echo", "ran").Result().OK().Prints("ran\n").Quiet()
	if got := mounters(); !strings.HasSuffix(got, "engine") {
		t.Errorf("the image was mounted by %q", got)
	}
	w.Sh("true").OK()
	if got := mounters(); got != "engine" {
		t.Errorf("after a failure, the image was mounted by %q", got)
	}
}

func TestSquashfuseEndsWithTheRun(t *testing.T) {
	w, _, _ := withOwnEngine(t)
	for _, killed := range []string{"nothing", "launcher", "engine", "launcher and engine"} {
		run := w.Start("exec", "--", "sh", "-c", `touch "$0"; until [ -e "$0.end" ]; do sleep 0.05; done`, killed)
		lab.Eventually(t, "it starts", func() bool { return w.Exists(killed) })
		var squashfuse, engine int
		for _, pid := range descendants(run.Process.Pid) {
			if command, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid)); strings.HasSuffix(string(command), "/dev/fd/3\x00") {
				squashfuse = pid
				w.Host(`grep CapPrm /proc/$1/status`, fmt.Sprint(pid)).OK().Says("0000000000000000")
				_, _ = fmt.Sscan(w.Host(`sed -n 's/^PPid://p' /proc/$1/status`, fmt.Sprint(pid)).Stdout, &engine)
			}
		}
		if squashfuse == 0 || engine == 0 {
			t.Fatal("our squashfuse is not running")
		}
		switch killed {
		case "nothing":
			w.Write(killed+".end", "")
		case "launcher":
			w.Must(run.Process.Kill())
		case "engine":
			w.Must(syscall.Kill(engine, syscall.SIGKILL))
		default: // nobody is left to clean up
			for _, pid := range []int{watchdogOf(run.Process.Pid), run.Process.Pid, engine} {
				_ = syscall.Kill(pid, syscall.SIGKILL)
			}
		}
		run.Result()
		lab.Eventually(t, "squashfuse ends once "+killed+" is killed", func() bool { return !alive(squashfuse) })
	}
}
