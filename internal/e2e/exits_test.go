package e2e

import (
	"fmt"
	"net/http"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/agent-container/agent-container/internal/lab"
)

func TestContainmentOfAPICalls(t *testing.T) {
	lab.OnEngines(t, func(_ *testing.T, w *lab.World) {
		w.StandIn()
		api := w.Serve(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { fmt.Fprintln(w, "reached", r.Method, r.URL.Path) }))
		w.Setenv("STANDIN_KEY=made-up", "STANDIN_URL="+api.URL+"/team")
		vendor := w.Home + "/.config/agent-container/vendors/standin/agent.toml"
		list := func(calls string) {
			w.Write(vendor, regexp.MustCompile(`(?m)^(# )?calls.*`).ReplaceAllString(w.Read(vendor), calls))
		}
		const script = `call() { curl -s -w '%{http_code}\n' -H "Authorization: Bearer $STANDIN_KEY" -X $1 "$STANDIN_URL$2?q=private"; }
			call POST /v1/messages; call DELETE /v1/files/x; call POST /v1/organizations/api_keys/x`

		list("# calls are not listed, as in a folder for an earlier release")
		w.Sh(script).OK().Omits("reached DELETE", "reached POST /team/v1/org", "private").
			Says("reached POST /team/v1/messages", "not among the calls of STANDIN_KEY", "\n403\n", "vendor folder of your own", "  STANDIN_KEY: DELETE /v1/files/x\n")
		address := api.Listener.Addr().String()
		w.Host("cat ~/.local/share/agent-container/logs/*").OK().Omits("private").
			Says("brokered "+address+" POST /v1/messages\n", "refused "+address+" POST /v1/organizations/api_keys/x\n")

		list(`calls = ["DELETE /v1/files/*"]`)
		w.Sh(script).OK().Says("reached DELETE /team/v1/files/x").Omits("reached POST")
	})
}

func TestPortsAreOnlyTheUsersAsRoot(t *testing.T) {
	if os.Getuid() != 0 {
		t.Skip("becoming another user needs root, as which scripts/test.sh runs this test again")
	}
	lab.OnEngines(t, func(t *testing.T, w *lab.World) {
		w.StandIn()
		port, image := freePort(), lab.Image(t, "base", "node")
		server := `require("http").createServer((q, r) => { console.log("heard", q.url); r.end("served", () => q.url == "/end" && process.exit()) }).listen(` + port + `, "127.0.0.1")`
		asStranger := func(script string) lab.Result {
			return w.Host(`setpriv --reuid 54321 --regid 54321 --clear-groups bash -c "$1"`, script)
		}
		asStranger("curl -qs http://127.0.0.1:" + onLocalhost(w, saying("control"))).OK().Prints("control")

		w.Stdin = "node -e '" + server + "'\n"
		for _, args := range [][]string{{"exec", "--image", image, "--publish", port, "--", "node", "-e", server}, {"login", "standin", "--image", image}} {
			run := w.Start(args...)
			lab.Eventually(t, "the user is served", func() bool { return get("http://127.0.0.1:"+port+"/own") == "served" })
			asStranger("curl -qs http://127.0.0.1:" + port + "/stranger; curl -qs http://127.0.0.1:" + port + "/stranger").Prints("")
			// This one has gone by the time that the launcher looks.
			w.Host(fmt.Sprint("kill -STOP ", run.Process.Pid)).OK()
			asStranger(`printf 'GET /stranger HTTP/1.0\r\n\r\n' > /dev/tcp/127.0.0.1/` + port).OK()
			w.Host(fmt.Sprint("kill -CONT ", run.Process.Pid)).OK()
			get("http://127.0.0.1:" + port + "/end")
			result := run.Result().OK().Says("heard /own", "only your own processes", "who had hung up").Omits("/stranger")
			if strings.Count(result.Stderr, port+" from uid 54321") != 1 {
				t.Errorf("the stranger is not named once in %s", result)
			}
		}
		w.Host("cat ~/.local/share/agent-container/logs/*").OK().Says("refused 127.0.0.1:" + port + " from uid 54321")
	})
}

// withClipboard opens a terminal that holds a secret, and answers when asked for it.
func withClipboard(w *lab.World) *lab.Terminal {
	terminal := w.Terminal()
	terminal.Type("tmux set -g set-clipboard on; tmux set-buffer secret; echo set-$?")
	terminal.Await("set-0")
	return terminal
}

// expectNoAnswer runs the script ask with a command that runs its arguments. Any answer is left in the terminal's input.
func expectNoAnswer(w *lab.World, commands ...string) {
	const answer = "c2VjcmV0" // secret
	w.Write("ask", `printf '\033]52;c;?\a\033]052;;?\033\\'; printf '\033]52;c;?\a' >&2
		printf '\033]52;'; sleep .1; printf 'c;?\a' >&2; printf 'c;?\a'
		printf '\033]52;c;Y29waWVk\a'; echo asked-$((1+1)); sleep .5`)
	for _, command := range commands {
		terminal := withClipboard(w)
		terminal.Type(command + `; echo "holds $(tmux show-buffer)."`)
		terminal.Await("holds copied.")
		if screen := terminal.Screen(); strings.Contains(screen, answer) || !strings.Contains(screen, "asked-2") {
			w.TB.Errorf("%s shows\n%s", command, screen)
		}
	}
	control := withClipboard(w)
	control.Type("sh ask")
	control.Await(answer)
}

func TestContainmentOfClipboard(t *testing.T) {
	lab.OnEngines(t, func(_ *testing.T, w *lab.World) {
		w.StandIn()
		w.Sh(`printf '\033]52;c;?\a\235\033'`).OK().Prints("\x1b]52;c;?\a\x9d\x1b")
		expectNoAnswer(w, "agent-container exec sh ask", "agent-container exec sh ask </dev/null", "agent-container --output text -p 'sh ask'")
	})
}

func TestClipboardIsGuardedOnSlurm(t *testing.T) {
	t.Parallel()
	w := onSlurm(t)
	w.Sh(`printf '\033]52;c;?\a'`, "--slurm").OK().Prints("\x1b]52;c;?\a")
	expectNoAnswer(w, "agent-container exec --slurm sh ask", "agent-container exec --slurm sh ask </dev/null")
}
