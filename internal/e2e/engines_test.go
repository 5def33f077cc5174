package e2e

import (
	"crypto/sha256"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/agent-container/agent-container/internal/lab"
)

// Tests skip an engine that is missing, so without this the suite could pass having run nothing.
func TestSomeEngineWorks(t *testing.T) {
	if !slices.ContainsFunc(lab.Engines, func(engine string) bool { return lab.EngineWorks(t, engine) }) {
		t.Fatal("no engine works here; `bin/agent-container doctor` says why")
	}
}

func TestHostWithNoTimeZoneAsRoot(t *testing.T) {
	w := on(t, "apptainer")
	if os.Getuid() != 0 {
		t.Skip("mounting needs root, as which scripts/test.sh runs this test again")
	}
	w.Host(`mkdir "$1/up" "$1/work"
		unshare -m sh -ec 'mount -t overlay etc -o lowerdir=/etc,upperdir=$0/up,workdir=$0/work /etc; rm -f /etc/localtime; agent-container exec --image host echo runs' "$1"`, w.Outside).OK().Prints("runs\n")
}

func TestDryRunNeedsNoEngineAndWritesNothing(t *testing.T) {
	w := on(t, "apptainer")
	w.Setenv("PATH=/nonexistent", "DOCKER_HOST=unix://"+w.Outside+"/none", "AGENT_CONTAINER_ENGINE=auto", "AGENT_CONTAINER_CACHE_DIR=", "TMPDIR="+w.Outside)
	w.Run("claude", "--dry-run").OK().Says("none works here", "apptainer --quiet exec")
	w.Run("claude", "--dry-run", "--engine", "docker").OK().Says("docker run --rm")
	w.Run("--print-config").OK().Says(`network = "open"`)
	w.Setenv("PATH=/usr/bin:/bin")
	w.Host(`find "$1" -mindepth 1 | sort`, w.Dir).OK().Prints(w.Home + "\n" + w.Project + "\n" + w.Outside + "\n")
	w.Setenv("PATH=/nonexistent")
	w.Sh("true").Refused("module load apptainer", "install or start Docker")
}

func TestBrokenEngineIsPassedOver(t *testing.T) {
	w := on(t, "docker")
	w.Setenv("AGENT_CONTAINER_ENGINE=auto", "PATH="+w.Outside+":"+w.Getenv("PATH"))
	for script, reason := range map[string]string{
		`[ "$1" = --version ] && echo apptainer version 1.3.0 || { echo "no user namespaces" >&2; exit 1; }`: "no user namespaces",
		"echo singularity-ce version 3.9.5": "too old",
	} {
		w.Write(w.Outside+"/apptainer", "#!/bin/sh\n"+script)
		if plan := planOf(w); plan.Engine != "docker" || !strings.Contains(plan.EngineReason, reason) {
			t.Errorf("chose %s: %s", plan.Engine, plan.EngineReason)
		}
		w.Sh("uname -n").OK().Prints("sandbox\n")
	}
}

func TestDockerContextIsFollowed(t *testing.T) {
	w := on(t, "docker")
	host := strings.TrimSpace(lab.Docker("context", "inspect", "-f", "{{.Endpoints.docker.Host}}"))
	w.Setenv("DOCKER_HOST=")
	w.Write(w.Home+"/.docker/config.json", `{"currentContext": "colima"}`)
	w.Sh("true").Refused(`no Docker context "colima"`)
	w.Write(fmt.Sprintf("%s/.docker/contexts/meta/%x/meta.json", w.Home, sha256.Sum256([]byte("colima"))), `{"Name":"colima","Endpoints":{"docker":{"Host":"`+host+`"}}}`)
	w.Sh("true").OK()
	// A virtual machine shares only the home, so all that is generated must be there.
	w.Setenv("AGENT_CONTAINER_CACHE_DIR=")
	if command := planOf(w).EngineCommand; slices.ContainsFunc(command, func(arg string) bool { return strings.Contains(arg, w.Getenv("TMPDIR")) }) {
		t.Errorf("a mount comes from the temporary directory: %v", command)
	}
}

func TestDriverLibrariesAreSearched(t *testing.T) {
	w := on(t, "apptainer")
	// The engine puts a driver there under --nv; a raw bind stands in for it.
	w.Write(w.Outside+"/libcuda.so.1", "")
	driver := "--engine-arg=--bind=" + w.Outside + "/libcuda.so.1:/.singularity.d/libs/libcuda.so.1:ro"
	const step = "echo ${LD_LIBRARY_PATH-unset}"
	w.Sh(step).OK().Prints("unset\n")
	w.Sh(step, driver, "--image", "host").OK().Prints("/.singularity.d/libs\n")
	w.Sh(step, driver, "--env-var", "LD_LIBRARY_PATH=/mine").OK().Prints("/mine:/.singularity.d/libs\n")
}

func TestHostImage(t *testing.T) {
	lab.OnEngines(t, func(_ *testing.T, w *lab.World) {
		w.Sh("git --version; whoami >/dev/null && ! ls /etc/shadow /opt/* && ! touch /usr/x", "--image", "host").OK().Prints(w.Host("/usr/bin/git --version").Stdout)
	})
}

func TestRawEngineArguments(t *testing.T) {
	lab.OnEngines(t, func(_ *testing.T, w *lab.World) {
		w.Write(w.Outside+"/f", "raw\n")
		w.Write("args", "# extra\r\n--mount type=bind,src="+w.Outside+",dst=/extra\r\n")
		w.Sh("cat /extra/f; ! touch /usr/x", "--engine-args-file", "args").OK().Prints("raw\n").Says("warning: the engine option --mount")
		w.Sh("true", "--engine-arg", "--no-such-option").Refused("no-such-option")
	})
}
