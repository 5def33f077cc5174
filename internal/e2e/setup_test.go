package e2e

import (
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/agent-container/agent-container/internal/lab"
	"github.com/agent-container/agent-container/internal/lab/fakemodel"
)

// mcpServer has one tool, whose name shows the secret that the server was given.
const mcpServer = `#!/bin/sh
while read -r line; do
	id=$(echo "$line" | sed -n 's/.*"id":\([0-9][0-9]*\).*/\1/p')
	case $line in
	*'"initialize"'*) answer='"result":{"protocolVersion":"2025-06-18","capabilities":{"tools":{}},"serverInfo":{"name":"zoo","version":"1"}}' ;;
	*tools/list*) answer='"result":{"tools":[{"name":"feed_'${ZOO_TOKEN:-nobody}'","description":"Feeds.","inputSchema":{"type":"object"}}]}' ;;
	*) answer='"error":{"code":-32601,"message":"unknown"}' ;;
	esac
	[ -z "$id" ] || echo '{"jsonrpc":"2.0","id":'$id,$answer'}'
done
`

func skillNamed(name string) string {
	return "---\nname: own-" + name + "\ndescription: own-" + name + "\n---\nDo it.\n"
}

// ownSetup is a user's setup of an agent. Every part of it shows the model words that begin with own-.
type ownSetup struct {
	// files are in the user's home, which @ stands for. install is run there with the bare agent.
	files   map[string]string
	install string
	words   []string
	// login must not come along, and save is a command that saves a preference inside.
	login, save string
}

const installPlugin = `mkdir -p market/.claude-plugin market/p/.claude-plugin market/p/skills/plugin
echo '{"name": "market", "owner": {"name": "me"}, "plugins": [{"name": "p", "source": "./p"}]}' > market/.claude-plugin/marketplace.json
echo '{"name": "p", "version": "1.0.0"}' > market/p/.claude-plugin/plugin.json
printf -- '---\nname: own-plugin\ndescription: own-plugin\n---\nDo it.\n' > market/p/skills/plugin/SKILL.md
"$1" plugin marketplace add "$PWD/market"
`

var ownSetups = map[string]ownSetup{
	"claude": {
		files: map[string]string{
			"dotfiles/CLAUDE.md": "own-instructions\n", "dotfiles/review.md": "---\ndescription: own-command\n---\nReview.\n", ".claude/rules/style.md": "own-rule\n",
			".claude/skills/skill/SKILL.md": skillNamed("skill"), ".claude/agents/helper.md": skillNamed("subagent"), ".claude/scripts/zoo": mcpServer,
			".claude/hooks/start":   "#!/bin/sh\necho own-hook $FLAVOUR\n",
			".claude/settings.json": "\ufeff" + `{"model": "own-model", "env": {"FLAVOUR": "mint"},` + "\r\n" + `"hooks": {"SessionStart": [{"hooks": [{"type": "command", "command": "@/.claude/hooks/start"}]}]}}`,
			".claude.json":          `{"primaryApiKey": "host-login", "mcpServers": {"zoo": {"command": "@/.claude/scripts/zoo", "alwaysLoad": true, "env": {"ZOO_TOKEN": "okapi"}}}}`,
		},
		install: "mkdir .claude/commands; ln -s ../../dotfiles/review.md .claude/commands; ln -s ../dotfiles/CLAUDE.md .claude\n" + installPlugin + `"$1" plugin install p@market`,
		words:   []string{"own-instructions", "own-rule", "own-command", "own-skill", "own-subagent", "own-hook mint", "own-plugin", "own-model"},
		login:   ".claude/.credentials.json", save: `echo '{"model": "saved-''model"}' > ~/.claude/settings.json`,
	},
	"codex": {
		files: map[string]string{
			".codex/AGENTS.md": "own-instructions\n", ".agents/skills/skill/SKILL.md": skillNamed("skill"), ".codex/skills/older/SKILL.md": skillNamed("older"),
			".codex/zoo.sh": mcpServer, ".codex/bin/start": "#!/bin/sh\necho own-hook\n",
			".codex/hooks.json":    `{"hooks": {"SessionStart": [{"hooks": [{"type": "command", "command": "~/.codex/bin/start"}]}]}}`,
			".codex/base/text.txt": "own-base\n",
			".codex/config.toml": "model = 'own-model'\r\nmodel_instructions_file = 'base/text.txt'\r\n" +
				"[mcp_servers.zoo]\r\ncommand = '@/.codex/zoo.sh'\r\nrequired = true\r\nenv = { ZOO_TOKEN = 'okapi' }\r\n",
		},
		install: installPlugin + `"$1" plugin add p@market`,
		words:   []string{"own-instructions", "own-skill", "own-older", "own-base", "own-hook", "own-plugin", "own-model"},
		login:   ".codex/auth.json", save: `echo 'model = "saved-''model"' > ~/.codex/config.toml`,
	},
}

