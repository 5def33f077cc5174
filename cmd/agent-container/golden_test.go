package main

import (
	"cmp"
	"encoding/json"
	"flag"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/agent-container/agent-container/backend"
	"github.com/agent-container/agent-container/config"
	"github.com/agent-container/agent-container/internal/host"
	"github.com/agent-container/agent-container/internal/paths"
)

var (
	updateGolden = flag.Bool("update", false, "rewrite the golden files")
	goldenBinary = flag.String("binary", "", "compare this build with the golden files, instead of the code under test")
)

// asProgram makes the test binary act as the program, since printing help ends the process.
const asProgram = "GOLDEN_TEST_AS_PROGRAM"

func TestMain(m *testing.M) {
	if os.Getenv(asProgram) != "" {
		main()
	}
	os.Exit(m.Run())
}

// scenario is a dry run. Its set-up is a shell script that starts in ~/project.
type scenario struct{ name, setUp, dir, env, args string }

const (
	withRepo      = "git init -q; echo x >f; git add f; git commit -qm first; "
	withSubmodule = withRepo + "git clone -q . ../lib; git -c protocol.file.allow=always submodule -q add ../lib lib; "
	withTasks     = withRepo + `mkdir ../out; touch .envrc; printf '[[task]]\nname = "a"\nprompt = "go"\n' >tasks.toml`
)

var scenarios = []scenario{
	{name: "headless", args: "claude -p go -v --cli-option=--model=m -- last"},
	{name: "stream", args: "codex -p go --output json --role design"},
	{name: "tui", args: "gemini -p go --tui --yolo"},
	{name: "command", args: "exec --container-home same --engine-arg=--pid=host -- make test"},
	{name: "login", args: "login codex --browser"},
	{
		name: "directories", setUp: "mkdir -p a/b/c ../data ../out; touch ../one; ln -s data ../link",
		args: "exec --rw-dir . --ro-dir a --rw-dir a/b/c --ro-dir ../link --mount ../out:/out --mount ../one:/out/deep/one:ro --mount .:/again",
	},
	{
		name: "hide and protect", setUp: "mkdir -p a/b secret .vscode .husky; touch .env a/b/.env .envrc .vscode/tasks.json",
		args: "exec --hide **/.env --hide secret --unprotect .husky --data-dir state",
	},
	{name: "git read-only", setUp: withRepo + "git remote add origin https://me:token@example.org/r; mkdir sub", dir: "sub", args: "exec"},
	{name: "git write", setUp: withRepo + "mkdir hooks; git config core.hooksPath hooks", args: "exec --git write"},
	{name: "git hidden", setUp: withRepo, args: "exec --git hidden"},
	{name: "linked worktree", setUp: withRepo + "git worktree add -q ../linked", dir: "../linked", args: "exec --git write"},
	{name: "submodule", setUp: withSubmodule, args: "exec --git write"},
	{name: "submodule alone", setUp: withSubmodule, dir: "lib", args: "exec"},
	{name: "network none", env: "OPENAI_API_KEY=made-up", args: "--network none"},
	{name: "network allowlist", args: "claude --network allowlist --allow-host *.example.org:443"},
	{name: "network host", env: "https_proxy=http://proxy.example.org OPENAI_API_KEY=made-up", args: "--network host --publish 3000"},
	{name: "ports", args: "exec --publish 3000:3000 --publish 8080:80 --host-port 5432 --host-port 6000:7000"},
	{
		name: "brokered keys", setUp: "echo A=1 >vars", env: "ANTHROPIC_API_KEY=made-up OPENAI_API_KEY=made-up",
		args: "claude --env-var OPENAI_API_KEY --env-file vars",
	},
	{name: "keys inside", env: "OPENAI_API_KEY=made-up", args: "codex --keys inside"},
	{name: "skills", setUp: "mkdir -p skills/a ../b; touch skills/a/SKILL.md ../b/SKILL.md", args: "claude --skill-dir skills --skill-dir ../b"},
	{name: "state directories", setUp: "mkdir ../.claude ../.aws", args: "claude --agent-state-dir ~/.claude --tool-state-dir ~/tools --auth-path ~/.aws"},
	{name: "toolbox", args: "claude --image toolbox --package jq"},
	{
		name: "inherited tools", setUp: "mkdir -p ../env/bin", env: "CONDA_PREFIX=$HOME/env LD_LIBRARY_PATH=$HOME/env/lib",
		args: "exec --inherit-tools --image example.org/base:1",
	},
	{name: "slurm", args: "codex -p go --slurm --slurm-arg=--time=5"},
	{name: "batch", setUp: withTasks, args: "batch run tasks.toml --rw-dir . --rw-dir ../out --publish 3000 --git write"},
	{name: "batch on slurm", setUp: withTasks, args: "batch run tasks.toml --slurm -j 2"},
	{
		name: "pending approvals",
		setUp: `mkdir ../data ../other; ln -s ../other link; printf '%s\n' 'rw_dirs = [".", "link"]' 'mounts = ["../data:/data:ro"]' ` +
			`'publish = "3000:3000"' 'git = "write"' 'env_vars = ["A=1"]' >.agent-container.toml`,
		args: "exec",
	},
}

