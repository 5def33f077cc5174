package plan

import (
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/agent-container/agent-container/config"
)

func TestProviderAndKeyFollowTheBareAgent(t *testing.T) {
	const gateway, key = " ANTHROPIC_BASE_URL=http://gateway.test", " ANTHROPIC_API_KEY=k"
	headless := Task{Prompt: "hello"}
	for _, c := range []struct {
		agent, exported, listed string
		task                    Task
		signedIn                bool
		brokered, stopsFor      string
	}{
		{agent: "claude", exported: "CLAUDE_CODE_USE_BEDROCK=True" + key, stopsFor: "CLAUDE_CODE_USE_BEDROCK"},
		{agent: "claude", exported: "CLAUDE_CODE_USE_VERTEX=1", signedIn: true, stopsFor: "CLAUDE_CODE_USE_VERTEX"},
		{agent: "claude", exported: "CLAUDE_CODE_USE_BEDROCK=0 CLAUDE_CODE_USE_FOUNDRY=false" + key, brokered: "ANTHROPIC_API_KEY"},
		{agent: "claude", exported: "CLAUDE_CODE_USE_BEDROCK=1" + key + gateway, listed: "CLAUDE_CODE_USE_BEDROCK"},
		{agent: "claude", exported: key, listed: "CLAUDE_CODE_USE_BEDROCK=1"},
		{agent: "claude", exported: "CLAUDE_CODE_USE_BEDROCK=1" + key, listed: "CLAUDE_CODE_USE_BEDROCK=", brokered: "ANTHROPIC_API_KEY"},
		{agent: "claude", exported: "CLAUDE_CODE_USE_BEDROCK=1" + key, task: Task{Exec: true}},
		{agent: "claude", exported: "CLAUDE_CODE_USE_BEDROCK=1" + gateway, task: Task{Login: true}},
		{agent: "claude", exported: "ANTHROPIC_AUTH_TOKEN=t" + key + gateway, signedIn: true, brokered: "ANTHROPIC_AUTH_TOKEN"},
		{agent: "claude", exported: key, signedIn: true, task: headless, brokered: "ANTHROPIC_API_KEY"},
		{agent: "claude", exported: key, signedIn: true},
		{agent: "claude", exported: gateway, stopsFor: "ANTHROPIC_BASE_URL"},
		{agent: "claude", exported: gateway, signedIn: true, stopsFor: "ANTHROPIC_BASE_URL"},
		{agent: "claude", exported: gateway, signedIn: true, listed: "ANTHROPIC_BASE_URL"},
		{agent: "codex", exported: "OPENAI_BASE_URL=http://gateway.test"},
		{agent: "codex", exported: "OPENAI_API_KEY=k CODEX_API_KEY=k", brokered: "CODEX_API_KEY"},
		{agent: "copilot", exported: "COPILOT_PROVIDER_BASE_URL=http://gateway.test", stopsFor: "COPILOT_PROVIDER_BASE_URL"},
		{agent: "opencode", exported: "GITHUB_TOKEN=t" + key, listed: "GITHUB_TOKEN", brokered: "ANTHROPIC_API_KEY"},
	} {
		const login = "home/.data/ac/homes/default/claude/.claude/.credentials.json"
		f := newFixture(t, login)
		if c.signedIn && os.WriteFile(f.root+"/"+login, []byte(`{"claudeAiOauth": {"accessToken": "made-up"}}`), 0o600) != nil {
			t.Fatal("cannot sign in")
		}
		for variable := range strings.FieldsSeq(c.exported) {
			name, value, _ := strings.Cut(variable, "=")
			f.host.Env[name] = value
		}
		p, err := f.plan(config.Settings{Agent: c.agent, EnvVars: strings.Fields(c.listed)}, c.task)
		if err != nil {
			t.Fatal(err)
		}
		var brokered []string
		for _, listener := range p.Listeners[1:] {
			brokered = append(brokered, listener.Broker.Name)
		}
		if strings.Join(brokered, " ") != c.brokered || (p.Stop != nil) != (c.stopsFor != "") || p.Stop != nil && !strings.Contains(p.Stop.Error(), "--env-var "+c.stopsFor) {
			t.Errorf("%+v brokers %v, and stops with %v", c, brokered, p.Stop)
		}
	}
}

func TestListedKeyOfAnotherVendorGetsItsCalls(t *testing.T) {
	p, _ := newFixture(t).mustPlan(t, config.Settings{Agent: "claude", EnvVars: config.List{"OPENAI_API_KEY=made-up"}})
	if calls := p.Listeners[1].Broker.Calls; !slices.Contains(calls, "POST /responses") || !slices.Contains(calls, "POST /chat/completions") || slices.Contains(calls, "POST /v1/messages") {
		t.Errorf("got %v", calls)
	}
}
