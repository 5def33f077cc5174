// Package autorun knows the files that tools run on their own, when a project is merely opened, entered or committed to.
package autorun

import (
	"slices"
	"strings"

	"github.com/agent-container/agent-container/config"
	"github.com/agent-container/agent-container/vendors"
)

// tools lists the names that each tool reads, relative to any directory. A * stands for part of one name.
var tools = map[string]string{
	"agent-container": config.ProjectFileName,
	"direnv":          ".envrc",
	"mise": `mise.toml mise.*.toml .mise.toml .mise.*.toml .miserc.toml .rtx.toml .rtx.*.toml .mise .config/mise
		.config/mise.toml .config/mise.*.toml .config/miserc.toml mise/config.toml mise/config.*.toml mise/conf.d`,
	"pre-commit":     ".pre-commit-config.yaml .pre-commit-config.yml prek.toml",
	"husky":          ".husky .huskyrc .huskyrc.* husky.config.js husky.config.cjs",
	"lefthook":       ".lefthook .lefthook-local " + lefthookConfigs(),
	"VS Code":        ".vscode/tasks.json .vscode/settings.json .vscode/launch.json .vscode/mcp.json *.code-workspace",
	"dev containers": ".devcontainer .devcontainer.json",
	"Cursor":         ".cursor/mcp.json .cursor/hooks.json",
	"Zed":            ".zed",
	"JetBrains":      ".idea/workspace.xml .idea/startup.xml .idea/watcherTasks.xml .idea/runConfigurations .run/*.run.xml *.ipr *.iws",
	"Emacs":          ".dir-locals.el .dir-locals-2.el",
	"Vim and Neovim": ".exrc _exrc .vimrc _vimrc .gvimrc _gvimrc .nvimrc .nvim.lua .lazy.lua",
}

func lefthookConfigs() string {
	var names []string
	for _, stem := range []string{"lefthook", ".lefthook", ".config/lefthook"} {
		for _, format := range []string{"yml", "yaml", "toml", "json", "jsonc"} {
			names = append(names, stem+"."+format, stem+"-local."+format)
		}
	}
	return strings.Join(names, " ")
}

// Names lists them all. It covers every vendor, since one agent can plant a file for another.
func Names(catalog vendors.Catalog) (names []string) {
	for _, own := range tools {
		names = append(names, strings.Fields(own)...)
	}
	for _, vendor := range catalog {
		names = append(names, vendor.Protect...)
	}
	return slices.Compact(slices.Sorted(slices.Values(names)))
}
