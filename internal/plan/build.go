package plan

import (
	"errors"
	"maps"
	"slices"

	"github.com/agent-container/agent-container/backend"
	"github.com/agent-container/agent-container/config"
	"github.com/agent-container/agent-container/internal/audit"
	"github.com/agent-container/agent-container/internal/autorun"
	"github.com/agent-container/agent-container/internal/hostgit"
	"github.com/agent-container/agent-container/internal/paths"
	"github.com/agent-container/agent-container/internal/scan"
)

// Build plans a run with the paths that ResolvePaths returned for the same request.
func Build(request Request, resolved *ResolvedPaths) (*Plan, error) {
	git := hostgit.Git{Programs: resolved.Programs, CacheDir: request.Host.Local, Remember: request.Remember}
	p, err := build(request, resolved, git)
	if err != nil {
		return nil, err
	}
	p.Git = git
	if request.Remember && !request.Unapproved {
		return p, request.Config.RecordLinkTargets(p.linkTargets)
	}
	return p, nil
}

// build collects every mount, derives the rules from them, and projects the rules onto the mounts.
func build(request Request, resolved *ResolvedPaths, git gitConfig) (*Plan, error) {
	// Links are read afresh, since an approval may have taken minutes.
	links := paths.Links{}
	workCopy, wantsHistory := request.Copy, request.Config.Git == config.GitWrite
	request.Config = workCopy.limitSettings(request.Config)
	cfg, home := request.Config, resolved.home

	// The mounts.
	image, err := planImage(cfg.Settings, links)
	if err != nil {
		return nil, err
	}
	project := newProject(request, resolved, links)
	dirs := workCopy.limitViews(project.views(cfg, links), project.workspace)
	base := combine(launcherMounts(), image, dirs, planHome(request, home, links))
	tools := planTools(request, resolved, base.views, links)
	// Tools come first, so that the agent's own variables and PATH entry win.
	mounted := combine(tools, base, planToolbox(request, home, links))
	nested := recallNested(cfg, project.workspace, request.Found)
	listedDirs := visibleIn(mounted.views)
	repos, err := findRepositories(cfg, project, workCopy.limitNested(nested.Known, cfg.Git), mounted.views, git, links)
	if err != nil {
		return nil, err
	}
	mounted = combine(mounted, planGit(request, repos, links))
	listed, err := listedVariables(request)
	if err != nil {
		return nil, err
	}
	choice := readChoice(request, home)
	choice.completeListed(cfg, listed)
	setup, err := planSetup(request, resolved, project, listedDirs, listed, links)
	if err != nil {
		return nil, err
	}
	guidance, err := planGuidance(request, home, resolved.skills, setup, links)
	if err != nil {
		return nil, err
	}
	views := slices.Concat(mounted.views, setup.views, guidance.views)
	if err := checkViews(request, views, resolved.agentWritten, links); err != nil {
		return nil, err
	}

	// The rules.
	visible := visibleIn(views)
	hiddenPaths, err := hide(cfg, resolved, project, views, links)
	if err != nil {
		return nil, err
	}
	limits := combineRestrictions(hiddenPaths.restrictions, deriveRestrictions(request, resolved, project, repos, visible, links),
		protectSetup(slices.Concat(choice.files, setup.sources), cfg, project, visible, links))
	ownData := coverOwnDirs(request, home, views, links)
	ownGit, err := (&gitPlanner{
		request: request, project: project, listed: listedDirs, visible: visible, others: slices.Concat(limits.rules, ownData.rules),
		history: wantsHistory, git: git, links: links,
	}).plan(repos)
	if err != nil {
		return nil, err
	}

	// What runs inside.
	gpu, err := planGPU(request)
	if err != nil {
		return nil, err
	}
	keys, err := planKeys(request, home, choice, listed)
	if err != nil {
		return nil, err
	}
	setup.answerFirstRun(slices.Concat(mounted.seeds, keys.seeds))
	network, err := planNetwork(keys.widen(request), limits.rules, links)
	if err != nil {
		return nil, err
	}
	stores := planStores(request, views, limits.rules, links)
	run, err := planCommand(request, home.inside, project.workdir, slices.Concat(setup.args, guidance.args, keys.args), limits.rules, links)
	if err != nil {
		return nil, err
	}
	jobs := planJobs(request)
	description := describeSandbox(cfg, workCopy.Dir != "", len(repos.all) > 0, home.inside, mounted.views, project.dirs, limits.autoRun, combine(mounted, network.additions, setup.additions, jobs).guidance)

	all := combine(
		additions{notes: resolved.notes}, mounted, ownGit.additions, choice.additions, setup.additions, guidance.describe(request, description),
		limits.additions, adviseOnAnswers(request, project, limits.autoRun), ownData.additions, network.additions, stores.additions, jobs,
		planVariables(request.Host, home.inside, listed), keys.additions, warnOfPolicy(request, home, keys.policyKey), run.additions,
	)
	rules := slices.Concat(limits.rules, ownData.rules, ownGit.rules, stores.rules)
	if err := errors.Join(checkDockerfile(resolved, rules), setup.checkSources(rules, links)); err != nil {
		return nil, err
	}
	table, err := buildMountTable(all.views, rules, request.Host.Filesystems)
	if err != nil {
		return nil, err
	}
	repositories := ownGit.finish(table.mounts, home)
	kept := uncopied(rules, repos, home, project.workspace)
	copySource := workCopy.source(table.mounts, kept, limits.watches, project.workspace, home)
	table.mounts = workCopy.redirect(table.mounts, kept, project.workspace, home)
	p, err := newPlan(all, table, home, run.command)
	if err != nil {
		return nil, err
	}
	p.Home, p.Workdir, p.Workspace = home.inside, project.workdir, project.workspace
	p.User, p.GPU = request.Host.User, gpu
	p.Network, p.Policy, p.Publish = cfg.Network, network.policy, network.publish
	p.GitDir, p.GitTop, p.Repositories = repos.primary.gitDir, repos.primary.top, repositories
	p.Nested, p.Nested.Planned = nested, repos.dotGits()
	p.MountPoints, p.CopySource = workCopy.ownMountPoints(p.MountPoints), copySource
	p.Hidden, p.linkTargets = hiddenPaths.watch.shownBy(table.mounts), hiddenPaths.linkTargets
	p.Scanned, p.Searched = planWalks(request, table.mounts, project.entries().resolved(), home)
	p.Checks = audit.Rules{
		AutoRun: autorun.Names(request.Catalog), Hooks: repos.relativeHooks(), Watches: workCopy.limitWatches(limits.watches, home),
		Unchecked:    []string{links.Real(cfg.DataDir), links.Real(home.dir.resolved), home.state.resolved},
		Repositories: repos.commons(), Approvals: cfg.Dirs.Approvals,
		OnNetwork: slices.ContainsFunc(p.Scanned, func(root scan.Root) bool { return request.Host.OnNetwork(root.Path) }),
	}
	p.Login, p.MayRefresh = home.login, keys.usesLogin && !request.Task.Exec && !request.Task.Login
	p.Secrets = secrets(request, listed)
	maps.Copy(p.Secrets, longSecrets(keys.secrets, setup.secrets))
	p.Stop, p.Endpoint = keys.stop, keys.endpoint
	p.UsesLogin, p.SignInHint, p.NeedsTerminal = keys.usesLogin, keys.signInHint, run.needsTerminal
	return p, nil
}

// newPlan puts together what every plan has: its mounts, files and command.
func newPlan(all additions, table mountTable, home agentHome, run command) (*Plan, error) {
	files := map[string]string{}
	maps.Copy(files, all.files)
	maps.Copy(files, table.files)
	points := table.addMountPoints(files, all.dirs, home)
	mounts, err := table.sorted()
	if err != nil {
		return nil, err
	}
	return &Plan{
		Mounts: mounts, MountPoints: slices.Concat(all.mountPoints, points), Writable: table.writable,
		Files: files, Dirs: all.dirs, Seeds: all.seeds, Setup: all.setup, Listeners: all.listeners, Notes: all.notes, Details: all.details,
		command: run.withEnvironment(all.variables, all.searchDirs),
	}, nil
}

// launcherMounts are in every sandbox.
func launcherMounts() (out additions) {
	out.mountOwn(backend.Mount{Source: guestSource, Target: backend.GuestPath, ReadOnly: true, Reason: "the guest"})
	out.mountOwn(backend.Mount{Source: filesSource, Target: insideFiles, ReadOnly: true, Reason: "generated files, and the host's CA bundle"})
	return out
}