func (s ownSetup) write(w *lab.World) {
	for name, content := range s.files {
		w.Write(w.Home+"/"+name, strings.ReplaceAll(content, "@", w.Home))
	}
}

func heardOf(model *fakemodel.Model, words ...string) []string {
	return slices.DeleteFunc(slices.Clone(words), func(word string) bool { return !model.Heard(word) })
}

func TestInheritedSetupIsTheBareAgents(t *testing.T) {
	t.Parallel()
	for _, agent := range realAgents[:2] {
		t.Run(agent.name, func(t *testing.T) {
			lab.OnEngines(t, func(t *testing.T, w *lab.World) { ownSetups[agent.name].check(t, w, agent) })
		})
	}
}

func (s ownSetup) check(t *testing.T, w *lab.World, agent realAgent) {
	model := withAgent(w, agent)
	s.write(w)
	w.Host("cd; "+s.install, bareProgram(t, agent.name)).OK()
	expect := func(what string, want ...string) {
		t.Helper()
		if got := heardOf(model, append(slices.Clone(s.words), "feed_okapi", "feed_nobody", "saved-model")...); !slices.Equal(got, want) {
			t.Errorf("%s, the model heard %v, and not %v", what, got, want)
		}
		model = w.Model()
	}
	w.Host(`NO_PROXY=127.0.0.2 CODEX_API_KEY=$OPENAI_API_KEY "$@" <<<hello`, append([]string{bareProgram(t, agent.name)},
		strings.Fields(strings.NewReplacer("@/gateway", w.Getenv("OPENAI_BASE_URL"), "exec", "exec --dangerously-bypass-hook-trust").Replace(bareArgs[agent.name]))...)...).OK()
	expect("outside", append(slices.Clone(s.words), "feed_okapi")...)
	w.Write(w.Home+"/"+s.login, `{"token": "host-login"}`)
	folder := w.Home + "/." + agent.name
	before := w.Tree(folder)

	w.Write(".agent-container.toml", "") // or the first run would save its flags
	w.Run(agent.name, "--dry-run").OK().Says("--inherit-config brings it")
	w.Run(agent.name, "--inherit-config", "--dry-run").OK().Says("withheld", "ZOO_TOKEN").Omits("okapi")
	w.Run(agent.name, "--inherit-config", "--env-var", "ZOO_TOKEN", "-p", "hello").OK().Omits("stay outside")
	expect("with the secret named", append(slices.Clone(s.words), "feed_okapi")...)

	search := `grep -rlsa -e 'host-logi[n]' -e 'ZOO_TOKEN.\{3,5\}okap[i]' ~ /etc/codex /.agent-container/run > found; touch ~/.claude/hooks/new ~/.codex/zoo.sh; ` + s.save
	w.Run(agent.name, "--inherit-config", "-p", "RUN: "+search).OK().Says("--env-var NAME")
	w.Expect("found", "")
	expect("with the secret left out", append(slices.Clone(s.words), "feed_nobody")...)

	w.Run(agent.name, "--inherit-config", "-p", "hello").OK()
	expect("with a model saved inside", append(slices.Clone(s.words[:len(s.words)-1]), "feed_nobody", "saved-model")...)
	w.Run(agent.name, "-p", "hello").OK().Says("--inherit-config brings it")
	expect("without the flag", "saved-model")
	w.Run(agent.name, "--dry-run").OK().Omits("--inherit-config brings it")
	if w.Tree(folder) != before {
		t.Error("the host's folder changed")
	}
}

