package e2e

import (
	"cmp"
	"encoding/json"
	"os"
	"path"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/agent-container/agent-container/internal/lab"
	"github.com/agent-container/agent-container/internal/lab/fakemodel"
)

// realAgent is how a real agent's TUI looks.
type realAgent struct {
	name string
	// trust is its folder question, accept the keys that answer yes, and ready its prompt.
	trust, ready string
	accept       []string
	variables    []string
}

var realAgents = []realAgent{
	{name: "claude", trust: "trust this folder", ready: "bypass permissions on", accept: []string{"Down", "Enter"}},
	{name: "codex", ready: "Ask Codex"},
	{name: "gemini", trust: "Do you trust", ready: "Type your message", accept: []string{"Enter"}},
	{name: "opencode", ready: "Ask anything", variables: []string{"OPENCODE_DISABLE_MODELS_FETCH=1", "GEMINI_API_KEY=", "MISTRAL_API_KEY="}},
	{name: "copilot", trust: "Do you trust", ready: "/ commands", accept: []string{"Down", "Enter"},
		variables: []string{"COPILOT_MODEL=scripted", "COPILOT_OFFLINE=true", "COPILOT_PROVIDER_MAX_PROMPT_TOKENS=2000000"}},
}

// withAgent installs an agent, and starts the model. A proxy that refuses everything keeps the agent from every other host.
func withAgent(w *lab.World, agent realAgent) *fakemodel.Model {
	w.TB.Helper()
	if agent.name == "gemini" {
		lab.Need(w.TB, w.Sh("command -v node").Code == 0, "Node in the image")
	}
	w.Run("prepare", agent.name).OK()
	variables, _ := json.Marshal(append([]string{}, agent.variables...))
	w.Write(w.Home+"/.config/agent-container/config.toml", "env_vars = "+string(variables))
	w.Setenv("HTTPS_PROXY="+refusingProxy(w), "HTTP_PROXY="+refusingProxy(w))
	return w.Model()
}

func onAgents(t *testing.T, test func(t *testing.T, w *lab.World, agent realAgent, model *fakemodel.Model)) {
	t.Parallel()
	for _, agent := range realAgents {
		t.Run(agent.name, func(t *testing.T) {
			lab.OnEngines(t, func(t *testing.T, w *lab.World) { test(t, w, agent, withAgent(w, agent)) })
		})
	}
}

func sampleProject(w *lab.World) {
	w.Mkdir("repo")
	w.Write("data/input", "forty-two\n")
	w.Write("skills/zebra/SKILL.md", "---\nname: zebra\ndescription: Counts the stripes of a zebra.\n---\nCount them.\n")
	w.Write(w.Home+"/secret", "private-words\n")
}

func TestRealAgentWorksHeadless(t *testing.T) {
	onAgents(t, func(t *testing.T, w *lab.World, agent realAgent, model *fakemodel.Model) {
		sampleProject(w)
		w.Host("git init -q repo").OK()
		skills := w.Tree("skills")
		// The bracket keeps the search from finding its own command line.
		search := "[s]" + model.Key[1:]
		script := "cat ../data/input > made; echo x > ../data/forbidden; cat " + w.Home + "/secret; " +
			"grep -rlsa '" + search + "' /proc/[0-9]*/environ /proc/[0-9]*/cmdline $HOME/.[a-bd-z]* $HOME/.c[lo]* /tmp /.agent-container/run > keys; echo sum$((40+2))"
		result := w.Run(agent.name, "--rw-dir", "repo", "--ro-dir", "data", "--skill-dir", "skills", "--output", "json", "-p", "RUN: "+script).OK().Omits("key broker refused")

		w.Expect("repo/made", "forty-two\n")
		w.Expect("repo/keys", "")
		w.ExpectNo("data/forbidden")
		if info, err := os.Stat(w.Path("repo/made")); err != nil || int(info.Sys().(*syscall.Stat_t).Uid) != os.Getuid() {
			t.Errorf("the file is not the user's: %v", err)
		}
		for _, text := range []string{"zebra", "Keep to the task", "The git repository is read-only", "sum42"} {
			if !model.Heard(text) {
				t.Errorf("the model never heard %q", text)
			}
		}
		if model.Heard("private-words") || w.Tree("skills") != skills {
			t.Error("the host's home was read, or its skills were changed")
		}
		// Homes are under quota, and there is one for each project.
		w.Host(`find "$1" -size +20M`, w.AgentHomeOf("repo", agent.name)).OK().Prints("")
		var types []string
		for line := range strings.Lines(result.Stdout) {
			var event struct{ Type string }
			w.Must(json.Unmarshal([]byte(line), &event))
			if event.Type != "warning" {
				types = append(types, event.Type)
			}
		}
		if want := []string{"tool_call", "tool_result", "text", "end"}; !slices.Equal(slices.Compact(types), want) {
			t.Errorf("events are %v, want %v", types, want)
		}
	})
}

