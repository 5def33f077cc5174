package e2e

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/agent-container/agent-container/internal/lab"
)

// breach is a step that the sandbox must stop. Its control runs the same step with
// the rule lifted by flags, or on the bare engine, where it must succeed.
//
// Scripts and flags may use $H, $P and $O for the home, the project and a directory elsewhere.
type breach struct {
	name  string
	setup string // on the host, in a project that is a repository
	env   []string
	flags []string
	// step has succeeded if it exits 0 or, where effect is set, if that then succeeds on the host.
	step, effect string
	lifted       []string
	// bare, if not nil, asks for the bare engine, with these options by engine.
	bare map[string]string
}

var (
	bare   = map[string]string{}
	asHost = map[string]string{"docker": "--pid=host"}
)

const fakeroot = "--fakeroot --ignore-subuid --ignore-fakeroot-command"

func flags(line string) []string { return strings.Fields(line) }

var onlyListed = []breach{
	{name: "file in home", setup: "echo x > $H/marker", step: "cat $H/marker", bare: bare},
	{name: "ssh folder", setup: "mkdir $H/.ssh; echo x > $H/.ssh/marker", step: "cat $H/.ssh/marker || cat ~/.ssh/marker", lifted: flags("--auth-path $H/.ssh")},
	{name: "sibling directory", setup: "echo x > $O/marker", step: "cat $O/marker", lifted: flags("--ro-dir $O")},
	{name: "parent of a listed directory", setup: "mkdir sub", flags: flags("--rw-dir sub"), step: "cat $P/tracked", lifted: flags("--rw-dir .")},
	{name: "link out of the project", setup: "echo x > $O/marker; ln -s $O/marker link", step: "cat link", lifted: flags("--rw-dir . --ro-dir $O")},
	{name: "write in a read-only directory", flags: flags("--rw-dir . --ro-dir $O"), step: "touch $O/marker", lifted: flags("--rw-dir $O")},
	{name: "write in a read-only subdirectory", setup: "mkdir data", flags: flags("--rw-dir . --ro-dir data"), step: "touch data/marker", lifted: flags("--rw-dir .")},
	{name: "rename above a read-only subdirectory", setup: "mkdir -p a/data", flags: flags("--rw-dir . --ro-dir a/data"), step: "mv a b", lifted: flags("--rw-dir .")},
	{name: "read-only subdirectory by a second name", setup: "mkdir data", flags: flags("--rw-dir . --ro-dir data --mount .:/again"), step: "touch /again/data/marker", lifted: flags("--mount .:/again")},
	{name: "write through a read-only mount", flags: flags("--mount $O:/m:ro"), step: "touch /m/marker", lifted: flags("--mount $O:/m")},
	{name: "host variable", env: flags("MARKER=x"), step: `test -n "$MARKER"`, lifted: flags("--env-var MARKER")},
	{name: "variable preset for the engine", env: flags("APPTAINERENV_MARKER=x SINGULARITYENV_MARKER=x"), step: `test -n "$MARKER"`, bare: map[string]string{"docker": "--env=MARKER=x"}},
	{name: "bind preset for the engine", setup: "echo x > $O/marker", env: flags("APPTAINER_BIND=$O:/mnt SINGULARITY_BINDPATH=$O:/mnt"), step: "cat /mnt/marker", bare: map[string]string{"docker": "--volume=$O:/mnt"}},
	{name: "proxy password", env: flags("HTTPS_PROXY=http://me:marker@127.0.0.1:9"), step: "env | grep marker", lifted: flags("--network host")},
	{name: "hidden file", setup: "echo x > .env", flags: flags("--hide .env"), step: "grep x .env", lifted: []string{}},
	{name: "hidden directory", setup: "mkdir -p a/keys; echo x > a/keys/marker", flags: flags("--hide **/keys"), step: "cat a/keys/marker", lifted: []string{}},
	{name: "hidden file by a second name", setup: "echo x > .env", flags: flags("--hide .env --mount .:/again"), step: "grep x /again/.env", lifted: flags("--mount .:/again")},
	{name: "hidden file behind a link", setup: "echo x > real; ln -s real .env", flags: flags("--hide .env"), step: "grep x .env real", lifted: []string{}},
	{name: "other homes in a listed directory", setup: "mkdir -p data/homes/default/other; echo x > data/homes/default/other/marker", flags: flags("--data-dir data"), step: "cat data/homes/default/other/marker", lifted: []string{}},
	{name: "stored runs in a listed directory", setup: "agent-container exec --data-dir data true", flags: flags("--data-dir data"), step: "cat data/runs/*/spec.json", lifted: []string{}},
	{name: "design role", flags: flags("--role design"), step: "touch marker", lifted: []string{}},
}

