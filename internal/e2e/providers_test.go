package e2e

import (
	"bytes"
	"cmp"
	"io"
	"maps"
	"net/http"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/tidwall/gjson"

	"github.com/agent-container/agent-container/internal/lab"
)

// providers stands in for every provider, each under a path of its own. It notes where the prompt arrives, and with what.
type providers struct {
	mu       sync.Mutex
	arrivals []string
	// first is all of the first such request but its text.
	first string
}

const tracedPrompt = "count-the-zebras"

func (p *providers) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.Header.Get("Upgrade") != "" { // makes Codex fall back from a WebSocket at once
		w.WriteHeader(http.StatusUpgradeRequired)
		return
	}
	if body, _ := io.ReadAll(r.Body); bytes.Contains(body, []byte(tracedPrompt)) {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.first = cmp.Or(p.first, outline(r, body))
		// Where two credentials are sent, the first is the one that a gateway asked for.
		key := cmp.Or(r.Header.Get("Authorization"), r.Header.Get("X-Api-Key"), r.Header.Get("X-Goog-Api-Key"), r.Header.Get("Api-Key"), "none")
		p.arrivals = append(p.arrivals, strings.Split(r.URL.Path, "/")[1]+" "+strings.TrimPrefix(key, "Bearer "))
	}
	http.Error(w, `{"error":{"message":"no model here"}}`, http.StatusBadRequest)
}

// outline gives a request's address, model and headers, but for those that name a conversation, a system or a version.
func outline(r *http.Request, body []byte) string {
	lines := []string{r.Host + strings.ReplaceAll(r.URL.RequestURI(), "%3A", ":"), "model " + gjson.GetBytes(body, "model").String()}
	varies := regexp.MustCompile(`(?i)-id$|metadata|user-agent|^version|content-length|connection|accept-encoding`)
	for _, name := range slices.Sorted(maps.Keys(r.Header)) {
		// Beside a gateway's token, bare Claude also sends a personal key, which the broker keeps back.
		if !varies.MatchString(name) && (name != "X-Api-Key" || r.Header.Get("Authorization") == "") {
			lines = append(lines, name+": "+strings.Join(r.Header[name], ","))
		}
	}
	return strings.Join(lines, "\n")
}

func (p *providers) heard() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return strings.Join(slices.Compact(slices.Sorted(slices.Values(p.arrivals))), ", ")
}

// choice is a set of exported variables, and a file of the user's, in which @ is the providers' address.
type choice struct {
	agent, exported string
	file, content   string
	signedIn        bool
	// goesTo is the provider and the credential that the bare agent picks.
	goesTo string
	// listed, if the run stops, are the variables that make it go on; the first is the reason.
	listed string
}

const viaGateway = " ANTHROPIC_BASE_URL=@/gateway ANTHROPIC_API_KEY=personal"

