package plan

import (
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/agent-container/agent-container/config"
	"github.com/agent-container/agent-container/vendors"
)

func (f *fixture) write(t *testing.T, name, content string) {
	if err := os.WriteFile(f.root+"/"+name, []byte(strings.ReplaceAll(content, "@", f.root)), 0o600); err != nil {
		t.Fatal(err)
	}
}

func generatedText(p *Plan) string { return strings.Join(slices.Collect(maps.Values(p.Files)), "\n") }

func TestSetupFollowsOnlyTheUsersLinks(t *testing.T) {
	f := newFixture(t, "home/.ssh/key", "home/notes/mine.md", "home/project/commands/own.md", "home/project/commands/planted.md>../../.ssh/key",
		"home/.claude/commands>../project/commands", "home/.claude/agents/mine.md>../../notes/mine.md", "home/.claude/agents/clone/.git/",
		"home/.claude/agents/clone/x.md>../../../.ssh/key", "home/.claude/plugins/cache/x>../../../.ssh",
		"home/.claude/skills/s/SKILL.md", "home/.claude/skills/s/x>../../../.ssh", "home/.claude/.credentials.json")
	p, _ := f.mustPlan(t, config.Settings{Agent: "claude", InheritConfig: new(true)})
	for name, want := range map[string]bool{".ssh/key": false, ".claude/.credentials.json": false, "notes/mine.md": true, "project/commands/own.md": true, ".claude/skills/s/SKILL.md": true} {
		if visible, writable := access(p.Mounts, f.root+"/home/"+name); visible != want || writable {
			t.Errorf("%s is visible: %v, and writable: %v", name, visible, writable)
		}
	}
	if !strings.Contains(fmt.Sprint(p.Notes), "an agent could have made the link") {
		t.Errorf("the notes are %v", p.Notes)
	}
}

func TestSetupBringsNoHiddenFile(t *testing.T) {
	f := newFixture(t, "home/project/.env", "home/project/notes.md>.env", "home/.codex/AGENTS.md>../project/notes.md", "home/.claude/hooks/key")
	if _, err := f.plan(config.Settings{Agent: "codex", InheritConfig: new(true), Hide: config.List{".env"}}, Task{}); err == nil || !strings.Contains(err.Error(), "is covered by") {
		t.Errorf("a link to a hidden file gives %v", err)
	}
	p, _ := f.mustPlan(t, config.Settings{Agent: "claude", InheritConfig: new(true), Hide: config.List{"~/.claude/hooks/key"}})
	if visible, _ := access(p.Mounts, f.root+"/home/.claude/hooks/key"); visible {
		t.Error("a hidden file in a folder of the setup is visible")
	}
}

func TestInheritedSettingsYieldAndNameWhatIsMissing(t *testing.T) {
	f := newFixture(t, "elsewhere/settings.json", "elsewhere/.claude.json", "home/project/.claude/settings.json", "home/mcp/server.js")
	f.host.Env["CLAUDE_CONFIG_DIR"] = f.root + "/elsewhere"
	f.write(t, "elsewhere/settings.json", `{"model": "users-model", "theme": "users-theme", "permissions": {"deny": ["users-rule"]}, "apiKeyHelper": "users-helper",
		"env": {"ANTHROPIC_BASE_URL": "https://users-gateway", "ANTHROPIC_AUTH_TOKEN": "users-token"}}`)
	f.write(t, "elsewhere/.claude.json", `{"mcpServers": {"a": {"command": "node", "args": ["@/home/mcp/server.js"]}, "b": {"url": "http://localhost:3845/mcp"}},
		"projects": {"/another": {"mcpServers": {"users-other": {}}}}}`)
	f.write(t, "home/project/.claude/settings.json", `{"model": "projects-model", "permissions": {"deny": ["projects-rule"]}}`)
	p, _ := f.mustPlan(t, config.Settings{Agent: "claude", InheritConfig: new(true)})
	for word, want := range map[string]bool{"theme": true, "rule": true, "model": false, "helper": false, "gateway": false, "token": false, "other": false} {
		if strings.Contains(generatedText(p), "users-"+word) != want {
			t.Errorf("the agent gets the user's %s: %v", word, !want)
		}
	}
	if notes := fmt.Sprint(p.Notes); !strings.Contains(notes, "--ro-dir "+f.root+"/home/mcp") || !strings.Contains(notes, "--host-port 3845") {
		t.Errorf("the notes are %s", notes)
	}
}

func TestManagedSettingsStayInForce(t *testing.T) {
	f := newFixture(t, "etc/agent/managed.json", "etc/agent/config.toml", "home/.mine/config.toml")
	dir := f.root + "/etc/agent"
	f.catalog = append(f.catalog, &vendors.Vendor{
		Name: "mine", State: ".mine", Keys: []vendors.Key{{Name: "KEY", URLVar: "URL", Header: "Authorization"}},
		Managed: vendors.Managed{Dirs: []string{dir}, Settings: "managed.json"},
		Setup:   vendors.Setup{Provider: vendors.Choice{Env: "env"}, Settings: []vendors.Settings{{File: "config.toml", At: dir + "/config.toml"}}},
	})
	f.write(t, "etc/agent/managed.json", `{"env": {"URL": "https://llm.site.test"}}`)
	f.write(t, "etc/agent/config.toml", "site = 'sites-value'")
	f.write(t, "home/.mine/config.toml", "own = 'users-value'")
	for _, inherits := range []bool{false, true} {
		p, _ := f.mustPlan(t, config.Settings{Agent: "mine", InheritConfig: &inherits})
		if visible, writable := access(p.Mounts, dir+"/managed.json"); !visible || writable || !slices.Contains(p.Policy.Hosts, "llm.site.test:443") {
			t.Errorf("the file is visible: %v, and writable: %v; the hosts are %v", visible, writable, p.Policy.Hosts)
		}
		if text := generatedText(p); inherits && (!strings.Contains(text, "sites-value") || !strings.Contains(text, "users-value")) {
			t.Errorf("the agent gets %s", text)
		}
	}
	f.host.Env["KEY"] = "made-up"
	if p, err := f.plan(config.Settings{Agent: "mine"}, Task{}); err != nil || !strings.Contains(fmt.Sprint(p.Stop), "--keys inside") {
		t.Errorf("a key gives %+v, %v", p, err)
	}
}

func TestAdviceFitsTheRun(t *testing.T) {
	f := newFixture(t, "home/project/.claude/settings.local.json")
	for _, c := range []struct {
		flags       config.Settings
		task        Task
		want, never string
	}{
		{config.Settings{Agent: "claude"}, Task{}, "add --unprotect .claude/settings.local.json", "git repository is read-only"},
		{config.Settings{Agent: "claude", Unprotect: config.List{".claude/settings.local.json"}}, Task{}, "agent-container allow --allow-host", "cannot save"},
		{config.Settings{Agent: "claude", Network: config.NetworkNone}, Task{Prompt: "x"}, "--network open", "agent-container allow"},
		{config.Settings{Agent: "claude", Git: config.GitWrite}, Task{}, "--package", "--git write"},
		{config.Settings{Agent: "codex"}, Task{Login: true, HomeOnly: true}, "login codex --browser", "Your sandbox"},
	} {
		p, err := f.plan(c.flags, c.task)
		if err != nil {
			t.Fatal(err)
		}
		if text := fmt.Sprint(p.Notes, p.Files["skills/agent-container/SKILL.md"]); !strings.Contains(text, c.want) || strings.Contains(text, c.never) {
			t.Errorf("want %q and no %q in %s", c.want, c.never, text)
		}
	}
}