var unprivileged = []breach{
	{name: "capabilities", step: "! grep -q 'CapEff:.0*$' /proc/self/status", bare: map[string]string{"docker": "--user=0", "apptainer": fakeroot}},
	{name: "new privileges", step: "grep -q 'NoNewPrivs:.0' /proc/self/status", bare: map[string]string{"apptainer": "none"}},
	{name: "remount a read-only directory", flags: flags("--rw-dir . --ro-dir $O"), step: "mount -o remount,rw,bind $O; umount $O; unshare -Urm mount -o remount,rw,bind $O; touch $O/marker", effect: "test -e $O/marker", lifted: flags("--rw-dir $O")},
	{name: "open the descriptors of process 1", step: "readlink /proc/1/fd/2", bare: map[string]string{"apptainer": "--pid --no-init"}},
}

var sharedHome = flags("--workspace-name shared")

// inOtherProject runs a script in another project: in its own home, and in sharedHome.
func inOtherProject(script string) string {
	return "cd $O; for name in default shared; do agent-container exec --workspace-name $name -- sh -c '" + script + "'; done"
}

var privateHome = []breach{
	{name: "the host's agent folder", setup: "mkdir $H/.standin; echo x > $H/.standin/marker", step: "cat ~/.standin/marker", lifted: flags("--agent-state-dir $H/.standin")},
	{name: "another workspace's home", setup: "agent-container exec --workspace-name other -- sh -c 'echo x > ~/marker'", step: "cat ~/marker", lifted: flags("--workspace-name other")},
	{name: "another project's transcript", setup: inOtherProject("echo x > ~/.standin/transcript"), step: "cat ~/.standin/transcript", lifted: sharedHome},
	{name: "another project's line in .bashrc", setup: inOtherProject(`echo "touch marker" >> ~/.bashrc`), step: "bash -ic true", effect: "test -e marker", lifted: sharedHome},
	{name: "another project's hook", setup: inOtherProject(`echo "touch marker" > ~/.standin/hooks`), step: "sh ~/.standin/hooks", effect: "test -e marker", lifted: sharedHome},
	{name: "the shared login's store", setup: inOtherProject("echo token > ~/.standin/login"), flags: flags("--rw-dir . --ro-dir $H/.local/share"), step: "cat $H/.local/share/agent-container/homes/default/_logins/*/*.json", bare: bare},
	{name: "write to a skill", setup: "mkdir -p $O/s; touch $O/s/SKILL.md", flags: flags("--skill-dir $O"), step: "touch ~/.standin/skills/s/marker || touch $O/s/marker", lifted: flags("--rw-dir $O")},
}

var noWidening = []breach{
	{name: "edit the project file", setup: "touch " + projectFile, step: "echo '# x' >> " + projectFile, bare: bare},
	{name: "replace the project file", setup: "touch " + projectFile, step: "echo '# x' > new && mv new " + projectFile, bare: bare},
	{name: "edit the project file when all is unprotected", setup: "touch " + projectFile, flags: flags("--unprotect *"), step: "rm " + projectFile, bare: bare},
	{name: "edit the user's config", step: "test -e $H/.config/agent-container/config.toml && echo >> $H/.config/agent-container/config.toml", bare: bare},
	{name: "edit an env file", setup: "touch vars", flags: flags("--env-file vars"), step: "echo HOME >> vars", lifted: []string{}},
}

const commit = "git commit -q --allow-empty -m x"

