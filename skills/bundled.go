package skills

// BundledName is the skill that every agent gets.
const BundledName = "agent-container"

// Bundled returns its Manifest, given the description of this run's sandbox.
func Bundled(sandbox string) string {
	return `---
name: ` + BundledName + `
description: Explains the sandbox you run in. Use it when a path is missing or read-only, git refuses a write, a host is blocked, or a tool is not installed.
---

` + sandbox + `
## Getting a tool without root

There is no sudo, and system directories are read-only. Your home is kept between runs, and
~/.local/bin is on PATH.

- Node: npm install --global --prefix ~/.local NAME
- Python: python3 -m venv ~/.venv, then ~/.venv/bin/pip install NAME
- If pkgx is installed: pkgx NAME

## What to ask the user for

You cannot lift a limit yourself. Say what you need and why, and name the flag for the next run.

| need | flag |
|---|---|
| read or change another directory | --ro-dir DIR, --rw-dir DIR |
| commit | --git write |
| change a protected file | --unprotect PATH |
| reach a blocked host | --allow-host HOST |
| reach a service on the user's machine | --host-port PORT |
| show the user a server that you run | --publish PORT |
| a variable | --env-var NAME |
| a system package | --package NAME |
`
}
