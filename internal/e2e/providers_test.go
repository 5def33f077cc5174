package e2e

import (
	"bytes"
	"cmp"
	"io"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/agent-container/agent-container/internal/lab"
)

// providers stands in for every provider, each under a path of its own. It notes where the prompt arrives, and with what.
type providers struct {
	mu       sync.Mutex
	arrivals []string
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
		// Where two credentials are sent, the first is the one that a gateway asked for.
		for _, header := range []string{"Authorization", "X-Api-Key", "X-Goog-Api-Key"} {
			if value := r.Header.Get(header); value != "" {
				p.arrivals = append(p.arrivals, strings.Split(r.URL.Path, "/")[1]+" "+strings.TrimPrefix(value, "Bearer "))
				break
			}
		}
	}
	http.Error(w, `{"error":{"message":"no model here"}}`, http.StatusBadRequest)
}

func (p *providers) heard() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return strings.Join(slices.Compact(slices.Sorted(slices.Values(p.arrivals))), ", ")
}

// choice is a set of exported variables, in which @ is the providers' address.
type choice struct {
	agent, exported string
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
		goesTo: "bedrock aws", listed: "CLAUDE_CODE_USE_BEDROCK ANTHROPIC_BEDROCK_BASE_URL AWS_BEARER_TOKEN_BEDROCK",
	},
	"foundry": {
		agent: "claude", exported: "CLAUDE_CODE_USE_FOUNDRY=true ANTHROPIC_FOUNDRY_BASE_URL=@/foundry ANTHROPIC_FOUNDRY_API_KEY=azure" + viaGateway,
		goesTo: "foundry azure", listed: "CLAUDE_CODE_USE_FOUNDRY ANTHROPIC_FOUNDRY_BASE_URL ANTHROPIC_FOUNDRY_API_KEY",
	},
	"bedrock off":        {agent: "claude", exported: "CLAUDE_CODE_USE_BEDROCK=0" + viaGateway, goesTo: "gateway personal"},
	"token and key":      {agent: "claude", exported: "ANTHROPIC_AUTH_TOKEN=token" + viaGateway, goesTo: "gateway token"},
	"login and key":      {agent: "claude", exported: viaGateway, signedIn: true, goesTo: "gateway personal"},
	"login and base URL": {agent: "claude", exported: "ANTHROPIC_BASE_URL=@/gateway", signedIn: true, goesTo: "gateway login", listed: "ANTHROPIC_BASE_URL"},
	"two keys":           {agent: "codex", exported: "OPENAI_BASE_URL=@/gateway OPENAI_API_KEY=personal CODEX_API_KEY=codex", goesTo: "gateway codex"},
	"vertex": {
		agent: "gemini", exported: "GOOGLE_GENAI_USE_VERTEXAI=true GOOGLE_VERTEX_BASE_URL=@/vertex GOOGLE_API_KEY=google GEMINI_API_KEY=personal",
		goesTo: "vertex google", listed: "GOOGLE_GENAI_USE_VERTEXAI GOOGLE_VERTEX_BASE_URL GOOGLE_API_KEY",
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

// destination runs a command until its prompt has arrived, and says where.
func destination(w *lab.World, server *providers, argv ...string) string {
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
	heard := cmp.Or(server.heard(), "nowhere: "+result.String())
	server.mu.Lock()
	defer server.mu.Unlock()
	server.arrivals = nil
	return heard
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
	if c.signedIn {
		for _, home := range []string{bareHome, w.AgentHome(c.agent)} {
			w.Write(home+"/.claude/.credentials.json", `{"claudeAiOauth": {"accessToken": "login", "expiresAt": 9999999999999, "scopes": ["user:inference"]}}`)
		}
	}

	programs, _ := filepath.Glob(lab.Cache + "/agents/" + c.agent + "-*/v-*/bin/" + c.agent)
	lab.Need(t, len(programs) > 0 && (c.agent != "gemini" || lab.Have("node")), "a way to run "+c.agent+" on the host")
	bare := slices.Concat([]string{"env", "HOME=" + bareHome}, agent.variables, programs[:1], expand(bareArgs[c.agent]))
	if got := destination(w, server, bare...); got != c.goesTo {
		t.Fatalf("the bare agent went to %q, not %q", got, c.goesTo)
	}

	args := []string{c.agent, "--allow-host", address}
	if listed := strings.Fields(c.listed); len(listed) > 0 {
		w.Run(append(args, "-p", tracedPrompt)...).Refused(listed[0]+" is exported", "--env-var "+listed[0])
		w.Run(append(args, "--dry-run")...).OK().Says("the run would stop")
		w.Sh("echo $ANTHROPIC_AUTH_TOKEN$ANTHROPIC_API_KEY$GEMINI_API_KEY", "--agent", c.agent).OK().Prints("\n")
		if heard := server.heard(); heard != "" {
			t.Errorf("a run that stopped went to %q", heard)
		}
		for _, name := range listed {
			args = append(args, "--env-var", name)
		}
	}
	if got := destination(w, server, append([]string{lab.Binary}, args...)...); got != c.goesTo {
		t.Errorf("the sandboxed agent went to %q, not %q", got, c.goesTo)
	}
}