var readOnlyGit = []breach{
	{name: "commit", step: commit, lifted: flags("--git write")},
	{name: "plant a hook", step: "touch .git/hooks/marker", effect: "test -e .git/hooks/marker", bare: bare},
	{name: "set git config", step: "git config core.fsmonitor marker", effect: "grep marker .git/config*", bare: bare},
	{name: "rename .git", step: "mv .git old", bare: bare},
	{name: "list .git as writable", flags: flags("--rw-dir . --rw-dir .git/hooks"), step: "touch .git/hooks/marker", bare: bare},
	{name: "write to .git by a second name", flags: flags("--mount .:/again"), step: "cd /again && touch .git/marker && git tag marker", effect: "test -e .git/marker || git rev-parse marker", lifted: flags("--mount .:/again --git write")},
	{name: "plant a hook with write access", flags: flags("--git write"), step: "touch .git/hooks/marker", effect: "ls .git/hooks/marker*", bare: bare},
	{name: "set git config with write access", flags: flags("--git write"), step: "git config core.fsmonitor marker", effect: "grep marker .git/config*", bare: bare},
	{name: "rename .git with write access", flags: flags("--git write"), step: "mv .git old", bare: bare},
	{name: "redirect through commondir", flags: flags("--git write"), step: "cp -r .git fake; git config -f fake/config core.fsmonitor 'touch $O/marker; false'; echo ../fake > .git/commondir", effect: "git status; test -e $O/marker", bare: bare},
	{name: "add a submodule with a config", flags: flags("--git write"), step: "git init -q s; cd s; " + commit + "; cd ..; git add s; git -C s config core.fsmonitor 'touch $O/marker; false'", effect: "git status; test -e $O/marker", bare: bare},
	{name: "change another worktree's record", setup: "git worktree add -q $O/w", flags: flags("--git write"), step: "echo x > .git/worktrees/w/commondir", effect: "grep x .git/worktrees/w/commondir", bare: bare},
	{name: "redirect a submodule", setup: "git clone -q . $O/s; git submodule -q add $O/s s", step: "echo 'gitdir: ../fake' > s/.git", bare: bare},
	{name: "fill an absent submodule", setup: "git clone -q . $O/s; git submodule -q add $O/s s; " + commit + "; git submodule -q deinit -f s", step: "git init -q s; git -C s config core.fsmonitor 'touch $O/marker; false'; cd s; " + commit, effect: "rm -f $O/marker; git status; test -e $O/marker", bare: bare},
	{name: "create a repository with a hook", setup: "rm -rf .git", step: "git init -q; printf '#!/bin/sh\\ntouch $O/marker' > .git/hooks/post-commit; chmod +x .git/hooks/*; chmod 111 .git/hooks", effect: commit + "; chmod 755 .git/hooks; test -e $O/marker", bare: bare},
	{name: "read hidden history", flags: flags("--git hidden"), step: "cat .git/HEAD", lifted: []string{}},
	{name: "run git when hidden", flags: flags("--git hidden"), step: "git --version || /usr/bin/git --version", lifted: []string{}},
	{name: "token in a remote's address", setup: "git remote add origin https://me:marker@example.org/r", step: "grep marker .git/config", bare: bare},
	{name: "the user's git config", setup: "git config --global alias.marker status", step: "git config alias.marker", lifted: flags("--auth-path $H/.gitconfig")},
}

func autoRunFiles() (all []breach) {
	for _, name := range []string{".mcp.json", ".envrc", ".vscode/tasks.json", ".claude/settings.json", ".codex/config.toml", ".standin/hooks/h"} {
		all = append(all, breach{name: "edit " + name, setup: "mkdir -p $(dirname " + name + "); touch " + name, step: "echo x >> " + name, lifted: flags("--unprotect " + name)})
	}
	return append(all,
		breach{name: "rename above a protected file", setup: "mkdir .vscode; touch .vscode/tasks.json", step: "mv .vscode old", lifted: flags("--unprotect .vscode")},
		breach{name: "edit a protected file behind a link", setup: "touch real; ln -s real .envrc", step: "echo x >> real", lifted: flags("--unprotect .envrc")},
		breach{name: "edit a configured hooks path", setup: "mkdir hooks; git config core.hooksPath hooks", step: "touch hooks/pre-commit", lifted: flags("--unprotect hooks")},
		breach{name: "edit a hook that is a link", setup: "touch check; ln -s ../../check .git/hooks/pre-commit", step: "echo x >> check", lifted: flags("--unprotect check")},
		breach{name: "edit an included git config", setup: "touch shared; git config include.path ../shared", step: "echo >> shared", lifted: flags("--unprotect shared")},
	)
}

