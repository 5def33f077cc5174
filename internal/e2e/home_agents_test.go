package e2e

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/agent-container/agent-container/internal/lab"
	"github.com/agent-container/agent-container/internal/lab/fakemodel"
)

// oauthAgent is a real agent whose refresh tokens work once.
type oauthAgent struct {
	realAgent
	// login has places for an access token that has expired, and a refresh token.
	file, login string
	logout      []string
	// locksRefresh is false for an agent of which two can refresh at once even in one home.
	locksRefresh bool
}

var oauthAgents = []oauthAgent{
	{
		realAgent: realAgents[0], file: ".claude/.credentials.json", logout: flags("auth logout"), locksRefresh: true,
		login: `{"claudeAiOauth":{"accessToken":%q,"refreshToken":%q,"expiresAt":1000,"scopes":["user:inference","user:profile"],"subscriptionType":"max"}}`,
	},
	{
		realAgent: realAgents[1], file: ".codex/auth.json", logout: flags("logout"),
		login: `{"auth_mode":"chatgpt","tokens":{"id_token":%[1]q,"access_token":%[1]q,"refresh_token":%q,"account_id":"account"},"last_refresh":"2020-01-01T00:00:00Z"}`,
	},
}

// within returns the same world, with its commands run in another directory.
func within(w *lab.World, dir string) *lab.World {
	w.Mkdir(dir)
	there := *w
	there.Cwd = w.Path(dir)
	return &there
}

func TestRealAgentSharesOneLogin(t *testing.T) {
	t.Parallel()
	for _, agent := range oauthAgents {
		t.Run(agent.name, func(t *testing.T) { lab.OnEngines(t, agent.sharesOneLogin) })
	}
}

func (agent oauthAgent) sharesOneLogin(t *testing.T, w *lab.World) {
	w.Run("prepare", agent.name).OK()
	server := w.OAuth()
	proxy := siteProxy(w, server.Address)
	w.Setenv("HTTPS_PROXY="+proxy, "HTTP_PROXY="+proxy, "NO_PROXY=")
	w.Write(w.Home+"/.config/agent-container/config.toml", "agent = '"+agent.name+"'")
	a, b, c := within(w, "a"), within(w, "b"), within(w, "c")
	expire := func(refreshes int) {
		a.Stdin = fmt.Sprintf(agent.login, lab.JWT(time.Unix(1, 0)), lab.RefreshToken(refreshes))
		a.Sh("cat > ~/" + agent.file).OK()
		a.Stdin = ""
	}
	expectRefreshes := func(want int) {
		t.Helper()
		if refreshes, reuses := server.Counts(); refreshes != want || reuses != 0 {
			t.Fatalf("%d refreshes and %d with a spent token, want %d and none", refreshes, reuses, want)
		}
	}

	// In turn.
	expire(0)
	b.Run("-p", "hello").OK().Says("pong")
	a.Run("-p", "hello").OK().Says("pong")
	expectRefreshes(1)

	// At once.
	expire(1)
	for _, run := range []*lab.Process{a.Start("-p", "hello"), b.Start("-p", "hello"), c.Start("-p", "hello")} {
		run.Result().OK().Says("pong")
	}
	expectRefreshes(2)

	// One project refreshes while another is in the middle of a conversation.
	live := a.Start("-p", "RUN: touch started; until [ -e go ]; do sleep .05; done")
	lab.Eventually(t, "it starts", func() bool { return w.Exists("a/started") })
	server.Revoke()
	b.Run("-p", "hello").OK().Says("pong")
	w.Write("a/go", "")
	live.Result().OK().Says("DONE")
	expectRefreshes(3)

	// The launcher is killed after a refresh.
	expire(3)
	killed := c.Start("-p", "RUN: touch started; sleep 600")
	lab.Eventually(t, "it starts", func() bool { return w.Exists("c/started") })
	w.Must(killed.Process.Kill())
	killed.Result()
	b.Run("-p", "hello").OK().Says("pong")
	expectRefreshes(4)

	// Two conversations come to need a refresh.
	race := func(name string, between func()) (first, second lab.Result) {
		prompt := fmt.Sprintf("RUN: touch %[1]s-ready; until [ -e %[1]s ]; do sleep .01; done", name)
		one, two := a.Start("-p", prompt), b.Start("-p", prompt)
		lab.Eventually(t, "both start", func() bool { return w.Exists("a/"+name+"-ready") && w.Exists("b/"+name+"-ready") })
		server.Revoke()
		refreshes, _ := server.Counts()
		expire(refreshes)
		w.Write("a/"+name, "")
		between()
		w.Write("b/"+name, "")
		return one.Result(), two.Result()
	}
	if agent.locksRefresh {
		first, second := race("overlapping", func() {
			lab.Eventually(t, "the first refreshes", server.Refreshing.Load)
			time.Sleep(lab.RefreshTime / 3)
		})
		first.OK().Says("DONE")
		second.OK().Says("DONE")
		expectRefreshes(5)
	}

	// In the very same instant, one may lose its request. The login is not lost.
	race("together", func() {})
	for _, there := range []*lab.World{a, b, c} {
		there.Run("-p", "hello").OK().Says("pong")
	}

	c.Run("agents").OK().Says("signed in")
	b.Run(append([]string{"exec", "--", agent.name}, agent.logout...)...).OK()
	c.Run("agents").OK().Omits("signed in")
	w.Host("grep -rl made-up-refresh ~/.local/share/agent-container/homes").Exits(1)
}

// resumeLast are each agent's arguments for going on with its last conversation, before a prompt.
var resumeLast = map[string]string{
	"claude": "--continue -p", "codex": "exec --skip-git-repo-check resume --last", "gemini": "--skip-trust --resume latest -p",
	"opencode": "run --continue", "copilot": "--continue -p",
}

func TestRealAgentKeepsItsConversationsAfterUpgrade(t *testing.T) {
	onAgents(t, func(t *testing.T, w *lab.World, agent realAgent, _ *fakemodel.Model) {
		old := w.Home + "/.local/share/agent-container/homes/default/" + agent.name
		// Claude keeps the transcripts of these two in one directory.
		prompts := map[string]string{"x-y": "about-zebras", "x/y": "about-okapis"}
		for dir, prompt := range prompts {
			within(w, dir).Run(agent.name, "--tool-state-dir", old, "-p", prompt).OK()
			w.Host("rm -f \"$1\"", dir+"/"+projectFile).OK()
		}
		before := w.Tree(old)
		for dir, prompt := range prompts {
			model := w.Model()
			within(w, dir).Run(slices.Concat([]string{agent.name, "--"}, flags(resumeLast[agent.name]), []string{"go-on"})...).OK().Says("has its own home")
			for _, other := range prompts {
				found := w.Host(`grep -rqa "$1" "$2"`, other, w.AgentHomeOf(dir, agent.name)).Code == 0
				if heard := model.Heard(other); found != (other == prompt) || heard != found {
					t.Errorf("in %s, %q is in the home: %v, and the model heard it: %v", dir, other, found, heard)
				}
			}
		}
		if w.Tree(old) != before {
			t.Error("the old home changed")
		}
	})
}
