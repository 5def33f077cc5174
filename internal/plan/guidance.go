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
	config.RoleDesign: "Your role is design. The project is read-only. Study it, then answer with a design: the problem, " +
		"the options with their trade-offs, the one you recommend, and the files it would touch.",
	config.RoleSpec: "Your role is spec. The project is read-only. Study it, then answer with a specification that someone " +
		"else can build from: behaviour, interfaces, edge cases, and acceptance tests.",
}

// fullPrompt is the user's prompt, followed by the role and the guidelines.
func fullPrompt(request Request, rules []rule, links paths.Links) (string, error) {
	if request.Task.Prompt == "" {
		return "", nil
	}
	guidelines, err := readGuidelines(request, rules, links)
	parts := []string{request.Task.Prompt, roleInstructions[request.Config.Role], strings.TrimSpace(textfile.Unix(guidelines))}
	return strings.Join(slices.DeleteFunc(parts, func(part string) bool { return part == "" }), "\n\n"), err
}

func readGuidelines(request Request, rules []rule, links paths.Links) (string, error) {
	switch path := request.Config.Guidelines; {
	case path == "none" || request.Unapproved:
		return "", nil
	case path != "":
		text, err := readUncovered(path, textfile.MiB, rules, links)
		if err != nil {
			err = fmt.Errorf("guidelines: %w; correct the path, or use --guidelines none", err)
		}
		return text, err
	}
	text, err := textfile.Read(filepath.Join(request.Config.Dirs.Config, "guidelines.txt"), textfile.MiB)
	if errors.Is(err, fs.ErrNotExist) {
		return defaultGuidelines, nil
	}
	return text, err
}

// instructionsFile is the generated file that is mounted over the agent's instructions.
const instructionsFile = "instructions.md"

// guidanceMounts mounts the agent's skills and instructions. It also returns the text that the
// second mount covers, or nil if there is no such mount. guidanceFiles supplies what they show.
func guidanceMounts(request Request, home agentHome, found listedPaths, links paths.Links) (out additions, ownInstructions *string, err error) {
	agent := request.Agent
	if agent == nil || request.Task.HomeOnly {
		return out, nil, nil
	}
	if agent.Skills != "" {
		// A generated folder holds the mount points, so no host skill folder is ever written to.
		dir := filepath.Join(home.inside, agent.Skills)
		out.mountOwn(backend.Mount{Source: generated("skills"), Target: dir, ReadOnly: true, Reason: "skills, with the bundled one"})
		for _, skill := range found {
			out.mount(backend.Mount{Source: skill.resolved, Target: filepath.Join(dir, skill.target), ReadOnly: true, Reason: skill.setting})
		}
	}
	if agent.Instructions == "" {
		return out, nil, nil
	}
	root, name := home.locate(agent.Instructions)
	if _, followed := links.Trace(filepath.Join(root, name)); len(followed) > 0 {
		return out, nil, nil // nothing can be mounted on a link; the bundled skill says the same
	}
	own, err := textfile.ReadIn(root, name, textfile.MiB)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return out, nil, fmt.Errorf("the agent's instructions: %w", err)
	}
	out.mountOwn(backend.Mount{
		Source: generated(instructionsFile), Target: filepath.Join(home.inside, agent.Instructions),
		ReadOnly: true, Reason: "your instructions, and a description of the sandbox",
	})
	return out, &own, nil
}

// guidanceFiles puts the description of the sandbox into the bundled skill and the instructions.
func guidanceFiles(request Request, description string, ownInstructions *string) (out additions) {
	if request.Agent != nil && request.Agent.Skills != "" && !request.Task.HomeOnly {
		out.generate("skills/"+skills.BundledName+"/"+skills.Manifest, skills.Bundled(description))
	}
	if ownInstructions != nil {
		out.generate(instructionsFile, strings.TrimLeft(*ownInstructions+"\n\n", "\n")+description)
	}
	return out
}

func describeSandbox(cfg *config.Config, inCopy bool, home string, views []view, dirs listedPaths, autoRun, more []string) string {
	var writable, readOnly []string
	for _, v := range views {
		switch {
		case v.kind != userView:
		case v.ReadOnly || dirs.readOnlyAt(v.Source):
			readOnly = append(readOnly, v.Target)
		default:
			writable = append(writable, v.Target)
		}
	}
	git := map[config.GitMode]string{
		config.GitReadOnly: "The git repository is read-only: status, diff, log and restore work, but add, commit, stash and switch do not. The user commits.",
		config.GitWrite:    "You may use all of git. What you change in its hooks or config lasts only for this run.",
		config.GitHidden:   "There is no git repository and no git command.",
	}[cfg.Git]
	if inCopy && cfg.Git != config.GitHidden {
		git = "You work on a copy, and may use all of git. The user reviews your changes afterwards."
	}
	lines := []string{
		"# Your sandbox\n",
		"You run in a container started by agent-container, which shows only what the user listed.\n",
		"- Writable: " + shortList(append(writable, home+" (kept between runs)", "/tmp (not kept)")) + ".",
		"- Read-only: " + shortList(slices.Concat(readOnly, autoRun)) + ".",
		"- " + git + " Read-only and unlisted files are outside git's sparse checkout; leave that as it is.",
		"- You have no root. Install tools in your home. Do not try to get around a limit: ask the user for --rw-dir, --ro-dir, " +
			"--git write, --allow-host or --package. The " + skills.BundledName + " skill has more.",
	}
	for _, line := range more {
		lines = append(lines, "- "+line)
	}
	if role := roleInstructions[cfg.Role]; role != "" {
		lines = append(lines, "- "+role)
	}
	return strings.Join(lines, "\n") + "\n"
}

func shortList(items []string) string {
	const shown = 30
	if len(items) == 0 {
		return "nothing"
	}
	if items = slices.Clone(items); len(items) > shown {
		items = append(items[:shown], "and more")
	}
	return console.Line(strings.Join(items, ", "))
}