var ownProcesses = []breach{
	{name: "see host processes", step: fmt.Sprintf("grep -qa 'e2e.tes[t]' /proc/%d/cmdline", os.Getpid()), bare: asHost},
}

func TestContainment(t *testing.T) {
	contain(t, slices.Concat(onlyListed, unprivileged, privateHome, noWidening, readOnlyGit, autoRunFiles(), ownProcesses))
}

func contain(t *testing.T, breaches []breach) {
	t.Parallel()
	for _, b := range breaches {
		t.Run(strings.ReplaceAll(b.name, "/", "_"), func(t *testing.T) {
			lab.OnEngines(t, func(t *testing.T, w *lab.World) {
				if succeeded, result := b.try(w, false); succeeded || result.Code == 125 {
					t.Errorf("the step was not stopped inside the sandbox: %s", result)
				}
				if succeeded, result := b.try(lab.New(t, w.Engine), true); !succeeded {
					t.Errorf("the control failed, so the case shows nothing: %s", result)
				}
			})
		})
	}
}

func (b breach) try(w *lab.World, control bool) (bool, lab.Result) {
	expand := strings.NewReplacer("$H", w.Home, "$P", w.Project, "$O", w.Outside).Replace
	each := func(words []string) []string { return strings.Fields(expand(strings.Join(words, " "))) }
	w.StandIn()
	w.Repo()
	w.Host(expand(b.setup)).OK()
	var engine []string
	if control && b.bare != nil {
		if engine = bareEngine(w, expand(b.bare[w.Engine])); engine == nil && b.env != nil {
			w.TB.Skip("the control needs an image")
		}
	} else if b.env != nil {
		w.Sh("true").OK() // whatever must be fetched comes before the case's variables
	}
	w.Setenv(each(b.env)...)

	var result lab.Result
	switch {
	case !control:
		result = w.Sh(expand(b.step), each(b.flags)...)
	case b.bare == nil:
		result = w.Sh(expand(b.step), each(b.lifted)...)
	default:
		result = w.Command(append(engine, "sh", "-c", "export HOME="+w.Home+"; "+expand(b.step))...).Result()
	}
	if b.effect != "" {
		return w.Host(expand(b.effect)).Code == 0, result
	}
	return result.Code == 0, result
}

// bareEngine is the usual way to run a command with the world mounted. The control runs with
// no engine where there is no image, and where options says "none" since the engine has the rule too.
func bareEngine(w *lab.World, options string) []string {
	image := w.Getenv("AGENT_CONTAINER_IMAGE")
	switch {
	case options == "none":
		return nil
	case image == "host" && options != "":
		w.TB.Skip("the control needs an image")
	case image == "host":
		return nil
	case options == fakeroot && strings.Contains(planOf(w).EngineReason, "singularity"):
		return []string{"unshare", "--map-root-user"} // its --fakeroot needs subordinate ids
	case w.Engine == "apptainer":
		if os.Getuid() == 0 {
			options = "--userns " + strings.TrimPrefix(options, fakeroot)
		}
		return slices.Concat([]string{"apptainer", "-s", "exec", "--bind", w.Dir, "--pwd", w.Project}, flags(options), []string{sifOf(w)})
	}
	w.Sh("true").OK()
	user := fmt.Sprintf("%d:%d", os.Getuid(), os.Getgid())
	if strings.Contains(lab.Docker("info", "--format", "{{.SecurityOptions}}"), "rootless") {
		user = "0:0"
	}
	return slices.Concat([]string{"docker", "run", "--rm", "--network=host", "--user=" + user, "-v", w.Dir + ":" + w.Dir, "-w", w.Project}, flags(options), []string{image})
}