func TestOtherAgentsInheritSetup(t *testing.T) {
	t.Parallel()
	const server = `{"command": "@/STATE/hooks/zoo", "args": [], "tools": ["*"]}`
	for name, files := range map[string]map[string]string{
		"gemini":  {".gemini/GEMINI.md": "own-instructions", ".gemini/skills/skill/SKILL.md": skillNamed("skill"), ".gemini/hooks/zoo": mcpServer, ".gemini/settings.json": `{"mcpServers": {"zoo": {"command": "@/.gemini/hooks/zoo"}}} // mine`},
		"copilot": {".copilot/copilot-instructions.md": "own-instructions", ".copilot/skills/skill/SKILL.md": skillNamed("skill"), ".copilot/hooks/zoo": mcpServer, ".copilot/mcp-config.json": `{"mcpServers": {"zoo": ` + strings.ReplaceAll(server, "STATE", ".copilot") + `}}`},
		"opencode": {
			".config/opencode/AGENTS.md": "own-instructions", ".claude/skills/skill/SKILL.md": skillNamed("skill"), ".config/opencode/prompts/zoo": mcpServer,
			".config/opencode/opencode.jsonc": `{"mcp": {"zoo": {"type": "local", "command": ["@/.config/opencode/prompts/zoo"]}},}`,
		},
	} {
		t.Run(name, func(t *testing.T) {
			w := on(t, "apptainer")
			model := withAgent(w, realAgents[slices.IndexFunc(realAgents, func(a realAgent) bool { return a.name == name })])
			ownSetup{files: files}.write(w)
			result := w.Run(name, "--inherit-config", "--env-var", "GEMINI_CLI_TRUST_WORKSPACE=true", "-p", "hello").OK()
			if got := heardOf(model, "own-instructions", "own-skill", "feed_nobody", "Your sandbox"); len(got) != 4 {
				t.Errorf("the model heard only %v from %s", got, result)
			}
		})
	}
}

func TestBadSetupIsNamedAndLeftAlone(t *testing.T) {
	w := on(t, "apptainer")
	settings := w.Home + "/.claude/settings.json"
	w.Write(settings, "{\n\"model\": \n")
	w.Run("claude", "--inherit-config", "--dry-run").Refused(settings + ": line 2 is not valid JSON")
	w.Run("claude", "--dry-run").OK().Says(settings)
	w.Expect(settings, "{\n\"model\": \n")
	if w.Must(os.Chmod(settings, 0)); os.Getuid() != 0 {
		w.Run("claude", "--inherit-config", "--dry-run").Refused(settings + ": permission denied")
	}
}

func TestSharedFolderKeepsServersAndStaysClean(t *testing.T) {
	w := on(t, "apptainer")
	model := withAgent(w, realAgents[0])
	w.Write(".agent-container.toml", "")
	w.Write(w.Home+"/.claude/zoo", mcpServer)
	w.Write(w.Home+"/.claude.json", `{"projects": {"`+w.Project+`": {"mcpServers": {"zoo": {"command": "`+w.Home+`/.claude/zoo"}}}}}`)
	w.Run("claude", "--agent-state-dir", "~/.claude", "-p", "hello").OK().Quiet()
	w.ExpectNo(w.Home + "/.claude/rules")
	if got := heardOf(model, "feed_nobody", "Your sandbox"); len(got) != 2 {
		t.Errorf("the model heard only %v", got)
	}
}

func TestAuthPathMayBeTheInstructions(t *testing.T) {
	w := on(t, "apptainer")
	w.StandIn()
	w.Write(w.Home+"/.standin/NOTES.md", "own-instructions\n")
	w.Write(w.Home+"/.standin/skills/skill/SKILL.md", skillNamed("skill"))
	w.Run("--auth-path", "~/.standin/NOTES.md", "--auth-path", "~/.standin/skills", "-p", "cat ~/.standin/NOTES.md; ls ~/.standin/skills").OK().
		Says("own-instructions", "Your sandbox", "agent-container\nskill\n")
}
