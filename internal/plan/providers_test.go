package plan

import (
	"cmp"
	"fmt"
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
		{agent: "claude", exported: gateway, brokered: "ANTHROPIC_BASE_URL"},
		{agent: "claude", exported: gateway, signedIn: true, brokered: "ANTHROPIC_BASE_URL"},
		{agent: "claude", exported: gateway, signedIn: true, listed: "ANTHROPIC_BASE_URL"},
		{agent: "codex", exported: "OPENAI_BASE_URL=http://gateway.test"},
		{agent: "codex", exported: "OPENAI_API_KEY=k CODEX_API_KEY=k", brokered: "CODEX_API_KEY"},
		{agent: "copilot", exported: "COPILOT_PROVIDER_BASE_URL=http://gateway.test", brokered: "COPILOT_PROVIDER_BASE_URL"},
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

func TestEndpointAndWayThere(t *testing.T) {
	const (
		bedrock = "CLAUDE_CODE_USE_BEDROCK=1 AWS_REGION=eu-west-1 "
		claude  = ".claude/settings.json="
		codex   = ".codex/config.toml=model_provider = 'uni'\n[model_providers.uni]\nbase_url = 'https://llm.uni.test/v1'\n"
	)
	for _, c := range []struct {
		agent, exported, file string
		flags                 config.Settings
		// want and never are looked for in a summary of the plan. No secret gets inside unless it is wanted there.
		want, never string
	}{
		{agent: "claude", exported: bedrock + "AWS_BEARER_TOKEN_BEDROCK=SECRET", want: "at https://bedrock-runtime.eu-west-1.amazonaws.com stop <nil>"},
		{agent: "claude", exported: bedrock + "AWS_BEARER_TOKEN_BEDROCK=SECRET", flags: config.Settings{EnvVars: config.List{"AWS_REGION=elsewhere.test/"}}, want: "goes only to the AWS_REGION"},
		{agent: "claude", exported: bedrock + "AWS_BEARER_TOKEN_BEDROCK=SECRET", flags: config.Settings{EnvVars: config.List{"AWS_BEARER_TOKEN_BEDROCK"}}, want: "BEDROCK=SECRET"},
		{agent: "claude", exported: bedrock + "AWS_ACCESS_KEY_ID=a AWS_SECRET_ACCESS_KEY=SECRET", want: "add --env-var AWS_ACCESS_KEY_ID --env-var AWS_SECRET_ACCESS_KEY;"},
		{agent: "claude", exported: bedrock, file: ".aws/credentials=", flags: config.Settings{AuthPaths: config.List{"~/.aws"}}, want: "bedrock-runtime.eu-west-1.amazonaws.com] [] stop-free"},
		{agent: "claude", exported: "CLAUDE_CODE_USE_VERTEX=1 CLOUD_ML_REGION=global", want: "at https://aiplatform.googleapis.com/v1 stop claude would use Vertex AI"},
		{agent: "claude", exported: "CLAUDE_CODE_USE_FOUNDRY=1 ANTHROPIC_FOUNDRY_RESOURCE=lab ANTHROPIC_FOUNDRY_API_KEY=SECRET", want: "at https://lab.services.ai.azure.com/anthropic", never: "RESOURCE="},
		{agent: "claude", exported: "ANTHROPIC_API_KEY=SECRET", want: "cannot fetch settings that an organisation manages"},
		{agent: "claude", exported: "ANTHROPIC_API_KEY=SECRET", flags: config.Settings{Keys: config.KeysInside}, want: "ANTHROPIC_API_KEY=SECRET", never: "ANTHROPIC_BASE_URL"},
		{agent: "claude", exported: "ANTHROPIC_API_KEY=k ANTHROPIC_BASE_URL=http://localhost:4000", flags: config.Settings{Keys: config.KeysInside}, want: "port 4000"},
		{agent: "claude", exported: "ANTHROPIC_BASE_URL=http://localhost:4000", flags: config.Settings{Network: config.NetworkNone}, never: "4000"},
		{agent: "claude", exported: "ANTHROPIC_CUSTOM_HEADERS=X-Key:SECRET", want: "add --keys inside"},
		{agent: "claude", file: claude + `{"env": {"ANTHROPIC_BASE_URL": "https://me:SECRET@uni.test", "ANTHROPIC_AUTH_TOKEN": "SECRET"}}`, want: "at https://uni.test stop <nil>"},
		{agent: "claude", file: claude + `{"env": {"ANTHROPIC_BASE_URL": "https://uni.test"}}`, flags: config.Settings{InheritConfig: new(false)}, never: "uni.test"},
		{agent: "claude", file: claude + `{"env": {"ANTHROPIC_BASE_URL": "https://uni.test"}}`, flags: config.Settings{AgentStateDir: "~/.claude"}, never: "uni.test"},
		{agent: "claude", file: claude + `{"env": {"ANTHROPIC_BASE_URL": SECRET}}`, want: "settings.json: line 1 is not valid JSON; it may choose a provider"},
		{agent: "claude", file: claude + `{"theme": `, want: "stop-free [/"},
		{agent: "claude", file: claude + `{"apiKeyHelper": "pass show key"}`, want: "export what it prints as ANTHROPIC_AUTH_TOKEN"},
		{agent: "codex", exported: "OPENAI_API_KEY=SECRET", file: codex + "env_key = 'UNI_KEY'", want: "to use it, export UNI_KEY"},
		{agent: "codex", file: codex + "experimental_bearer_token = 'SECRET'\nhttp_headers = { X-Key = 'SECRET' }", want: "at https://llm.uni.test/v1 stop <nil>"},
		{agent: "codex", file: codex + "query_params = { key = 'SECRET' }", want: "send it as a header"},
		{agent: "codex", file: ".codex/lab.config.toml=model_provider = 'ollama'", flags: config.Settings{CLIOptions: config.List{"--profile=lab"}}, want: "at http://localhost:11434/v1"},
		{agent: "gemini", file: ".gemini/.env=GOOGLE_GENAI_USE_VERTEXAI=true\nGOOGLE_API_KEY=SECRET", want: "at https://aiplatform.googleapis.com stop <nil>"},
		{agent: "opencode", file: `.config/opencode/opencode.jsonc={"provider": {"uni": {}}, /* mine */}`, want: "to use them, add --inherit-config"},
	} {
		name, content, _ := strings.Cut(cmp.Or(c.file, "none="), "=")
		f := newFixture(t, "home/"+name)
		if err := os.WriteFile(f.root+"/home/"+name, []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
		for variable := range strings.FieldsSeq(c.exported) {
			name, value, _ := strings.Cut(variable, "=")
			f.host.Env[name] = value
		}
		c.flags.Agent = c.agent
		p, err := f.plan(c.flags, Task{})
		got := fmt.Sprint(err)
		if err == nil {
			command, _ := p.Command(make([]uint16, len(p.Listeners)))
			got = fmt.Sprintf("at %s stop %v; %v %v %s %v %v %v %v", p.Endpoint, p.Stop, p.Policy.PublicHosts, p.Policy.Hosts,
				map[bool]string{true: "stop-free"}[p.Stop == nil], p.Notes, p.Details, command.Argv, command.Env)
			for _, listener := range p.Listeners {
				got += fmt.Sprint(" port ", listener.HostPort)
			}
		}
		if !strings.Contains(got, c.want) || c.never != "" && strings.Contains(got, c.never) || strings.Contains(strings.ReplaceAll(got, "AWS_SECRET", ""), "SECRET") != strings.HasSuffix(c.want, "=SECRET") {
			t.Errorf("%s with %q and %q gives %s", c.agent, c.exported, c.file, got)
		}
	}
}

func TestListedKeyOfAnotherVendorGetsItsCalls(t *testing.T) {
	p, _ := newFixture(t).mustPlan(t, config.Settings{Agent: "claude", EnvVars: config.List{"OPENAI_API_KEY=made-up"}})
	if calls := p.Listeners[1].Broker.Calls; !slices.Contains(calls, "POST /responses") || !slices.Contains(calls, "POST /chat/completions") || slices.Contains(calls, "POST /v1/messages") {
		t.Errorf("got %v", calls)
	}
}
