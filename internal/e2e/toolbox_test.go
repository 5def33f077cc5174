package e2e

import (
	"bytes"
	"compress/gzip"
	"net/http"
	"testing"

	"github.com/agent-container/agent-container/internal/lab"
)

func gzipped(data []byte) []byte {
	var packed bytes.Buffer
	writer := gzip.NewWriter(&packed)
	_, _ = writer.Write(data)
	_ = writer.Close()
	return packed.Bytes()
}

func TestToolbox(t *testing.T) {
	lab.OnEngines(t, func(t *testing.T, w *lab.World) {
		base := lab.Image(t, "base", "node")
		if w.Engine == "apptainer" {
			w.Host(`cp "$1" "$2"`, sifOf(w, "--image", base), w.Outside+"/base.sif").OK()
			base = w.Outside + "/base.sif"
		}
		before := w.Tree(w.Outside)
		w.Run("prepare", "claude").OK()
		// Stand-ins, since neither download can be reached from the lab.
		downloads := w.Serve(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			script := "#!/bin/sh\n[ \"$1\" != init ] || { cat; echo \"$* $RTK_TELEMETRY_DISABLED\" >> ~/rtk-calls; }\necho " + r.URL.Path[1:] + " \"$@\"\n"
			_, _ = w.Write(gzipped(lab.Tar(lab.Entry{Name: r.URL.Path[1:], Content: script})))
		}))
		w.Setenv("TOOLBOX_PKGX_URL="+downloads.URL+"/pkgx", "TOOLBOX_RTK_URL="+downloads.URL+"/rtk",
			"AGENT_CONTAINER_IMAGE=toolbox", "AGENT_CONTAINER_TOOLBOX_BASE="+base)
		// The package adds a group and gives it files, which needs root or a good imitation.
		w.Write(w.Home+"/.config/agent-container/config.toml", "packages = ['openssh-client']")

		w.Write("hello.ts", "const n: number = 42; console.log(n)")
		w.Write("hello.c", "int main(void) { return 0; }")
		w.Sh(`set -e; for tool in node tsc eslint prettier webpack-cli pip git curl wget jq rg bat make pkgx; do $tool --version >/dev/null; done; ssh -V
			echo "console.log(1)" > a.js; webpack --mode none ./a.js >/dev/null; ts-node -O '{"module":"commonjs"}' -T hello.ts; cc hello.c; ./a.out; command -v python; command -v pip
			echo 'print("kept")' > "$(python -c 'import site; print(site.getsitepackages()[0])')/mine.py"`).OK().Prints("42\n/opt/venv/bin/python\n/opt/venv/bin/pip\n")
		w.Sh("python -m mine").OK().Prints("kept\n").Quiet()
		for range 2 {
			w.Run("exec", "--agent", "claude", "--", "rtk", "gain").OK().Prints("rtk gain\n").Quiet()
		}
		w.Expect(w.AgentHome("claude")+"/rtk-calls", "init -g --auto-patch 1\n")
		if w.Tree(w.Outside) != before {
			t.Error("the supplied image was modified")
		}
	})
}

func TestUnknownPackageIsNamed(t *testing.T) {
	lab.OnEngines(t, func(t *testing.T, w *lab.World) {
		// A package manager that knows nothing, so that no mirror is asked.
		image := lab.Push("packages:none", lab.BuiltLayer(t, "base"), layer(lab.Entry{Name: "usr/local/bin/apt-get", Content: "#!/bin/sh\ncase $1 in install) echo \"no such package: $*\"; exit 100; esac\n"}))
		w.Sh("true", "--image", image, "--package", "nonesuch").Refused("no such package", "nonesuch", "--package")
	})
}
