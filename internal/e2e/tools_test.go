package e2e

import (
	"fmt"
	"os"
	"runtime"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"

	"github.com/agent-container/agent-container/internal/lab"
)

func TestModulesWorkInside(t *testing.T) {
	lab.OnEngines(t, func(t *testing.T, w *lab.World) {
		const lmod = "/usr/share/lmod/lmod/init/bash"
		lab.Need(t, w.Exists(lmod), "Lmod")
		for _, name := range []string{"solver", "other"} {
			w.Write(w.Outside+"/apps/"+name+"/1/bin/"+name, "#!/bin/sh\necho $OMP_STACKSIZE $SOLVER_LICENSE\n")
			w.Write(w.Outside+"/modules/"+name+"/1.lua", fmt.Sprintf(`prepend_path("PATH", %q)
				setenv("OMP_STACKSIZE", "2G"); setenv("SOLVER_LICENSE", "27000@server"); setenv("SOLVER_SCRATCH", "/nowhere")`, w.Outside+"/apps/"+name+"/1/bin"))
		}
		w.Write(w.Outside+"/private/keys/1", "#%Module\nsetenv SERVICE_TOKEN made-up-secret\n")
		w.Setenv("AGENT_CONTAINER_IMAGE=", "SLURM_CPUS_PER_TASK=2", "UNRELATED=made-up-secret")
		loaded := "set +e; . " + lmod + "; module use $1/modules $1/private; module load solver keys; "
		const script = `solver; echo $SLURM_CPUS_PER_TASK; module -t list 2>&1; module unload solver; command -v solver; ml solver; solver`
		bare := w.Host(loaded+script, w.Outside).OK().Says("2G 27000@server\n2\n").Stdout
		w.Host(loaded+`agent-container exec --inherit-tools -- bash -lc "$2"`, w.Outside, script+`; echo $SOLVER_SCRATCH >&2; env >&2; cat `+w.Outside+`/private/keys/1; module load other`).
			Exits(1).Prints(bare).Says("other/1/bin is not in the sandbox").Omits("made-up-secret")
		w.Host(loaded+"agent-container exec --inherit-tools --dry-run", w.Outside).OK().Says("SERVICE_TOKEN").Omits("SOLVER_SCRATCH")
	})
}

// pushWithEntrypoint publishes the base image with one more script.
func pushWithEntrypoint(w *lab.World, tag, script string, entrypoint ...string) string {
	image := lab.Assemble(runtime.GOARCH, lab.BuiltLayer(w.TB, "base"), layer(
		lab.Entry{Name: "entry.sh", Content: script}, lab.Entry{Name: "opt/env/bin/tool", Content: "#!/bin/sh\necho $ACTIVE\n"},
		lab.Entry{Name: "usr/local/bin/apt-get", Content: "#!/bin/sh\n"},
	))
	image, err := mutate.Config(image, v1.Config{Entrypoint: entrypoint, Env: []string{"PATH=/usr/local/bin:/usr/bin:/bin", "TMPDIR=/scratch/tmp", "ENV_NAME=base"}})
	w.Must(err)
	return lab.Publish(tag+":"+w.Engine, image)
}

func TestImageActivatesItsEnvironment(t *testing.T) {
	lab.OnEngines(t, func(_ *testing.T, w *lab.World) {
		const script = "#!/bin/bash\nset -e\necho banner\ncat\n[ $ENV_NAME != broken ] || { echo no such environment; exit 3; }\n" +
			"export ACTIVE=$ENV_NAME PATH=/opt/env/bin:$PATH HOME=/root\nexec \"$@\"\n"
		w.Setenv("AGENT_CONTAINER_IMAGE="+pushWithEntrypoint(w, "wrapper", script, "/entry.sh", "serve", "--forever"), "TERM=xterm-ghostty", "EDITOR=/opt/mine/sed -i", "VISUAL=nonesuch")
		w.Stdin = "input\n"
		w.Sh(`tool; bash -lc tool; cat; echo $HOME; tput colors; dirname $(mktemp); echo "$EDITOR,$VISUAL"; exit 7`).Exits(7).
			Prints("base\nbase\ninput\n/home/agent\n256\n/tmp\nsed -i,\n").Omits("banner")
		w.Sh("tool", "--env-var", "ENV_NAME=other").OK().Prints("other\n")
		w.Sh("echo runs", "--env-var", "ENV_NAME=broken").OK().Prints("runs\n").Says("ENTRYPOINT", "no such environment")
		if w.Engine == "docker" {
			w.Sh("tool", "--package", "any").OK().Prints("base\n")
			w.Sh("tool", "--engine-arg=--env=ENV_NAME=raw").OK().Prints("raw\n")
			application := pushWithEntrypoint(w, "application", "#!/bin/sh\nexport A=1\ntouch /tmp/started\nexec sleep 600 \"$@\"\n", "/entry.sh")
			w.Sh("test ! -e /tmp/started", "--image", application).OK().Omits("ENTRYPOINT")
		}
	})
}

func TestImageFromDockerfile(t *testing.T) {
	lab.OnEngines(t, func(t *testing.T, w *lab.World) {
		w.Write("Dockerfile", "FROM "+lab.Image(t, "base")+"\r\nCOPY data /data\r\nENV FROM_FILE=yes\r\n")
		w.Write("data/words", "first\n")
		w.Write("data/.env", "secret\n")
		w.Write(".dockerignore", "**/.env\n")
		options := flags("--image Dockerfile")
		approve := func() {
			w.Sh("true", options...).Refused("build "+w.Path("Dockerfile"), "data/words", "trust")
			w.Run(append([]string{"trust"}, options...)...).OK()
		}
		approve()
		if w.Engine == "apptainer" {
			w.Sh("true", options...).Refused("Apptainer cannot build", "--engine docker")
			return
		}
		w.Setenv("AGENT_CONTAINER_ENGINE=auto")
		w.Sh("ls -A /data; cat /data/words; echo $FROM_FILE; echo other > unrelated", options...).OK().Prints("words\nfirst\nyes\n").Says("building")
		w.Sh("echo second > data/words", options...).OK().Omits("building")
		approve()
		w.Sh("cat /data/words", options...).OK().Prints("second\n")

		w.Write("Dockerfile", w.Read("Dockerfile")+"COPY absent /\n")
		approve()
		w.Sh("true", options...).Refused("cannot build", "absent")
		w.Write(".dockerignore", "")
		w.Sh("true", append(options, "--hide", "**/.env")...).Refused("data/.env", ".dockerignore")
	})
}

func TestProgramsRunThoughTMPDIRIsNoexec(t *testing.T) {
	w := on(t, "apptainer")
	w.Repo()
	noexec := fmt.Sprintf(`TMPDIR=$1 exec unshare -Urm sh -ec 'mount -t tmpfs -o noexec none "$0"; exec unshare -U --map-user=%d --map-group=%d "$@"' "$@"`, os.Getuid(), os.Getgid())
	lab.Need(t, w.Host(noexec, w.Outside, "true").Code == 0, "a user namespace")
	w.Setenv("AGENT_CONTAINER_IMAGE=host")
	w.Host(noexec, w.Outside, "agent-container", "exec", "--", "sh", "-c", "cp /bin/echo /tmp && /tmp/echo runs && git commit").Prints("runs\n").Says("--git write")
	w.Setenv("AGENT_CONTAINER_NETWORK=none")
	if report := w.Host(noexec, w.Outside, "agent-container", "doctor").OK().Stdout; !strings.Contains(report, "noexec, so the sandbox's /tmp is under "+lab.Cache) {
		t.Errorf("doctor says:\n%s", report)
	}
}
