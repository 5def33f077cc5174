package skills

import "strings"

// BundledName is the skill that every agent gets.
const BundledName = "agent-container"

// Remedy is something that the agent may need, and how the user gives it.
type Remedy struct{ Need, How string }

// Bundled returns its Manifest, given the description of this run's sandbox and the ways to lift its limits.
func Bundled(sandbox string, remedies []Remedy) string {
	var rows strings.Builder
	for _, remedy := range remedies {
		rows.WriteString("| " + remedy.Need + " | " + remedy.How + " |\n")
	}
	return `---
name: ` + BundledName + `
description: Explains the sandbox you run in. Use it when a path is missing or read-only, git refuses a write, a host is blocked, or a tool is not installed.
---

` + sandbox + `
## Getting a tool without root

There is no sudo, and system directories are read-only. If you have the network, npm install --global, uv, pip and conda
install into your home, where the image has them. Your home is kept between runs, and ~/.local/bin is on PATH.

## What to ask the user for

You cannot lift a limit yourself. Say what you need and why. For "now", the user types the command in another terminal,
and you try again with no restart. For "next run", they start again with that flag.

| need | what to ask for |
|---|---|
` + rows.String()
}