var choices = map[string]choice{
	"bedrock": {
		agent: "claude", exported: "CLAUDE_CODE_USE_BEDROCK=1 ANTHROPIC_BEDROCK_BASE_URL=@/bedrock AWS_BEARER_TOKEN_BEDROCK=aws AWS_REGION=us-east-1" + viaGateway,
		goesTo: "bedrock aws",
	},
	"bedrock with an ARN": {
		agent: "claude", exported: "CLAUDE_CODE_USE_BEDROCK=1 ANTHROPIC_BEDROCK_BASE_URL=@/bedrock AWS_BEARER_TOKEN_BEDROCK=aws " +
			"ANTHROPIC_MODEL=arn:aws:bedrock:us-east-1:1:application-inference-profile/abc", goesTo: "bedrock aws",
	},
	"vertex behind a gateway": {
		agent: "claude", exported: "CLAUDE_CODE_USE_VERTEX=1 CLAUDE_CODE_SKIP_VERTEX_AUTH=1 ANTHROPIC_VERTEX_BASE_URL=@/vertex ANTHROPIC_VERTEX_PROJECT_ID=lab " +
			"CLOUD_ML_REGION=global ANTHROPIC_AUTH_TOKEN=token", goesTo: "vertex token",
	},
	"gateway in the settings": {
		agent: "claude", exported: "ANTHROPIC_API_KEY=personal", file: ".claude/settings.json", goesTo: "uni token",
		content: `{"env": {"ANTHROPIC_BASE_URL": "@/uni", "ANTHROPIC_AUTH_TOKEN": "token", "ANTHROPIC_MODEL": "uni-large",
			"ANTHROPIC_CUSTOM_HEADERS": "X-Team: genomics\nX-Portal-Key: portal"}}`,
	},
	"provider in the settings": {
		agent: "codex", exported: "OPENAI_API_KEY=personal UNI_KEY=uni PORTAL=portal", file: ".codex/config.toml", goesTo: "uni uni",
		content: "model = 'uni-large'\nmodel_provider = 'uni'\n[model_providers.uni]\nname = 'Uni'\nbase_url = '@/uni'\nenv_key = 'UNI_KEY'\n" +
			"query_params = { api-version = '2025-04-01' }\nhttp_headers = { X-Team = 'genomics' }\nenv_http_headers = { X-Portal-Key = 'PORTAL' }",
	},
	"local server": {
		agent: "codex", exported: "OPENAI_API_KEY=personal CODEX_OSS_BASE_URL=@/local", file: ".codex/config.toml", goesTo: "local none",
		content: "model = 'small'\nmodel_provider = 'ollama'",
	},
	"bedrock in the settings": {
		agent: "codex", exported: "AWS_BEARER_TOKEN_BEDROCK=aws AWS_REGION=us-east-1", file: ".codex/config.toml", goesTo: "bedrock aws",
		content: "model_provider = 'amazon-bedrock'\nmodel_providers.amazon-bedrock.base_url = '@/bedrock'",
	},
	"azure": {agent: "copilot", exported: "COPILOT_PROVIDER_TYPE=azure COPILOT_PROVIDER_BASE_URL=@ COPILOT_PROVIDER_API_KEY=azure", goesTo: "openai azure"},
	"foundry": {
		agent: "claude", exported: "CLAUDE_CODE_USE_FOUNDRY=true ANTHROPIC_FOUNDRY_BASE_URL=@/foundry ANTHROPIC_FOUNDRY_API_KEY=azure" + viaGateway,
		goesTo: "foundry azure",
	},
	"bedrock off":        {agent: "claude", exported: "CLAUDE_CODE_USE_BEDROCK=0" + viaGateway, goesTo: "gateway personal"},
	"token and key":      {agent: "claude", exported: "ANTHROPIC_AUTH_TOKEN=token" + viaGateway, goesTo: "gateway token"},
	"login and key":      {agent: "claude", exported: viaGateway, signedIn: true, goesTo: "gateway personal"},
	"login and base URL": {agent: "claude", exported: "ANTHROPIC_BASE_URL=@/gateway", signedIn: true, goesTo: "gateway login"},
	"two keys":           {agent: "codex", exported: "OPENAI_BASE_URL=@/gateway OPENAI_API_KEY=personal CODEX_API_KEY=codex OPENAI_PROJECT=lab", goesTo: "gateway codex"},
	"vertex": {
		agent: "gemini", exported: "GOOGLE_GENAI_USE_VERTEXAI=true GOOGLE_VERTEX_BASE_URL=@/vertex GOOGLE_API_KEY=google GEMINI_API_KEY=personal",
		goesTo: "vertex google",
	},
	"bearer token": {
		agent: "copilot", exported: "COPILOT_PROVIDER_BASE_URL=@/gateway COPILOT_PROVIDER_API_KEY=personal COPILOT_PROVIDER_BEARER_TOKEN=token", goesTo: "gateway token",
	},
	"another provider": {agent: "opencode", exported: "AWS_BEARER_TOKEN_BEDROCK=aws AWS_REGION=us-east-1" + viaGateway, goesTo: "bedrock aws", listed: "AWS_BEARER_TOKEN_BEDROCK"},
}

// bareArgs start each agent headless. Codex reads its base URL only from its settings.
var bareArgs = map[string]string{
	"claude": "-p", "codex": `exec --skip-git-repo-check -c openai_base_url="@/gateway" -c features.enable_request_compression=false -`,
	"gemini": "--skip-trust", "copilot": "--silent", "opencode": "run",
}

