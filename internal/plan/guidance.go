package plan

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"

	"github.com/agent-container/agent-container/backend"
	"github.com/agent-container/agent-container/config"
	"github.com/agent-container/agent-container/internal/console"
	"github.com/agent-container/agent-container/internal/paths"
	"github.com/agent-container/agent-container/internal/textfile"
	"github.com/agent-container/agent-container/skills"
)

const defaultGuidelines = `Keep to the task, and follow the conventions of the code around it. Run the project's tests if you
change code. End by saying what you changed and what you could not check.`

var roleInstructions = map[config.Role]string{
	"design": "Your role is design. The project is read-only. Study it, then answer with a design: the problem, " +
		"the options with their trade-offs, the one you recommend, and the files it would touch.",
	"spec": "Your role is spec. The project is read-only. Study it, then answer with a specification that someone " +
		"else can build from: behaviour, interfaces, edge cases, and acceptance tests.",
}

// fullPrompt is the user's prompt, followed by the role and the guidelines.
func (p *planner) fullPrompt() (string, error) {
	guidelines, err := p.guidelines()
	parts := []string{p.Task.Prompt, roleInstructions[p.Config.Role], strings.TrimSpace(textfile.Unix(guidelines))}
	return strings.Join(slices.DeleteFunc(parts, func(part string) bool { return part == "" }), "\n\n"), err
}

func (p *planner) guidelines() (string, error) {
	switch path := p.Config.Guidelines; {
	case path == "none" || p.Unapproved:
		return "", nil
	case path != "":
		text, err := p.readListed(path)
		if err != nil {
			err = fmt.Errorf("guidelines: %w; correct the path, or use --guidelines none", err)
		}
		return text, err
	}
	text, err := textfile.Read(filepath.Join(p.Config.Dirs.Config, "guidelines.txt"), textfile.MiB)
	if errors.Is(err, fs.ErrNotExist) {
		return defaultGuidelines, nil
	}
	return text, err
}

// readListed reads a file whose text will reach the agent, so it must not be one that the user hides.
func (p *planner) readListed(path string) (string, error) {
	resolved := p.seen.Real(path)
	for _, r := range p.rules {
		if r.effect >= replaced && paths.Within(resolved, r.path) {
			return "", fmt.Errorf("%s is covered by %s", path, r.reason)
		}
	}
	return textfile.Read(resolved, textfile.MiB)
}

// planGuidance gives the agent its skills, and tells it about the sandbox.
func (p *planner) planGuidance() error {
	if p.Agent == nil {
		return nil
	}
	sandbox := p.describeSandbox()
	if p.Agent.Skills != "" {
		// A generated folder holds the mount points, so no host skill folder is ever written to.
		dir := filepath.Join(p.Home, p.Agent.Skills)
		p.Files["skills/"+skills.BundledName+"/"+skills.Manifest] = skills.Bundled(sandbox)
		p.addOwn(backend.Mount{Source: filesSource + "/skills", Target: dir, ReadOnly: true, Reason: "skills, with the bundled one"})
		for _, skill := range p.skills {
			p.add(backend.Mount{Source: skill.resolved, Target: filepath.Join(dir, skill.target), ReadOnly: true, Reason: skill.setting})
		}
	}
	if p.Agent.Instructions == "" {
		return nil
	}
	root, name := p.inHome(p.Request, p.Agent.Instructions)
	if _, links := p.seen.Trace(filepath.Join(root, name)); len(links) > 0 {
		return nil // nothing can be mounted on a link; the bundled skill says the same
	}
	own, err := textfile.ReadIn(root, name, textfile.MiB)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("the agent's instructions: %w", err)
	}
	p.Files["instructions.md"] = strings.TrimLeft(own+"\n\n", "\n") + sandbox
	p.addOwn(backend.Mount{
		Source: filesSource + "/instructions.md", Target: filepath.Join(p.Home, p.Agent.Instructions),
		ReadOnly: true, Reason: "your instructions, and a description of the sandbox",
	})
	return nil
}

func (p *planner) describeSandbox() string {
	var writable, readOnly []string
	for _, v := range p.views {
		switch {
		case v.own || v.isHome || v.isSystem:
		case v.ReadOnly || p.listedReadOnlyAbove(v.Source):
			readOnly = append(readOnly, v.Target)
		default:
			writable = append(writable, v.Target)
		}
	}
	list := func(items []string) string {
		const shown = 30
		if len(items) == 0 {
			return "nothing"
		}
		if items = slices.Clone(items); len(items) > shown {
			items = append(items[:shown], "and more")
		}
		return console.Line(strings.Join(items, ", "))
	}
	network := map[config.NetworkMode]string{
		"open":      "Public hosts are reachable through the proxy in HTTPS_PROXY, which also speaks SOCKS5. Private addresses are not, and there is no DNS or ping.",
		"allowlist": "Only these hosts are reachable, through the proxy in HTTPS_PROXY: " + list(slices.Concat(p.Policy.PublicHosts, p.Policy.Hosts)) + ".",
		"none":      "There is no network.",
		"host":      "You share the host's network.",
	}[p.Network]
	git := map[config.GitMode]string{
		"read-only": "The git repository is read-only: log and diff work, but add, commit, stash and checkout do not. The user commits.",
		"write":     "You may commit. Git hooks and git config are read-only.",
		"hidden":    "There is no git repository and no git command.",
	}[p.Config.Git]
	lines := []string{
		"# Your sandbox\n",
		"You run in a container started by agent-container, which shows only what the user listed.\n",
		"- Writable: " + list(append(writable, p.Home+" (kept between runs)", "/tmp (not kept)")) + ".",
		"- Read-only: " + list(slices.Concat(readOnly, p.protected)) + ".",
		"- " + git + " Tracked files outside those directories look deleted, but are not; never commit their removal.",
		"- " + network + " A 403 from the proxy means that the sandbox blocked the host.",
		"- You have no root. Install tools in your home. Do not try to get around a limit: ask the user for --rw-dir, --ro-dir, " +
			"--git write, --allow-host or --package. The " + skills.BundledName + " skill has more.",
	}
	if role := roleInstructions[p.Config.Role]; role != "" {
		lines = append(lines, "- "+role)
	}
	return strings.Join(lines, "\n") + "\n"
}
