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

// guidancePlan shows the agent its skills and instructions. describe completes it.
type guidancePlan struct {
	additions
	args []text
	// instructions are the user's own, and nil if the agent gets no such file.
	instructions *string
}

func planGuidance(request Request, home agentHome, found listedPaths, setup setupPlan, links paths.Links) (out guidancePlan, err error) {
	agent := request.Agent
	if agent == nil || request.Task.HomeOnly {
		return out, nil
	}
	if agent.Skills != "" {
		// A generated folder holds the mount points, so no host skill folder is ever written to.
		dir := filepath.Join(home.inside, agent.Skills)
		out.mountOwn(backend.Mount{Source: generated("skills"), Target: dir, ReadOnly: true, Reason: "skills, with the bundled one"})
		for _, skill := range setup.skills {
			if !slices.ContainsFunc(found, func(other listedPath) bool { return other.target == skill.Name }) {
				found = append(slices.Clip(found), listedPath{setting: "your own skill", resolved: links.Real(skill.Dir), target: skill.Name})
			}
		}
		for _, skill := range found {
			out.mount(backend.Mount{Source: skill.resolved, Target: filepath.Join(dir, skill.target), ReadOnly: true, Reason: skill.setting})
		}
	}
	if agent.Instructions == "" {
		return out, nil
	}
	root, name := home.locate(agent.Instructions)
	_, followed := links.Trace(filepath.Join(root, name))
	// Nothing can be mounted on a link, and a new mount point would stay in the host's folder. The bundled skill says the same.
	if isHosts := home.sharesHostState && root == home.state.resolved; len(followed) > 0 || isHosts && !paths.Exists(filepath.Join(root, name)) {
		for _, arg := range agent.Args.Instructions {
			out.args, out.instructions = append(out.args, literal(strings.ReplaceAll(arg, "{{FILE}}", filepath.Join(insideFiles, instructionsFile)))), new("")
		}
		return out, nil
	}
	own, err := textfile.ReadIn(root, name, textfile.MiB)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return out, fmt.Errorf("the agent's instructions: %w", err)
	}
	out.instructions = new(strings.Join(append([]string{own}, setup.instructions...), "\n\n"))
	out.mountOwn(backend.Mount{
		Source: generated(instructionsFile), Target: filepath.Join(home.inside, agent.Instructions),
		ReadOnly: true, Reason: "your instructions, and a description of the sandbox",
	})
	return out, nil
}

// describe puts the description of the sandbox into the bundled skill and the instructions.
func (g guidancePlan) describe(request Request, description string) additions {
	if request.Agent != nil && request.Agent.Skills != "" && !request.Task.HomeOnly {
		g.generate("skills/"+skills.BundledName+"/"+skills.Manifest, skills.Bundled(description, remedies(request)))
	}
	if g.instructions != nil {
		g.generate(instructionsFile, strings.TrimLeft(*g.instructions+"\n\n", "\n")+description)
	}
	return g.additions
}

// remedies lists how the user can lift the limits that this run has.
func remedies(request Request) (all []skills.Remedy) {
	cfg, inCopy := request.Config, request.Copy.Dir != ""
	add := func(applies bool, need, how string) {
		if applies {
			all = append(all, skills.Remedy{Need: need, How: how})
		}
	}
	const live, next = "now: `agent-container allow ", "next run: `"
	isFenced, isCoder := cfg.Network == config.NetworkOpen || cfg.Network == config.NetworkAllowlist, roleInstructions[cfg.Role] == ""
	add(isFenced, `reach a blocked host, which gives "Permission denied", or a 403 from the proxy`, live+"--allow-host HOST`")
	add(isFenced, "reach a service on the user's machine, at localhost", live+"--host-port PORT`")
	add(isFenced, "show the user a server that you run", live+"--publish PORT`")
	add(cfg.Network == config.NetworkNone, "use the network", next+"--network open`")
	add(true, "read another directory", next+"--rw-dir . --ro-dir DIR`")
	add(isCoder && !inCopy, "change another directory", next+"--rw-dir . --rw-dir DIR`")
	add(!isCoder, "change the project", next+"--role coder`")
	add(isCoder && !inCopy && cfg.Git != config.GitWrite, "commit", next+"--git write`")
	add(isCoder, "change a protected file", next+"--unprotect PATH`")
	add(true, "a variable", next+"--env-var NAME`")
	add(cfg.Image != "host", "a system package", next+"--package NAME`")
	add(!config.On(cfg.InheritTools), "the user's modules, or active conda or virtual environment", next+"--inherit-tools`")
	add(!config.On(cfg.InheritConfig) && request.Agent.Setup.Settings != nil, "the user's own commands, skills or MCP servers", next+"--inherit-config`")
	return all
}

// adviseOnAnswers explains in advance why the agent will fail to save the user's answers.
func adviseOnAnswers(request Request, project project, protected []string) (out additions) {
	agent, task := request.Agent, request.Task
	if agent == nil || agent.SavesAnswers == "" || task.Exec || task.Prompt != "" && !task.TUI || config.On(request.Config.Yolo) {
		return out
	}
	if slices.ContainsFunc(protected, func(path string) bool {
		return strings.HasSuffix(path, "/"+agent.SavesAnswers) && paths.Within(project.workdir, strings.TrimSuffix(path, "/"+agent.SavesAnswers))
	}) {
		out.note(`%s cannot save a "don't ask again", since %s is read-only; to let it, add --unprotect %[2]s`, agent.Name, agent.SavesAnswers)
	}
	return out
}

func describeSandbox(cfg *config.Config, inCopy, hasRepository bool, home string, views []view, dirs listedPaths, autoRun, more []string) string {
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
	if cfg.Git != config.GitHidden {
		git += " Read-only and unlisted files are outside git's sparse checkout; leave that as it is."
		if !hasRepository {
			git = "There is no git repository."
		}
	}
	lines := []string{
		"# Your sandbox\n",
		"You run in a container started by agent-container, which shows only what the user listed.\n",
		"- Writable: " + shortList(append(writable, home+" (kept between runs)", "/tmp (not kept)")) + ".",
		"- Read-only: " + shortList(slices.Concat(readOnly, autoRun)) + ".",
		"- " + git,
		"- You have no root. Do not try to get around a limit: ask the user. The " + skills.BundledName + " skill says what to ask for.",
	}
	if cfg.Network == config.NetworkOpen || cfg.Network == config.NetworkAllowlist {
		more = append(slices.Clip(more), "While you run, the user can open a host or a port with `agent-container allow --allow-host HOST`, `--host-port PORT` or `--publish PORT`.")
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