// destination runs a command until its prompt has arrived, and says where and how.
func destination(w *lab.World, server *providers, argv ...string) (heard, request string) {
	run := w.Command(argv...)
	run.Stdin, run.SysProcAttr = strings.NewReader(tracedPrompt), &syscall.SysProcAttr{Setpgid: true}
	w.Must(run.Start())
	ended := make(chan lab.Result, 1)
	go func() { ended <- run.Result() }()
	lab.Eventually(w.TB, "the prompt arrives from "+argv[0], func() bool { return server.heard() != "" || len(ended) > 0 })
	if len(ended) == 0 { // some agents retry for minutes
		_ = syscall.Kill(-run.Process.Pid, syscall.SIGTERM)
	}
	result := <-ended
	heard = cmp.Or(server.heard(), "nowhere: "+result.String())
	server.mu.Lock()
	defer server.mu.Unlock()
	request, server.arrivals, server.first = server.first, nil, ""
	return heard, request
}

func TestProviderIsTheBareAgents(t *testing.T) {
	t.Parallel()
	for name, c := range choices {
		t.Run(c.agent+" "+name, func(t *testing.T) { lab.OnEngines(t, c.check) })
	}
}

func (c choice) check(t *testing.T, w *lab.World) {
	agent := realAgents[slices.IndexFunc(realAgents, func(a realAgent) bool { return a.name == c.agent })]
	model := withAgent(w, agent)
	for _, variable := range model.Env("") {
		name, _, _ := strings.Cut(variable, "=")
		w.Env = slices.DeleteFunc(w.Env, func(set string) bool { return strings.HasPrefix(set, name+"=") })
	}
	server := &providers{}
	address := w.Serve(server).Listener.Addr().String()
	expand := func(text string) []string { return strings.Fields(strings.ReplaceAll(text, "@", "http://"+address)) }
	w.Setenv(expand(c.exported + " NO_PROXY=127.0.0.2 AWS_EC2_METADATA_DISABLED=true METADATA_SERVER_DETECTION=none")...)
	w.Write("opencode.json", `{"provider": {"amazon-bedrock": {"options": {"endpoint": "http://`+address+`/bedrock"}}}}`)
	bareHome := w.Outside
	for _, home := range []string{bareHome, w.Home} {
		if c.file != "" {
			w.Write(home+"/"+c.file, strings.ReplaceAll(c.content, "@", "http://"+address))
		}
	}
	if c.signedIn {
		for _, home := range []string{bareHome, w.AgentHome(c.agent)} {
			w.Write(home+"/.claude/.credentials.json", `{"claudeAiOauth": {"accessToken": "login", "expiresAt": 9999999999999, "scopes": ["user:inference"]}}`)
		}
	}

	bare := slices.Concat([]string{"env", "HOME=" + bareHome}, agent.variables, []string{bareProgram(t, c.agent)}, expand(bareArgs[c.agent]))
	got, bareRequest := destination(w, server, bare...)
	if got != c.goesTo {
		t.Fatalf("the bare agent went to %q, not %q", got, c.goesTo)
	}

	args := []string{c.agent}
	if listed := strings.Fields(c.listed); len(listed) > 0 {
		w.Run(append(args, "-p", tracedPrompt)...).Refused(listed[0]+" is exported", "--env-var "+listed[0])
		w.Run(append(args, "--dry-run")...).OK().Says("the run would stop")
		w.Sh("echo $ANTHROPIC_AUTH_TOKEN$ANTHROPIC_API_KEY$GEMINI_API_KEY", "--agent", c.agent).OK().Prints("\n")
		if heard := server.heard(); heard != "" {
			t.Errorf("a run that stopped went to %q", heard)
		}
		args = append(args, "--allow-host", address)
		for _, name := range listed {
			args = append(args, "--env-var", name)
		}
	}
	got, request := destination(w, server, append([]string{lab.Binary}, args...)...)
	if got != c.goesTo {
		t.Errorf("the sandboxed agent went to %q, not %q", got, c.goesTo)
	}
	if (c.agent == "claude" || c.agent == "codex") && request != bareRequest {
		t.Errorf("the sandboxed agent sent\n%s\nand the bare one\n%s", request, bareRequest)
	}
	if c.listed == "" {
		w.Run(c.agent, "--dry-run").OK().Says("endpoint", "http://"+address)
	}
}

// bareProgram is an agent that has been prepared, to be run on the host.
func bareProgram(t *testing.T, agent string) string {
	programs, _ := filepath.Glob(lab.Cache + "/agents/" + agent + "-*/v-*/bin/" + agent)
	lab.Need(t, len(programs) > 0 && (agent != "gemini" || lab.Have("node")), "a way to run "+agent+" on the host")
	return programs[0]
}
