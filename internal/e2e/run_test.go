package e2e

import (
	"fmt"
	"net/http"
	"os"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/agent-container/agent-container/internal/lab"
)

func TestStreamsAndExitCodes(t *testing.T) {
	lab.OnEngines(t, func(t *testing.T, w *lab.World) {
		w.Sh("true").OK()
		w.Stdin = "in\x00\xff\r\n" + strings.Repeat("x", 3<<20)
		if result := w.Sh("cat; echo err >&2; exit 7").Exits(7).Prints(w.Stdin); result.Stderr != "err\n" {
			t.Errorf("standard error is %q", result.Stderr)
		}
		w.Stdin = ""
		w.Sh("kill -KILL $$").Exits(137).Quiet()
		w.Sh("test -t 0 || test -t 1 || test -t 2").Exits(1)
		w.Run("exec", "no-such-program").Exits(127).Says("not found", "--package")
		w.Host("agent-container exec yes | head -1").OK().Prints("y\n").Quiet()
		w.Stdin = "echo from-$((1+1))\n"
		w.Run("exec").OK().Prints("from-2\n")
		w.ExpectNo(projectFile)
	})
}

func TestSignalsReachCommand(t *testing.T) {
	lab.OnEngines(t, func(t *testing.T, w *lab.World) {
		for signal, name := range map[syscall.Signal]string{syscall.SIGTERM: "TERM", syscall.SIGINT: "INT", syscall.SIGUSR1: "USR1"} {
			run := w.Start("exec", "--", "sh", "-c", "trap 'echo caught; exit 9' "+name+"; touch "+name+"; while :; do sleep .05; done")
			lab.Eventually(t, "it starts", func() bool { return w.Exists(name) })
			w.Must(run.Process.Signal(signal))
			run.Result().Exits(9).Prints("caught\n")
		}
	})
}

func TestValuesArriveUnchanged(t *testing.T) {
	lab.OnEngines(t, func(_ *testing.T, w *lab.World) {
		for _, value := range []string{"a,b=c", "$(echo hi) `id` $HOME", `'single' "double" \`, " two\r\nlines\n", "\xff\xfe é", "", "-x"} {
			w.Setenv("FROM_HOST=" + value)
			w.Run("exec", "--env-var", "GIVEN="+value, "--env-var", "FROM_HOST", "--", "sh", "-c", `printf '%s|' "$GIVEN" "$FROM_HOST" "$1"`, "sh", value).
				OK().Prints(strings.Repeat(value+"|", 3))
		}
		if w.Getenv("AGENT_CONTAINER_IMAGE") != "host" {
			w.Sh(`echo "$FROM_IMAGE"`).OK().Prints("it's $(here)\n")
		}
	})
}

func TestOddPathsWork(t *testing.T) {
	lab.OnEngines(t, func(_ *testing.T, w *lab.World) {
		w.StandIn()
		var flags, script []string
		for i, name := range []string{"a b", "a,b", "a:b", `a"b`, "a'b", "$(x)", `a\b`, "a=b", "é ", "a\nb", "~"} {
			w.Mkdir(name)
			flags, script = append(flags, "--rw-dir", "./"+name), append(script, fmt.Sprintf(`echo ok >"${%d}/made"`, i+1))
			defer w.Expect(name+"/made", "ok\n")
		}
		source, target, data := `/x:y,"z"`, "/in:si,de", `/d: a,"t"`
		if strings.Contains(planOf(w).EngineReason, "Podman") { // it takes a colon or a comma, but not both
			source, target, data = `/x,"z"`, "/in,side", "/d: a"
		}
		w.Write(w.Outside+source, "mounted\n")
		w.Run(append(flags, "--mount", w.Outside+source+":"+target+":ro", "--data-dir", w.Outside+data, "--write-config", "--dry-run")...).OK()
		args := []string{"exec", "--", "sh", "-ec", strings.Join(script, ";") + "; cat " + target, "sh"}
		for i := 1; i < len(flags); i += 2 {
			args = append(args, w.Path(flags[i]))
		}
		w.Run(args...).OK().Prints("mounted\n")
	})
}