// TestDryRunsMatchGolden keeps three plain runs whole, and of each other only how it differs from the nearest of them.
func TestDryRunsMatchGolden(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("the golden files are Linux's")
	}
	plain := map[string][]string{}
	for _, word := range []string{"", "claude", "exec"} {
		plain[word] = scenario{args: word}.describe(t)
		compareWithGolden(t, "dry-run/"+cmp.Or(word, "default"), strings.Join(plain[word], "\n")+"\n")
	}
	for _, s := range scenarios {
		t.Run(s.name, func(t *testing.T) {
			t.Parallel()
			base, found := plain[strings.Fields(s.args)[0]]
			if !found {
				base = plain[""]
			}
			lines := s.describe(t)
			changes := slices.Concat([]string{"$ " + s.args}, missingFrom(lines, base, "- "), missingFrom(base, lines, "+ "))
			compareWithGolden(t, "dry-run/"+strings.ReplaceAll(s.name, " ", "-"), strings.Join(changes, "\n")+"\n")
		})
	}
}

func TestHelpMatchesGolden(t *testing.T) {
	m := newMachine(t)
	var all strings.Builder
	// Each page's list of commands leads to the next pages.
	listed, name := regexp.MustCompile(`(?s)\nCommands\n(.*?)\n\n`), regexp.MustCompile(`(?m)^  (\S+)`)
	for queue := [][]string{nil}; len(queue) > 0; queue = queue[1:] {
		args := slices.Concat(queue[0], []string{"--help"})
		page := m.run(t, ".", args...)
		fmt.Fprintf(&all, "$ %s\n%s\n", strings.Join(args, " "), page)
		for _, command := range name.FindAllStringSubmatch(listed.FindString(page), -1) {
			queue = append(queue, slices.Concat(queue[0], command[1:]))
		}
	}
	compareWithGolden(t, "help", all.String())
}

func compareWithGolden(t *testing.T, name, got string) {
	t.Helper()
	path := filepath.Join("testdata", name+".golden")
	if *updateGolden {
		must(0, os.MkdirAll(filepath.Dir(path), 0o755))
		must(0, os.WriteFile(path, []byte(got), 0o644))
	}
	if want := string(must(os.ReadFile(path))); got != want {
		gotLines, wantLines := strings.Split(got, "\n"), strings.Split(want, "\n")
		changes := slices.Concat(missingFrom(gotLines, wantLines, "lost: "), missingFrom(wantLines, gotLines, "new:  "))
		t.Errorf("%s differs; if that is meant, run with -update\n%s", path, strings.Join(changes, "\n"))
	}
}

// missingFrom returns the lines that base lacks, each with a prefix.
func missingFrom(base, lines []string, prefix string) (missing []string) {
	for _, line := range lines {
		if !slices.Contains(base, line) {
			missing = append(missing, prefix+line)
		}
	}
	return missing
}

// machine is a scratch host with git and no engine.
type machine struct {
	root string
	env  []string
}

func newMachine(t *testing.T) machine {
	root := paths.Real(t.TempDir())
	if host.Inspect(config.Dirs{}, nil).OnNetwork(root) { // a home there is planned differently
		root = must(os.MkdirTemp("/dev/shm", "golden"))
		t.Cleanup(func() { _ = os.RemoveAll(root) })
	}
	m := machine{root: root, env: []string{
		"HOME=" + root + "/home", "TMPDIR=" + root + "/tmp", "PATH=" + root + "/bin", "SSL_CERT_FILE=" + root + "/ca.pem",
		"DOCKER_HOST=unix:///dev/null/docker.sock", "GIT_CONFIG_NOSYSTEM=1", "GORACE=atexit_sleep_ms=0", asProgram + "=1",
	}}
	must(0, os.MkdirAll(root+"/home/project", 0o755))
	m.shell(t, `cd ../..; mkdir bin tmp template template/hooks; touch ca.pem; ln -s "$(command -v git)" bin/git
		git config --global user.name Me; git config --global user.email me@example.org; git config --global init.templateDir "$PWD/template"`)
	return m
}

