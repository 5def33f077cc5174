package plan

import (
	"fmt"
	"strings"
	"testing"

	"github.com/agent-container/agent-container/config"
	"github.com/agent-container/agent-container/vendors"
)

func TestModelAndConversationReachTheAgent(t *testing.T) {
	f := newFixture(t)
	f.catalog = append(f.catalog, &vendors.Vendor{Name: "plain", State: ".plain"})
	for _, c := range []struct {
		agent, model string
		task         Task
		want         string
	}{
		{"claude", "opus", Task{Continue: true}, "claude --model=opus --continue]"},
		{"claude", "opus", Task{Model: "haiku", Resume: new("{{HOME}}")}, "claude --model=haiku --resume={{HOME}}]"},
		{"claude", "opus", Task{Args: []string{"--model", "haiku"}, Resume: new("")}, "claude --model haiku --resume]"},
		{"codex", "", Task{Prompt: "x", Resume: new("12")}, "exec --skip-git-repo-check resume 12 -]"},
		{"vibe", "small", Task{}, "VIBE_ACTIVE_MODEL=small"},
		{"codex", "", Task{Prompt: "x", Resume: new("")}, "use --resume ID"},
		{"opencode", "", Task{Resume: new("")}, "use --resume ID"},
		{"plain", "", Task{Continue: true}, "drop --continue"},
		{"plain", "opus", Task{}, "drop --model"},
	} {
		p, err := f.plan(config.Settings{Agent: c.agent, Model: c.model}, c.task)
		got := fmt.Sprint(err)
		if err == nil {
			command, _ := p.Command(make([]uint16, len(p.Listeners)))
			got = fmt.Sprint(command.Argv, command.Env)
		}
		if !strings.Contains(got, c.want) {
			t.Errorf("%+v gives %s", c, got)
		}
	}
}