func TestScratchIsLargeAndTemporary(t *testing.T) {
	lab.OnEngines(t, func(_ *testing.T, w *lab.World) {
		w.Setenv("TMPDIR=" + w.Outside)
		w.Sh(`set -e; for d in /tmp /var/tmp ~; do head -c 200000000 /dev/zero >$d/big; cp /bin/true $d/t; $d/t; done; rm ~/big; mkdir -p /tmp/a/b; chmod 0 /tmp/a`).OK()
		w.Sh("ls /tmp/big /var/tmp/big").Exits(2)
		w.Host(`find "$TMPDIR" -name 'run-*'`).OK().Prints("")
	})
}

func TestLinkedDirectoryIsMountedUnderBothNames(t *testing.T) {
	lab.OnEngines(t, func(_ *testing.T, w *lab.World) {
		w.Must(os.Symlink(w.Outside, w.Home+"/link"))
		w.Cwd = w.Home + "/link"
		w.Sh("pwd -P; echo x > " + w.Home + "/link/made").OK().Prints(w.Outside + "\n")
		w.Expect(w.Outside+"/made", "x\n")
	})
}

func TestWorkspaceRules(t *testing.T) {
	lab.OnEngines(t, func(_ *testing.T, w *lab.World) {
		w.StandIn()
		w.Mkdir("a/sub", "b")
		w.Sh("pwd; ls ..", "--rw-dir", "b", "--ro-dir", "a").OK().Prints(w.Path("b") + "\na\nb\n")
		w.Sh("touch x", "--rw-dir", "b", "--ro-dir", "b").Exits(1).Says("--rw-dir .")
		w.Run("--ro-dir", "a", "-p", "true").OK()
		w.ExpectNo(projectFile)
		w.Run("standin", "a/sub", "pwd;", "touch", "made").OK().Prints(w.Path("a/sub") + "\n")
		w.Expect("a/sub/made", "")
		w.Cwd = w.Path("a/sub")
		w.Sh("pwd", "--rw-dir", "../../b", "--rw-dir", "..").OK().Prints(w.Path("a/sub") + "\n")
		w.Run("fix the bug").Refused("-p")
		w.Run("--rw-dir", "missing").Refused("missing does not exist; create it")
		w.Run("--engine", "claude").Refused("--agent claude")
		w.Run("docter").Refused("did you mean doctor?")
	})
}

func TestAgentArguments(t *testing.T) {
	lab.OnEngines(t, func(_ *testing.T, w *lab.World) {
		w.StandIn()
		w.Run("--cli-option", "--model", "--cli-option", "gpt-5", "--agent-arg", "login", "--agent-arg", "status", "--", "a,b", "--").OK().
			Prints("[--model][gpt-5][login][status][a,b][--]").Says("not saved: cli_options, agent_args")
		w.Run("-v", "--", "login").OK().Prints("[--loud][login]")
		w.Run("-v", "--cli-option", "--loud", "-t").OK().Prints("[--loud]")
		w.Write("rules", "\ufeffBe brief.\r\n")
		w.Run("-t", "-p", "-x {{PROMPT}}", "--guidelines", "rules").OK().Prints("[--ask][-x {{PROMPT}}\n\nBe brief.]")
		w.Write("task.md", "\ufeff# Title\r\n\r\nBody\r\n")
		w.Run("-t", "--prompt-file", "task.md", "--guidelines", "none").OK().Prints("[--ask][# Title\n\nBody]")
		w.Write(w.Home+"/.config/agent-container/guidelines.txt", "Mine.")
		w.Stdin = "piped"
		w.Run("-t", "--prompt-file", "-").OK().Prints("[--ask][piped\n\nMine.]")
		w.Stdin = "echo $FROM_VENDOR"
		w.Run().OK().Prints("yes\n")
		w.Stdin = ""
		w.Run("standin@2.5.0", "--", "--version").OK().Prints("standin 2.5.0\n")

		w.Must(os.Remove(w.Path(projectFile)))
		w.Must(os.Symlink(lab.Binary, w.Outside+"/standin"))
		w.Command(w.Outside+"/standin", "--help", "-p", "--", "exec").Result().OK().Prints("[--help][-p][--][exec]")
		w.ExpectNo(projectFile)
	})
}