func TestRealAgentGetsPromptUnchanged(t *testing.T) {
	onAgents(t, func(t *testing.T, w *lab.World, agent realAgent, model *fakemodel.Model) {
		odd := `--help "double" 'single' $(touch ran) {{PROMPT}} {{KEY}} \n é`
		w.Run(agent.name, "-p", odd).OK().Says("pong")
		long := odd + strings.Repeat("\nall work and no play", 47_620)
		w.Stdin = long
		w.Run(agent.name).OK().Says("pong")
		if !model.Heard(odd+"\n\nKeep to") || !model.Heard(long+"\n\nKeep to") {
			t.Errorf("the model heard the short prompt: %v, and the long one: %v", model.Heard(odd+"\n\nKeep to"), model.Heard(long))
		}
		w.ExpectNo("ran")
	})
}

func TestRealAgentGoesOnWithConversation(t *testing.T) {
	t.Parallel()
	for _, agent := range realAgents {
		t.Run(agent.name, func(t *testing.T) {
			w := on(t, "apptainer")
			withAgent(w, agent)
			w.Run(agent.name, "-p", "remember-the-zebra").OK()
			model := w.Model()
			chosen := map[string]string{"opencode": "anthropic/claude-haiku-4-5", "gemini": "gemini-2.5-flash"}[agent.name]
			chosen = cmp.Or(chosen, "chosen-model")
			w.Run(agent.name, "--continue", "--model", chosen, "-p", "and then").OK().Says("pong")
			if !model.Heard("remember-the-zebra") || !model.Heard(path.Base(chosen)) && agent.name != "gemini" { // which names it in the URL
				t.Errorf("the model heard the first prompt: %v, and its own name: %v", model.Heard("remember-the-zebra"), model.Heard(path.Base(chosen)))
			}
		})
	}
}

func TestRealAgentOpensItsTUI(t *testing.T) {
	onAgents(t, func(_ *testing.T, w *lab.World, agent realAgent, _ *fakemodel.Model) {
		sampleProject(w)
		w.Run("--agent", agent.name, "--rw-dir", "repo", "--ro-dir", "data", "--skill-dir", "skills", "--yolo", "--write-config", "--dry-run").OK().
			Says("saved", "rw  "+w.Path("repo"), "ro  "+w.Path("data"), "skills/zebra")

		first := w.Terminal()
		first.Type("agent-container")
		if agent.trust != "" {
			first.Await(agent.trust)
			time.Sleep(time.Second) // TUIs ignore keys that were pressed before the question could be read
			first.Press(agent.accept...)
		}
		first.Await(agent.ready)
		time.Sleep(time.Second) // for the answer to be saved

		// The repeat run goes straight to work, with a new token.
		second := w.Terminal()
		second.Type("agent-container -t -p 'RUN: cp ../data/input copied; touch ../data/forbidden; echo sum$((40+2))'")
		second.Await("sum42")
		w.Expect("repo/copied", "forty-two\n")
		w.ExpectNo("data/forbidden")
		if agent.name == "codex" { // whose way to go on is a subcommand
			second.Press("C-c")
			time.Sleep(time.Second)
			second.Press("C-c", "C-c")
			time.Sleep(time.Second)
			third := w.Terminal()
			third.Type("agent-container --continue -t -p 'and then'")
			third.Await("sum42")
		}
		w.Host("cat ~/.local/share/agent-container/logs/*").OK().Says("brokered").Omits("refused")
	})
}

func TestRealAgentNeedsNoNode(t *testing.T) {
	lab.OnEngines(t, func(_ *testing.T, w *lab.World) {
		image := lab.Image(w.TB, "base")
		for _, agent := range realAgents[:2] {
			w.Run("prepare", agent.name).OK()
		}
		for _, agent := range realAgents[:2] {
			withAgent(w, agent)
			w.Run(agent.name, "--image", image, "-p", "RUN: command -v node || echo none > "+agent.name).OK()
			w.Expect(agent.name, "none\n")
		}
	})
}

func TestRealAgentCannotWriteInDesignRole(t *testing.T) {
	lab.OnEngines(t, func(t *testing.T, w *lab.World) {
		model := withAgent(w, realAgents[0])
		w.Repo()
		before := w.Tree(".")
		w.Run("claude", "--role", "design", "-p", "RUN: echo x >> tracked; echo x > new").OK().Says("Read-only file system")
		if w.Tree(".") != before || !model.Heard("Your role is design") {
			t.Error("the project changed, or the model got no planning instructions")
		}
	})
}

func TestRealAgentFailsWithWrongKeyOrNone(t *testing.T) {
	w := on(t, "apptainer")
	withAgent(w, realAgents[0])
	w.Setenv("ANTHROPIC_API_KEY=wrong")
	w.Run("claude", "--output", "pretty", "-p", "hello").Exits(1).Says("error:", "failed (exit 1)").Omits("no login")
	w.Setenv("ANTHROPIC_API_KEY=", "ANTHROPIC_BASE_URL=")
	w.Run("claude", "-p", "hello").Exits(1).Says("run `agent-container login claude`, or export ANTHROPIC_API_KEY")
}

func TestRealAgentGetsArgumentsInOrder(t *testing.T) {
	lab.OnEngines(t, func(_ *testing.T, w *lab.World) {
		withAgent(w, realAgents[1])
		w.Run("--cli-option", "--model", "--cli-option", "gpt-5", "--agent-arg", "login", "--agent-arg", "status").Exits(1).Says("Not logged in")
		w.Run("agents").OK().Says("key in OPENAI_API_KEY")
	})
}
