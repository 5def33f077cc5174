package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/agent-container/agent-container/internal/lab"
)

// realWork is a job that is timed on the bare host and inside. Work of over five seconds is timed with the sandbox's start and end.
type realWork struct {
	name, script string
	setUp        func(w *lab.World)
}

var realWorks = []realWork{
	{"git_status", "for i in $(seq 20); do git status --short; done", func(w *lab.World) {
		for i := range 20_000 {
			w.Write(fmt.Sprintf("src/d%d/f%d.txt", i/50, i), fmt.Sprint(i))
		}
	}},
	{"npm_ci", "npm ci --offline --no-audit --cache .npm", func(w *lab.World) {
		w.Write(".gitignore", "node_modules\n.npm\n")
		w.Host("echo {} > package.json; NODE_EXTRA_CA_CERTS=$SSL_CERT_FILE npm install --no-audit --cache .npm eslint@9 typescript@5 express@4").OK()
	}},
	{"numpy_tests", "python -m pytest -q -p no:cacheprovider", func(w *lab.World) {
		w.Write(".gitignore", "__pycache__\n")
		for i := range 20 {
			w.Write(fmt.Sprintf("test_%d.py", i), "import numpy as np, pytest\n\n@pytest.mark.parametrize('n', range(100, 130))\ndef test_solve(n, tmp_path):\n"+
				"    a = np.random.default_rng(n).random((n, n))\n    np.save(tmp_path / 'a', a)\n    assert np.allclose(a @ np.linalg.inv(np.load(tmp_path / 'a.npy')), np.eye(n), atol=1e-5)\n")
		}
	}},
	{"C_build", "make -s -B -j2", func(w *lab.World) {
		w.Write(".gitignore", "*.o\n*.so\n")
		w.Write("Makefile", "CFLAGS = -O2 -fPIC\nall.so: $(patsubst %.c,%.o,$(wildcard *.c))\n\tcc -shared -o $@ $^\n")
		for i := range 100 {
			source := []byte("#include <math.h>\n#include <stdio.h>\n#include <stdlib.h>\n#include <string.h>\n")
			for f := range 40 {
				source = fmt.Appendf(source, "double f%d_%d(int n) { double s = 0; for (int i = 0; i < n; i++) s += sin(i * %[2]d.5) + printf(\"%%d\", i); return s; }\n", i, f)
			}
			w.Write(fmt.Sprintf("part%d.c", i), string(source))
		}
	}},
}

// timed has bash print the seconds that a script takes.
func timed(script string) string {
	return "export OPENBLAS_NUM_THREADS=1 PATH=$TOOLS:$PATH; TIMEFORMAT=%R; { time { " + script + "; } >/dev/null 2>&1; } 2>&1"
}

func BenchmarkRealWork(b *testing.B) {
	for _, work := range realWorks {
		b.Run(work.name, func(b *testing.B) {
			w, python := lab.New(b, "apptainer"), lab.File(b, "numpy")
			// The image has the host's Debian packages, and both get the same Node and Python.
			node := lab.File(b, "layer/opt/node")
			w.Setenv("TOOLS="+python+"/bin", "PATH="+node+"/bin:"+filepath.Dir(lab.Binary)+":/usr/bin:/bin:"+os.Getenv("PATH"))
			work.setUp(w)
			w.Repo()
			var labels []string
			var inner [][]float64
			contenders := []func(){}
			add := func(label string, argv ...string) {
				i := len(labels)
				labels, inner = append(labels, label), append(inner, nil)
				contenders = append(contenders, func() { inner[i] = append(inner[i], numbersIn(w.Command(argv...).Result())...) })
			}
			add("bare", "bash", "-ec", timed(work.script))
			for _, engine := range lab.Engines {
				flags := []string{lab.Binary, "exec", "--engine", engine, "--rw-dir", ".", "--ro-dir", python}
				add(engine+" host", append(flags, "--image", "host", "--ro-dir", node, "--env-var", "TOOLS="+python+"/bin:"+node+"/bin", "--", "bash", "-ec", timed(work.script))...)
				add(engine+" image", append(flags, "--image", lab.Image(b, "big", "node"), "--env-var", "TOOLS", "--", "bash", "-ec", timed(work.script))...)
			}
			whole := race(5, contenders...)
			var ratios []string
			for i := 1; i < len(labels); i++ {
				ratio := median(inner[i]) / median(inner[0])
				if whole[0] > 5 {
					ratio = whole[i] / whole[0]
				}
				ratios = append(ratios, fmt.Sprintf("%s %.2f", labels[i], ratio))
			}
			show(b, "bare %.1f s; times as long: %s (targets 1.10 and 1.25)", whole[0], strings.Join(ratios, ", "))
		})
	}
}

// BenchmarkAgentTurn times Claude Code from its start to its answer, with one tool call between. The sandbox's own start counts.
func BenchmarkAgentTurn(b *testing.B) {
	onEngines(b, func(b *testing.B, w *lab.World) {
		withAgent(w, realAgents[0])
		const prompt = "RUN: git status"
		program, _ := filepath.Glob(lab.Cache + "/agents/claude-*/v-*/bin/claude")
		bare := command(w, "env", "HOME="+w.Outside, "NO_PROXY=127.0.0.2", program[0], "--dangerously-skip-permissions", "-p", prompt)
		times := race(11, bare, ours(w, "claude", "--image", "host", "-p", prompt), ours(w, "claude", "-p", prompt), ours(w, "exec", "true"))
		show(b, "bare %.2f s; times as long: host %.2f, image %.2f; without the sandbox's start %.2f and %.2f", times[0],
			times[1]/times[0], times[2]/times[0], (times[1]-times[3])/times[0], (times[2]-times[3])/times[0])
	})
}