func TestStreamFailureSetsExitCode(t *testing.T) {
	lab.OnEngines(t, func(_ *testing.T, w *lab.World) {
		w.StandIn()
		script := `echo '{"kind":"new"}'; head -c 20000000 /dev/zero; echo; echo '{"kind":"say","words":"hi"}'; echo '{"kind":"fail","why":"broke"}'`
		w.Run("--output", "pretty", "-p", script).Exits(1).Says("over 16 MiB\nhi\nerror: broke\nfailed (exit 1)")
		w.Run("-p", `echo '{"kind":"fail"}'`).OK().Prints(`{"kind":"fail"}` + "\n")
	})
}

func TestVariablesFromFilesAndWrappers(t *testing.T) {
	lab.OnEngines(t, func(_ *testing.T, w *lab.World) {
		w.Write(w.Outside+"/env", "\ufeff# comment\r\nA=1 2\r\n\r\nB\r\n")
		w.Write(w.Outside+"/ro/f", "r")
		w.Mkdir(w.Outside + "/rw")
		w.Setenv("B=host", "C=also", "RALPHEX_EXTRA_ENV=C, D=x=y", "RALPHTERM_EXTRA_ENV=E=e", "RALPHEX_EXTRA_VOLUMES="+w.Outside+"/ro:/a:ro:"+w.Outside+"/rw:/b")
		w.Sh(`echo "$A|$B|$C|$D|$E"; cp /a/f /b/f; ! touch /a/g`, "--env-file", w.Outside+"/env").OK().Prints("1 2|host|also|x=y|e\n")
		w.Expect(w.Outside+"/rw/f", "r")
		w.Run("exec", "--dry-run").OK().Says("ro  /a ", "rw  /b ", " C ", " D ").Omits("x=y")
	})
}

func TestSecondRunFetchesNothing(t *testing.T) {
	lab.OnEngines(t, func(t *testing.T, w *lab.World) {
		w.StandIn()
		var requests atomic.Int32
		image := lab.Registry().Front(t, lab.Image(t, "base"), func(w http.ResponseWriter, r *http.Request, next http.Handler) {
			requests.Add(1)
			next.ServeHTTP(w, r)
		})
		download := w.Serve(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { requests.Add(1) }))
		w.Setenv("STANDIN_DOWNLOAD="+download.URL, "AGENT_CONTAINER_CACHE_DIR="+w.Outside, "AGENT_CONTAINER_IMAGE="+image)
		w.Run("prepare").OK().Says("pulling", "installing", "standin 1.0.0 is ready")
		w.Run("-p", "true").OK()
		first := requests.Load()
		w.Run("-p", "echo again").OK().Prints("again\n").Quiet()
		if first < 2 || requests.Load() != first {
			t.Errorf("%d requests, then %d", first, requests.Load())
		}
	})
}

func TestMisusedCommandsPointTheWay(t *testing.T) {
	w := on(t, "apptainer")
	w.Run("help", "batch").OK().Says("resume")
	w.Run("batch").Refused("`agent-container batch --help`")
	w.Run("agents", "--slurm").Refused("agents takes no --slurm", "running an agent, exec, batch run, batch resume")
	w.Run("exec", "mkdir", "-p", "x").Refused("exec takes no --prompt", "put -- before it")
	w.Run("batch", "cancel", "--dry-run").Refused("batch cancel takes no --dry-run")
	w.Run("prepare", "--write-config").Refused("prepare takes no --write-config")
	w.ExpectNo("x", projectFile)
}

func TestBadConfigIsReportedWhole(t *testing.T) {
	w := on(t, "apptainer")
	const bad = "# mine\nrw_dir = [\"a\"]\nnetwork = \"closed\"\nengine = docker\nyolo = 3\nagent = 'cluade'\n"
	w.Write(projectFile, bad)
	w.Run("--write-config", "--git", "write").Refused(":2: rw_dir: unknown key; did you mean rw_dirs?", `:3: network: "closed"`, ":4: engine:", ":5: yolo:", "did you mean claude?")
	w.Expect(projectFile, bad)
	w.Write(projectFile, strings.Repeat("#", 1<<20+1))
	w.Run().Refused("1 MiB")
}
