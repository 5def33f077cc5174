package plan

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/agent-container/agent-container/backend"
	"github.com/agent-container/agent-container/config"
	"github.com/agent-container/agent-container/internal/host"
	"github.com/agent-container/agent-container/internal/paths"
	"github.com/agent-container/agent-container/vendors"
)

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1")
	_ = flag.Set("rapid.checks", "1500")
	os.Exit(m.Run())
}

type fixture struct {
	root    string
	catalog vendors.Catalog
	host    host.Facts
}

// newFixture lays out names below a root. "a>b" is a link, and a trailing slash a directory.
func newFixture(t testing.TB, names ...string) *fixture {
	f := &fixture{root: paths.Real(t.TempDir())}
	for _, name := range append(names, "home/project/") {
		path, target, isLink := strings.Cut(f.root+"/"+name, ">")
		err := os.MkdirAll(filepath.Dir(path), 0o755)
		if isLink {
			err = os.Symlink(target, path)
		} else if !strings.HasSuffix(name, "/") {
			err = os.WriteFile(path, nil, 0o644)
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	f.catalog, _ = vendors.Load(f.root)
	f.host = host.Facts{Env: map[string]string{}, Local: f.root + "/tmp/local", Devices: f.root + "/dev", Sockets: []string{f.root + "/run/docker.sock"}}
	return f
}

func (f *fixture) plan(flags config.Settings, task Task) (*Plan, error) {
	home := f.root + "/home"
	cfg, err := config.Load(config.Dirs{
		Cwd: home + "/project", Home: home, Config: home + "/.config/ac", Approvals: home + "/.state/ac", Data: home + "/.data/ac", Cache: home + "/.cache/ac",
	}, flags, "", f.catalog.Check)
	if err != nil {
		return nil, err
	}
	request := Request{Config: cfg, Catalog: f.catalog, Host: f.host, Task: task}
	if flags.Agent != "" {
		request.Agent, _ = f.catalog.Get(flags.Agent)
	}
	resolved, err := ResolvePaths(request)
	if err != nil {
		return nil, err
	}
	return Build(request, resolved)
}

func (f *fixture) mustPlan(t *testing.T, flags config.Settings) (*Plan, []string) {
	t.Helper()
	p, err := f.plan(flags, Task{Exec: true})
	if err != nil {
		t.Fatal(err)
	}
	command, _ := p.Command(make([]uint16, len(p.Listeners)))
	return p, command.Env
}

func mounts(values ...string) (list config.MountList) {
	for _, value := range values {
		mount, _ := config.ParseMount(value)
		list = append(list, mount)
	}
	return list
}

// access works out, as the kernel would, how a host path can be reached through the mounts.
func access(mounts []backend.Mount, path string) (visible, writable bool) {
	for _, m := range mounts {
		if !paths.Within(path, m.Source) {
			continue
		}
		inside := filepath.Join(m.Target, paths.Rel(path, m.Source))
		if slices.ContainsFunc(mounts, func(over backend.Mount) bool {
			return len(over.Target) > len(m.Target) && paths.Within(inside, over.Target)
		}) {
			continue
		}
		visible, writable = true, writable || !m.ReadOnly
		// A path is as good as writable if a directory above it can be renamed away.
		for dir := filepath.Dir(m.Target); inside == m.Target && dir != "/"; dir = filepath.Dir(dir) {
			holder, found := mountsByTarget(byTarget(mounts)).enclosing(dir)
			if _, pinned := byTarget(mounts)[dir]; found && !pinned && !holder.ReadOnly && paths.Within(path, shownAt(holder, dir)) {
				writable = true
			}
		}
	}
	return visible, writable
}

func byTarget(mounts []backend.Mount) map[string]backend.Mount {
	all := map[string]backend.Mount{}
	for _, m := range mounts {
		all[m.Target] = m
	}
	return all
}

func TestNoSetOfMountsExposesWhatIsRefused(t *testing.T) {
	f := newFixture(t, "home/.ssh/key", "home/.config/ac/config.toml", "home/.state/ac/x", "home/.data/ac/homes/default/other/login", "home/.cache/ac/images/x",
		"run/docker.sock", "data/a/b/", "home/project/.git/hooks/x", "home/project/.vscode/tasks.json", "home/project/sub/deep/.env",
		"home/project/up>..", "data/me>../home", "data/proj>../home/project", "data/top>..")
	spellings := rapid.SampledFrom([]string{
		"/", "~", "..", "up", "~/.config", "~/.state", "../../run", "../../data/me", "../../data/top", "../..",
		".", ".", ".", "sub", "sub/deep", "sub/deep", ".git", ".git/hooks", ".vscode", "~/.data", "~/.cache", "~/.data/ac/homes", "~/.config/ac",
		"../../data", "../../data", "../../data/a", "../../data/a/b", "../../data/proj", "../../data/proj/sub", "../../data/proj/.git",
	})
	accepted := 0
	rapid.Check(t, func(t *rapid.T) {
		some := func(label string) []string { return rapid.SliceOfN(spellings, 0, 2).Draw(t, label) }
		flags := config.Settings{RWDirs: some("rw"), RODirs: some("ro"), Hide: config.List{"sub/deep/.env"}, Git: rapid.SampledFrom([]config.GitMode{config.GitReadOnly, config.GitWrite}).Draw(t, "git")}
		for _, source := range some("mounts") {
			flags.Mounts = append(flags.Mounts, mounts(source+":"+rapid.SampledFrom([]string{"/m", "/m/sub", "/n:ro", f.root + "/home/project/sub"}).Draw(t, "target"))...)
		}
		p, err := f.plan(flags, Task{Exec: true})
		if err != nil {
			return
		}
		accepted++
		for _, name := range []string{"home/.ssh/key", "home/.config/ac/config.toml", "home/.state/ac/x", "home/.data/ac/homes/default/other/login", "home/.cache/ac/images/x", "run/docker.sock", "home/project/sub/deep/.env"} {
			if visible, _ := access(p.Mounts, f.root+"/"+name); visible {
				t.Fatalf("%s is visible in %+v", name, p.Mounts)
			}
		}
		fixed := []string{f.root + "/home/project/.git/hooks", f.root + "/home/project/.vscode/tasks.json"}
		for _, dir := range flags.RODirs {
			fixed = append(fixed, paths.Real(filepath.Join(f.root, "home/project", strings.Replace(dir, "~", "..", 1))))
		}
		for _, path := range fixed {
			if _, writable := access(p.Mounts, path); writable {
				t.Fatalf("%s is writable in %+v", path, p.Mounts)
			}
		}
	})
	if accepted < 100 {
		t.Errorf("only %d sets were accepted, so little was checked", accepted)
	}
}

func TestDatabasesLeaveNetworkFilesystem(t *testing.T) {
	f := newFixture(t)
	for kind, moved := range map[string]bool{"ext4": false, "nfs4": true, "lustre": true} {
		f.host.Filesystems = map[string]string{"/": "ext4", f.root + "/home": kind}
		p, env := f.mustPlan(t, config.Settings{Agent: "codex"})
		local := byTarget(p.Mounts)[insideLocal].Source
		if slices.Contains(env, "CODEX_SQLITE_HOME="+insideLocal) != moved || paths.Within(local, f.host.Local) != moved || !slices.Contains(env, "CODEX_HOME=/home/agent/.codex") {
			t.Errorf("on %s, the databases are in %q and the variables are %v", kind, local, env)
		}
	}
}

func TestGPUFollowsAllocation(t *testing.T) {
	for _, c := range []struct {
		device, env string
		flag        *bool
		want        string
	}{
		{"nvidiactl", "", nil, "{false false [] []}"},
		{"nvidiactl", "", new(true), "{true false [] []}"},
		{"nvidiactl", "SLURM_JOB_GPUS=2,3 CUDA_VISIBLE_DEVICES=0,1", nil, "{true false [2 3] [CUDA_VISIBLE_DEVICES=0,1]}"},
		{"nvidiactl", "SLURM_JOB_GPUS=2", new(false), "{false false [] []}"},
		{"nvidiactl", "CUDA_VISIBLE_DEVICES=", new(true), "{false false [] [CUDA_VISIBLE_DEVICES=]}"},
		{"kfd", "SLURM_STEP_GPUS=1 ROCR_VISIBLE_DEVICES=0", nil, "{false true [1] [ROCR_VISIBLE_DEVICES=0]}"},
	} {
		f := newFixture(t, "dev/"+c.device)
		for variable := range strings.FieldsSeq(c.env) {
			name, value, _ := strings.Cut(variable, "=")
			f.host.Env[name] = value
		}
		if p, _ := f.mustPlan(t, config.Settings{GPU: c.flag}); fmt.Sprint(p.GPU) != c.want {
			t.Errorf("%+v gives %v", c, p.GPU)
		}
	}
}

func TestListedKeyOfAnotherVendorIsBrokered(t *testing.T) {
	f := newFixture(t)
	f.host.Env["OPENAI_API_KEY"], f.host.Env["GEMINI_API_KEY"] = "made-up-listed", "made-up-unlisted"
	p, env := f.mustPlan(t, config.Settings{Agent: "claude", EnvVars: config.List{"OPENAI_API_KEY"}})
	if broker := p.Listeners[len(p.Listeners)-1].Broker; len(p.Listeners) != 2 || broker.Upstream.Host != "api.openai.com" ||
		!slices.Contains(env, "OPENAI_API_KEY="+broker.Token) || strings.Contains(fmt.Sprint(env), "made-up") {
		t.Errorf("listeners %+v, variables %v", p.Listeners, env)
	}
}

func TestRefusalsNameNextStep(t *testing.T) {
	f := newFixture(t, "home/.codex/auth.json", "home/project/secret/x/")
	for text, flags := range map[string]config.Settings{
		"the limit is 1000":          {RODirs: slices.Repeat(config.List{"."}, MaxListed+1)},
		"--agent-state-dir ~/.codex": {Agent: "codex", AuthPaths: config.List{"~/.codex/auth.json"}},
		"is covered by hide":         {Hide: config.List{"secret"}, Mounts: mounts("secret/x:/x")},
		"which the sandbox needs":    {Mounts: mounts("secret:/.agent-container/guest")},
		"would both be at /x":        {Mounts: mounts("secret:/x", ".:/x")},
		"--no-gpu":                   {GPU: new(true)},
		"drop --package":             {Image: "host", Packages: config.List{"jq"}},
	} {
		if _, err := f.plan(flags, Task{Exec: true}); err == nil || !strings.Contains(err.Error(), text) {
			t.Errorf("want %q, got %v", text, err)
		}
	}
	if _, err := f.plan(config.Settings{Agent: "vibe"}, Task{Prompt: strings.Repeat("x", 200<<10)}); err == nil || !strings.Contains(err.Error(), "128 KiB") {
		t.Errorf("a long argument gives %v", err)
	}
}

func TestDefaultImages(t *testing.T) {
	slim, full := Image(config.Settings{}, true), Image(config.Settings{}, false)
	if slim.Ref != "node:24-bookworm-slim" || !strings.HasSuffix(slim.Script, "install_packages 'ca-certificates' 'curl' 'git'\n") || full.Ref != "docker://node:24-bookworm" || full.Script != "" {
		t.Errorf("got %+v and %+v", slim, full)
	}
}