func (m machine) shell(t *testing.T, script string) {
	cmd := exec.CommandContext(t.Context(), "/bin/sh", "-ec", script)
	cmd.Dir, cmd.Env = m.root+"/home/project", slices.Concat(m.env, []string{"PATH=" + os.Getenv("PATH")})
	if output, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%s: %v\n%s", script, err, output)
	}
}

func (m machine) run(t *testing.T, dir string, args ...string) string {
	var stderr strings.Builder
	cmd := exec.CommandContext(t.Context(), cmp.Or(*goldenBinary, must(os.Executable())), args...)
	cmd.Dir, cmd.Env, cmd.Stderr = filepath.Join(m.root, "home/project", dir), m.env, &stderr
	output, err := cmd.Output()
	if err != nil {
		t.Fatalf("%v: %v\n%s", args, err, &stderr)
	}
	return string(output)
}

// describe returns the dry run on both engines. A line that only one has starts with its name.
func (s scenario) describe(t *testing.T) []string {
	m := newMachine(t)
	m.shell(t, s.setUp)
	for variable := range strings.FieldsSeq(s.env) {
		m.env = append(m.env, strings.ReplaceAll(variable, "$HOME", m.root+"/home"))
	}
	own, rest, _ := strings.Cut(s.args, " -- ")
	on := func(engine string) []string {
		return m.lines(t, m.run(t, s.dir, strings.Fields(own+" --dry-run --json --engine "+engine+" -- "+rest)...))
	}
	apptainer, docker := on("apptainer"), on("docker")
	shared := slices.DeleteFunc(slices.Clone(apptainer), func(line string) bool { return !slices.Contains(docker, line) })
	return slices.Concat(shared, missingFrom(shared, apptainer, "apptainer: "), missingFrom(shared, docker, "docker: "))
}

// lines renders a dry run's JSON with one line for each field and mount.
func (m machine) lines(t *testing.T, output string) (lines []string) {
	var fields map[string]any
	var parsed struct {
		Mounts  []backend.Mount `json:"mounts"`
		Command []string        `json:"engine_command"`
	}
	must(0, json.Unmarshal([]byte(output), &fields))
	must(0, json.Unmarshal([]byte(output), &parsed))

	var options []string
	scratch := regexp.MustCompile(`^.*/run-ID/`)
	for i, mount := range parsed.Mounts {
		if slices.ContainsFunc(parsed.Mounts[i+1:], func(later backend.Mount) bool { return paths.Within(mount.Target, later.Target) }) {
			t.Errorf("%s is mounted before its parent", mount.Target)
		}
		options = append(options, "--mount", mount.Option())
		line := fmt.Sprintf("mount %s %s (%s)", mount.Target, mount.Mode(), mount.Reason)
		if mount.Source != mount.Target {
			line += " from " + scratch.ReplaceAllString(mount.Source, "SCRATCH/")
		}
		lines = append(lines, m.portable(line))
	}
	slices.Sort(lines) // the real order depends on the name of the temporary directory

	delete(fields, "mounts")
	fields["engine_command"] = strings.Replace(strings.Join(parsed.Command, " "), strings.Join(options, " "), "MOUNTS", 1)
	for _, name := range slices.Sorted(maps.Keys(fields)) {
		lines = append(lines, m.portable(name+" "+string(must(json.Marshal(fields[name])))))
	}
	return lines
}

// portable takes out of a line what depends on the machine or the user.
func (m machine) portable(line string) string {
	uid := fmt.Sprint(os.Getuid())
	line = strings.NewReplacer(
		m.root+"/home", "~", m.root+"/tmp/agent-container-"+uid, "LOCAL", m.root, "ROOT",
		"/runs/"+must(os.Hostname())+"/", "/runs/HOST/", runtime.GOARCH, "ARCH",
		fmt.Sprintf("--user %s:%d", uid, os.Getgid()), "--user UID:GID", ",/etc/localtime", "", " --unsquash", "",
	).Replace(line)
	if uid == "0" {
		line = strings.Replace(line, " --userns --no-privs", "", 1)
	}
	line = regexp.MustCompile(` --group-add \d+`).ReplaceAllString(line, "")
	return regexp.MustCompile(`([-/])[0-9a-f]{8,}\b`).ReplaceAllString(line, "${1}DIGEST")
}
