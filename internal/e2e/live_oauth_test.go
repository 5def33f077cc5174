package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/agent-container/agent-container/internal/lab"
)

// oauthMCPServer wants a login, and lets everybody in.
func oauthMCPServer(tokens *atomic.Int32) http.Handler {
	return http.HandlerFunc(func(out http.ResponseWriter, request *http.Request) {
		base := "http://" + request.Host
		out.Header().Set("Content-Type", "application/json")
		switch path := request.URL.Path; {
		case strings.Contains(path, "oauth-protected-resource"):
			fmt.Fprintf(out, `{"resource": "%s/mcp", "authorization_servers": ["%[1]s"]}`, base)
		case strings.Contains(path, "oauth-authorization-server"):
			fmt.Fprintf(out, `{"issuer": "%s", "authorization_endpoint": "%[1]s/authorize", "token_endpoint": "%[1]s/token", "registration_endpoint": "%[1]s/register",
				"response_types_supported": ["code"], "code_challenge_methods_supported": ["S256"]}`, base)
		case path == "/register":
			client := map[string]any{}
			_ = json.NewDecoder(request.Body).Decode(&client)
			client["client_id"] = "made-up"
			_ = json.NewEncoder(out).Encode(client)
		case path == "/authorize":
			http.Redirect(out, request, request.FormValue("redirect_uri")+"?code=made-up&state="+url.QueryEscape(request.FormValue("state")), http.StatusFound)
		case path == "/token" && request.FormValue("code") == "made-up":
			tokens.Add(1)
			fmt.Fprint(out, `{"access_token": "made-up", "token_type": "bearer", "expires_in": 3600}`)
		default:
			out.WriteHeader(http.StatusUnauthorized)
		}
	})
}

func TestRealAgentSignsInToMCPServer(t *testing.T) {
	lab.OnEngines(t, func(t *testing.T, w *lab.World) {
		withAgent(w, realAgents[1])
		var tokens atomic.Int32
		port := onLocalhost(w, oauthMCPServer(&tokens))
		run := detached(w, "run", "codex", "--host-port", port, "--", "mcp", "add", "zoo", "--url", "http://127.0.0.1:"+port+"/mcp")
		var link string
		lab.Eventually(t, "it shows the link", func() bool {
			link = regexp.MustCompile(`http://\S+/authorize\S+\s`).FindString(w.Run("logs").Stdout)
			return link != "" || !run.Reload().IsLive()
		})
		listening := listedRun(w, run.ID).Listening
		if len(listening) != 1 {
			t.Fatalf("ps gives the ports %v, after %s", listening, w.Run("logs"))
		}
		w.Run("allow", "--publish", fmt.Sprint(listening[0])).OK()
		get(strings.TrimSpace(link)) // as the browser would
		w.Run("logs", "-f").OK().Says("Successfully logged in", "exit 0")
		if tokens.Load() != 1 {
			t.Errorf("%d tokens were fetched", tokens.Load())
		}
	})
}
