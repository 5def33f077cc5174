package e2e

import (
	"strings"
	"testing"
	"time"

	"github.com/agent-container/agent-container/internal/lab"
)

func TestTerminalResizesAndInterrupts(t *testing.T) {
	lab.OnEngines(t, func(t *testing.T, w *lab.World) {
		w.Sh("true").OK()
		w.Setenv("COLORTERM=truecolor")
		terminal := w.Terminal()
		terminal.Type(`stty -g > ../before; agent-container exec -- sh -c 'echo "is $(stty size) $COLORTERM $(printf é | wc -m)"; trap "echo now \$(stty size)" WINCH; while :; do sleep .1; done'`)
		terminal.Await("is 50 160 truecolor 1")
		terminal.Resize(150, 40)
		terminal.Await("now 40 150")
		terminal.Press("C-c")
		lab.Eventually(t, "the shell is back", func() bool { return strings.HasSuffix(strings.TrimSpace(terminal.Screen()), "shell>") })
		terminal.Type(`echo "code $?"; stty -g | cmp - ../before && echo re-stored | tr -d -`)
		terminal.Await("code 130\nrestored")

		terminal.Type(`agent-container exec -- sh -c 'test -t 1 || echo no-$((1+1)); echo err-$((1+1)) >&2' 2>../err | cat; echo back-$?`)
		terminal.Await("no-2\nback-0") // or the run would take the next line for its own input
		terminal.Type(`agent-container exec -- sh -c 'test -t 1 && echo err-$((1+2)) >&2' 2>>../err; echo end-$?`)
		terminal.Await("end-0")
		w.Expect("../err", "err-2\nerr-3\n")
	})
}

func TestTerminalSuspends(t *testing.T) {
	lab.OnEngines(t, func(t *testing.T, w *lab.World) {
		for _, redirect := range []string{"", " | cat"} {
			w.Write("ticks", "")
			terminal := w.Terminal()
			terminal.Type(`agent-container exec -- sh -c 'while :; do echo >> ticks; sleep .02; done & read line; echo "got $line"'` + redirect)
			lab.Eventually(t, "it ticks", func() bool { return w.Read("ticks") != "" })
			terminal.Press("C-z")
			terminal.Await("Stopped")
			terminal.Type("echo host-$((1+1))")
			terminal.Await("host-2")
			stopped := w.Read("ticks")
			if time.Sleep(300 * time.Millisecond); w.Read("ticks") != stopped {
				t.Error("the command kept running")
			}
			terminal.Type("fg")
			lab.Eventually(t, "it ticks again", func() bool { return w.Read("ticks") != stopped })
			terminal.Type("back")
			terminal.Await("got back")
		}
	})
}

func TestTerminalAsksOnceForWhatIsNew(t *testing.T) {
	lab.OnEngines(t, func(t *testing.T, w *lab.World) {
		w.Write(projectFile, "env_vars = [\"FIRST\"]\n")
		terminal := w.Terminal()
		terminal.Type("agent-container exec touch ran; echo code-$?")
		terminal.Await("pass in the variable FIRST\nAllow this")
		terminal.Type("n")
		terminal.Await("code-125")
		w.ExpectNo("ran")
		terminal.Type("clear; agent-container exec touch ran; echo then-$?")
		lab.Eventually(t, "it asks again", func() bool { return strings.HasSuffix(strings.TrimSpace(terminal.Screen()), "[y/N]") })
		terminal.Type("y")
		terminal.Await("then-0")

		w.Write(projectFile, "env_vars = [\"FIRST\", \"SECOND\"]\n")
		terminal.Type("clear; agent-container exec true")
		terminal.Await("asks to:\n  - pass in the variable SECOND\nAllow this")
	})
}

func TestHeadlessIsRenderedOnTerminal(t *testing.T) {
	w := on(t, "apptainer")
	w.StandIn()
	w.Write("task", `printf '%s\n' '{"kind":"say","words":"plain\u001b[2Jwords"}'`)
	terminal := w.Terminal()
	terminal.Type("agent-container --prompt-file task")
	terminal.Await(`plain\x1b[2Jwords` + "\ndone in ")
}

func TestCompletion(t *testing.T) {
	w := on(t, "apptainer")
	w.Write("some-file", "")
	for shell, start := range map[string]string{
		"bash": `source <(agent-container completion bash); echo ready-$((1+1))`,
		"zsh":  `echo 'autoload compinit; compinit -u; source <(agent-container completion zsh); echo ready-$((1+1))' > ~/.zshrc; zsh -d`,
		"fish": `fish -N -C 'agent-container completion fish | source; echo ready-(math 1+1)'`,
	} {
		lab.Need(t, lab.Have(shell), shell)
		terminal := w.Terminal()
		terminal.Type(start)
		terminal.Await("ready-2")
		terminal.Paste("agent-container ")
		for _, word := range [][2]string{{"clau", "claude"}, {"--netw", "--network"}, {"allowl", "allowlist"}, {"--prompt-f", "--prompt-file"}, {"some-f", "some-file"}} {
			terminal.Paste(word[0])
			terminal.Press("Tab")
			terminal.Await(" " + word[1])
		}
	}
}
