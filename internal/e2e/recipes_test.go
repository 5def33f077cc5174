package e2e

import (
	"bytes"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/agent-container/agent-container/docs"
	"github.com/agent-container/agent-container/internal/host"
	"github.com/agent-container/agent-container/internal/lab"
	"github.com/agent-container/agent-container/internal/lab/fakemodel"
)

// reply is what the model does with one of the page's prompts. It knows the answer only if the request holds needs.
type reply struct{ prompt, needs, runs, answer string }

var recipeReplies = []reply{
	{prompt: "Which word did I give you?", needs: "the word zebra", answer: "zebra"},
	{prompt: "Remember the word zebra.", answer: "I will remember it."},
	{prompt: "Say hello.", needs: "Always answer in French.", answer: "Bonjour !"},
	{prompt: "Which MCP tools do you have?", needs: "feed_your-token", answer: "I can feed the animals."},
	{prompt: "Are you there?", answer: "Yes."},
	{prompt: "Which model are you?", needs: `"model":"qwen3"`, answer: "I am Qwen."},
	{prompt: "Add a NOTES.md, and commit it.", runs: "touch NOTES.md; git add NOTES.md; git commit -qm 'Add notes'", answer: "I committed NOTES.md."},
	{prompt: "Tidy up.", runs: "rm draft.txt", answer: "I removed draft.txt."},
}

// inWords puts the page's prompts and answers around the scripted model.
func inWords(model http.Handler) http.Handler {
	scripted := regexp.MustCompile(`"(pong|DONE: (\\.|[^"\\])*)"`)
	return http.HandlerFunc(func(out http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		answer := "I do not know."
		if i := slices.IndexFunc(recipeReplies, func(r reply) bool { return bytes.Contains(body, []byte(r.prompt)) }); i >= 0 {
			if reply := recipeReplies[i]; bytes.Contains(body, []byte(reply.needs)) {
				if answer = reply.answer; reply.runs != "" {
					body = bytes.ReplaceAll(body, []byte(reply.prompt), []byte(`\nRUN: `+reply.runs+`\n`))
				}
			}
		}
		r.Body = io.NopCloser(bytes.NewReader(body))
		recorded := httptest.NewRecorder()
		model.ServeHTTP(recorded, r)
		maps.Copy(out.Header(), recorded.Header())
		out.WriteHeader(recorded.Code)
		_, _ = out.Write(scripted.ReplaceAllLiteral(recorded.Body.Bytes(), []byte(`"`+answer+`"`)))
	})
}

// transcript is the commands of a recipe's console blocks, and the output that it shows for each.
func transcript(recipe string) (commands, outputs []string) {
	for _, block := range regexp.MustCompile("(?s)```console\n(.*?)```").FindAllStringSubmatch(recipe, -1) {
		for line := range strings.Lines(block[1]) {
			if command, isCommand := strings.CutPrefix(line, "$ "); isCommand {
				commands, outputs = append(commands, command), append(outputs, "")
			} else {
				outputs[len(outputs)-1] += line
			}
		}
	}
	return commands, outputs
}

// shownOutput matches what the page shows. A line of dots stands for any lines, and a run's id for any id.
func shownOutput(shown string) *regexp.Regexp {
	pattern := regexp.MustCompile(`(?m)^\\\.\\\.\\\.\n`).ReplaceAllLiteralString(regexp.QuoteMeta(shown), `(.*\n)*`)
	const id = `\b[0-9a-f]{10}\b`
	pattern = regexp.MustCompile(id).ReplaceAllLiteralString(strings.ReplaceAll(pattern, `\.\.\.`, `.*`), id)
	return regexp.MustCompile(`\A` + regexp.MustCompile(` +`).ReplaceAllString(pattern, ` +`) + `\z`)
}

func TestRecipesWorkAsShown(t *testing.T) {
	t.Parallel()
	for _, recipe := range strings.Split(docs.Recipes, "\n## ")[1:] {
		title, _, _ := strings.Cut(recipe, "\n")
		t.Run(title, func(t *testing.T) {
			lab.OnEngines(t, func(t *testing.T, w *lab.World) { followRecipe(t, w, recipe) })
		})
	}
}

// setUpRecipe gives the world what the recipe takes for granted. It returns pairs of the page's words and the lab's.
func setUpRecipe(t *testing.T, w *lab.World, recipe string) (words []string) {
	w.Run("prepare", "claude").OK()
	w.Write(projectFile, "agent = 'claude'\n")
	w.Repo()
	words = []string{"/home/you", w.Home, "login1", host.Node()}
	t.Cleanup(func() { w.Run("stop") })
	if strings.Contains(recipe, "npm install") {
		withPackages(w)
		w.Setenv("AGENT_CONTAINER_IMAGE=" + lab.Image(w.TB, "base", "node"))
		return append(words, "typescript", "one", "tsc", "one")
	}
	w.Setenv("HTTPS_PROXY="+refusingProxy(w), "HTTP_PROXY="+refusingProxy(w))
	modelWith := func(key string) http.Handler { return inWords(&fakemodel.Model{Key: key}) }
	switch {
	case strings.Contains(recipe, "localhost:11434"):
		local := httptest.NewServer(modelWith("ollama"))
		w.TB.Cleanup(local.Close)
		return append(words, ":11434", local.URL[strings.LastIndex(local.URL, ":"):])
	case strings.Contains(recipe, "https://llm.example.edu"):
		return append(words, "https://llm.example.edu", w.Serve(modelWith("your-token")).URL)
	case strings.Contains(recipe, "zoo-server"):
		w.Write("zoo-server", mcpServer)
		w.Setenv("PATH=" + filepath.Dir(bareProgram(t, "claude")) + ":" + w.Getenv("PATH"))
	}
	w.Setenv("ANTHROPIC_BASE_URL="+w.Serve(modelWith("sk-made-up")).URL, "ANTHROPIC_API_KEY=sk-made-up")
	return words
}

func followRecipe(t *testing.T, w *lab.World, recipe string) {
	commands, outputs := transcript(strings.NewReplacer(setUpRecipe(t, w, recipe)...).Replace(recipe))
	if len(commands) == 0 {
		t.Fatal("the recipe has no commands")
	}
	prelude := []string{"set -o pipefail; exec 2>&1\n"}
	for i, command := range commands {
		var got string
		switch {
		case strings.HasPrefix(command, "export "):
			prelude = append(prelude, command)
		case strings.HasPrefix(command, "agent-container attach "):
			got = attachAndLeave(w, command)
		default:
			got = w.Host(strings.Join(prelude, "") + command).OK().Stdout
		}
		if !shownOutput(outputs[i]).MatchString(got) {
			t.Errorf("$ %s%s\nbut the page shows\n%s", command, got, outputs[i])
		}
	}
}

// attachAndLeave waits for the agent's screen, presses Ctrl-\, and returns the screen up to the shell's next prompt.
func attachAndLeave(w *lab.World, command string) string {
	terminal := w.Terminal()
	terminal.Type(strings.TrimSpace(command) + "; echo left$?")
	terminal.Await(realAgents[0].trust)
	terminal.Press(`C-\`)
	terminal.Await("left0")
	screen, _, _ := strings.Cut(terminal.Screen(), "left0")
	return screen
}
