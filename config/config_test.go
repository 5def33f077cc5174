package config

import (
	"flag"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/pelletier/go-toml/v2"
	"pgregory.net/rapid"

	"github.com/agent-container/agent-container/internal/paths"
)

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1")
	os.Exit(m.Run())
}

func scratchDirs(t *testing.T) Dirs {
	home, err := filepath.EvalSymlinks(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	dirs := Dirs{Home: home, Cwd: home + "/project", Config: home + "/config", Approvals: home + "/approvals", Data: home + "/data", Cache: home + "/cache"}
	write(t, dirs.Cwd+"/file", "")
	return dirs
}

func anyAgent(string) error { return nil }

type failer interface{ Fatal(args ...any) }

func write(t failer, path, text string) {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(path, []byte(text), 0o644); err != nil {
		t.Fatal(err)
	}
}

func load(t failer, dirs Dirs, project string, flags Settings) *Config {
	write(t, filepath.Join(dirs.Cwd, ProjectFileName), project)
	c, err := Load(dirs, flags, "", anyAgent)
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func TestEverySettingIsClassed(t *testing.T) {
	for _, d := range declared {
		silent := d.trust == "harmless" || d.trust == "restriction"
		if !silent && (d.asks == "" || !slices.Contains([]string{"approve", "outside", "content", "sequence", "mode", "limit", "pin"}, d.trust)) {
			t.Errorf("%s needs a trust class, and words for its prompt", d.key)
		}
	}
}

func TestLayers(t *testing.T) {
	dirs := scratchDirs(t)
	write(t, dirs.Config+"/config.toml", "git = 'hidden'\nnetwork = 'none'\nkeys = 'none'\nrole = 'spec'\nro_dirs = ['u']\ncli_options = ['u']")
	t.Setenv("AGENT_CONTAINER_KEYS", "inside")
	t.Setenv("AGENT_CONTAINER_ROLE", "design")
	t.Setenv("SCRATCH", "/scratch")
	c := load(t, dirs, "network = 'host'\nkeys = 'broker'\ngit = ''\nro_dirs = ['~/p', '$SCRATCH/a$$b']\ncli_options = ['p']\ndata_dir = 'd'", Settings{Role: "coder", RODirs: List{"f"}})
	got := []any{c.Git, c.Network, c.Keys, c.Role, c.RODirs, c.CLIOptions, c.CacheDir}
	want := []any{GitHidden, NetworkHost, KeysInside, RoleCoder, List{dirs.Config + "/u", dirs.Home + "/p", "/scratch/a$b", dirs.Cwd + "/f"}, List{"p"}, dirs.Cwd + "/d/cache"}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestEmptyValuesAreDefaults(t *testing.T) {
	dirs := scratchDirs(t)
	var text strings.Builder
	for key := range strings.FieldsSeq("agent engine image workspace_name workspace_root agent_state_dir tool_state_dir") {
		text.WriteString(key + ` = ""` + "\n")
	}
	for key := range strings.FieldsSeq("auth_paths rw_dirs ro_dirs skill_dirs env_vars cli_options agent_args") {
		text.WriteString(key + " = []\n")
	}
	c := load(t, dirs, text.String(), Settings{})
	if c.Settings.Print() != load(t, dirs, "", Settings{}).Settings.Print() || len(c.Approvals().Pending(nil)) > 0 {
		t.Errorf("got %s", c.Settings.Print())
	}
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	dirs := scratchDirs(t)
	const clean = "agent = \"claude\"\nrw_dirs = [\"é\"]\npublish = [\"3000\"]\n"
	wide := []byte{0xff, 0xfe}
	for _, unit := range utf16.Encode([]rune(clean)) {
		wide = append(wide, byte(unit), byte(unit>>8))
	}
	want := load(t, dirs, clean, Settings{}).Settings.Print()
	for _, text := range []string{
		"\ufeff" + clean, string(wide), strings.ReplaceAll(clean, "\n", "\r"), strings.ReplaceAll(clean, "\n", " \r\n\r\n"), "Agent = 'Claude'\nRW_DIRS = 'é'\npublish = [3000]",
	} {
		if got := load(t, dirs, text, Settings{}).Settings.Print(); got != want {
			t.Errorf("%q gives\n%s", text, got)
		}
	}
}

func TestLineFilesTakeEveryLineEnd(t *testing.T) {
	path := filepath.Join(t.TempDir(), "file")
	for _, end := range []string{"\n", "\r\n", "\r"} {
		write(t, path, "\ufeff# comment"+end+"A=1 2"+end+end+"B=é")
		variables, envErr := ReadEnvFile(path)
		args, argsErr := ReadArgsFile(path)
		if want := []string{"A=1 2", "B=é"}; !slices.Equal(variables, want) || !slices.Equal(args, want) {
			t.Errorf("%q gives %q (%v) and %q (%v)", end, variables, envErr, args, argsErr)
		}
	}
}

func TestUnsetVariableInPathIsAnError(t *testing.T) {
	if _, err := parseFile("/p/f", "rw_dirs = ['$NOT_SET_HERE/x']", "/h"); err == nil || !strings.Contains(err.Error(), "$NOT_SET_HERE is not set") {
		t.Errorf("got %v", err)
	}
}

func TestSaveKeepsCommentsAndOrder(t *testing.T) {
	dirs := scratchDirs(t)
	c := load(t, dirs, "# mine\r\nro_dirs = [\r\n  'a', # why\r\n]\r\nagent = 'codex' # which\r\ncli_options = ['--old']\r\nhide = 'x'\r\nrw_dirs = []",
		Settings{Agent: "claude", RODirs: List{"a", "~/b"}, RWDirs: List{"."}, Hide: List{"y"}, EnvVars: List{"TOKEN=secret"}, Image: "i.sif", GPU: new(false), MaxCPUHours: "2.50"})
	if err := c.Save(c.Flags); err != nil {
		t.Fatal(err)
	}
	const want = "# mine\r\nro_dirs = [\r\n  'a', \"~/b\", # why\r\n]\r\nagent = \"claude\" # which\r\nhide = ['x', \"y\"]\r\nrw_dirs = [\".\"]\r\n" +
		"image = \"./i.sif\"\r\nenv_vars = [\"TOKEN\"]\r\ngpu = false\r\nmax_cpu_hours = 2.5\r\n"
	if got, _ := os.ReadFile(c.Project.Path); string(got) != want {
		t.Errorf("got %q", got)
	}
}

func anyValue(d setting) *rapid.Generator[string] {
	path := rapid.StringMatching(`(~/|/|\.\./|\./~)?[a-z $'"\\#=é\n\t{}]{1,6}(/[a-z$,]{1,3})?`)
	switch {
	case d.isSwitch():
		return rapid.SampledFrom([]string{"true", "false"})
	case len(d.modes) > 0:
		return rapid.SampledFrom(d.modes)
	case d.form == "path" || d.form == "guidelines":
		return path
	case d.form == "":
		return rapid.String().Filter(func(s string) bool { return !strings.ContainsRune(s, 0) })
	}
	return rapid.StringMatching(map[string]string{
		"mount": `[a-z$ ]{1,3}(:b)?:/[a-z$]{1,3}(:ro|:rw|:ro:rw)?`, "pattern": `(~/)?[a-z*$]{1,4}`, "image": `host|a/b:1|[a-z$]{1,3}\.sif`, "home": `same|/[a-z$]{1,3}`,
		"agent": `[a-z]{1,3}(@1\.2)?`, "name": `[a-z]{1,3}`, "package": `[a-z]{1,3}`, "variable": `[A-Z]{1,3}`, "host": `(\*\.)?[a-z]{1,3}(:80)?`, "ports": `[1-9]{1,3}`,
		"range": `[a-z]{1,3}|10\.0\.0\.0/8`, "count": `[0-9]{1,4}`, "hours": `[0-9]{1,4}(\.[0-9]{1,2})?`,
	}[d.form])
}

func TestSettingsSurviveSaveAndLoad(t *testing.T) {
	dirs := scratchDirs(t)
	rapid.Check(t, func(t *rapid.T) {
		var flags Settings
		for _, d := range declared {
			if d.key != "workspace_root" {
				d.set(&flags, rapid.SliceOfN(anyValue(d), 0, map[bool]int{true: 3, false: 1}[d.isList()]).Draw(t, d.key))
			}
		}
		before := load(t, dirs, "# comment", flags)
		approvals := before.Approvals()
		grants := approvals.Saved(before.Flags)
		if err := before.Save(before.Flags); err != nil {
			t.Fatal(err)
		}
		after, err := Load(dirs, Settings{}, "", anyAgent)
		if err != nil {
			t.Fatal(err)
		}
		for _, d := range declared {
			want := d.get(&before.Settings)
			if d.addsUp() && d.trust != "sequence" {
				var distinct []string
				for _, value := range want {
					if !slices.Contains(distinct, value) {
						distinct = append(distinct, value)
					}
				}
				want = distinct
			}
			if got := d.get(&after.Settings); !slices.Equal(got, want) {
				t.Fatalf("%s is %q, want %q", d.key, got, want)
			}
		}
		for _, grant := range after.grants(after.Project.Settings) {
			if !slices.ContainsFunc(grants, func(g Grant) bool { return g.ID == grant.ID }) {
				t.Fatalf("saving did not approve: %s", grant.Text)
			}
		}
	})
}

func TestWhatAnEditAsks(t *testing.T) {
	for _, c := range []struct{ user, approved, edited, asks string }{
		{"", "", "rw_dirs = ['sub']\nagent = 'claude'\nnetwork = 'none'\nhide = ['x']\nengine = 'docker'", ""},
		{"data_dir = '../project/d'", "", "ro_dirs = ['d/homes/default/other']", "homes/default/other"},
		{"", "", "agent = 'claude@0.0.1'", "claude@0.0.1"},
		{"", "", "workspace_name = 'other'", "other"},
		{"", "", "env_vars = ['A=secret']", "variable A\n"},
		{"", "env_vars = ['A=1']", "env_vars = ['A']", "variable A"},
		{"", "ro_dirs = ['/x']", "rw_dirs = ['/x']", "read and write /x"},
		{"", "rw_dirs = ['/x']", "ro_dirs = ['/x']", ""},
		{"", "ro_dirs = ['/x']", "ro_dirs = ['/x/y']", ""},
		{"", "ro_dirs = ['/x/y']", "ro_dirs = ['/x']", "read /x"},
		{"", "mounts = ['/x:/m']", "mounts = ['/x:/m:ro']", ""},
		{"network = 'none'", "network = 'open'", "network = 'allowlist'", ""},
		{"", "network = 'host'", "network = 'open'", ""},
		{"", "cli_options = ['a', 'b']", "cli_options = ['b', 'a']", "b a"},
		{"", "rw_dirs = ['.']\nro_dirs = ['data']", "rw_dirs = ['.']", "drop the restriction ro_dirs"},
		{"", "rw_dirs = ['repo']\nro_dirs = ['data']", "rw_dirs = ['repo']", ""},
		{"", "ro_dirs = ['.']", "", "drop the restriction ro_dirs"},
		{"", "network = 'none'", "network = 'allowlist'", "network = none"},
		{"", "network = 'allowlist'", "network = 'none'", ""},
		{"", "role = 'design'", "role = 'spec'", ""},
		{"network = 'allowlist'", "", "network = 'open'", "network to open"},
		{"git = 'write'", "", "git = 'write'", ""},
		{"", "", "max_jobs = 99\nmax_cpu_hours = 100.0\nmax_gpu_hours = '0'", ""},
		{"", "", "max_jobs = 1_000", "jobs: 1000"},
		{"", "", "max_gpu_hours = 0.5", "GPU hours: 0.5"},
		{"max_jobs = 500", "", "max_jobs = 200", ""},
		{"max_jobs = 9", "", "max_jobs = 10", "jobs: 10"},
		{"", "max_jobs = 5", "max_jobs = 4", ""},
		{"", "max_jobs = 5", "max_jobs = 50", "drop the restriction max_jobs = 5"},
		{"", "max_cpu_hours = 1.5", "", "drop the restriction max_cpu_hours = 1.5"},
	} {
		dirs := scratchDirs(t)
		write(t, dirs.Config+"/config.toml", c.user)
		approvals := load(t, dirs, c.approved, Settings{}).Approvals()
		if err := approvals.Approve(approvals.Pending(nil)); err != nil {
			t.Fatal(err)
		}
		approvals = load(t, dirs, c.edited, Settings{}).Approvals()
		var prompt strings.Builder
		for _, grant := range approvals.Pending(nil) {
			prompt.WriteString(grant.Text + "\n")
		}
		asked := prompt.String()
		if !strings.Contains(asked, c.asks) || (asked == "") != (c.asks == "") {
			t.Errorf("%q to %q asks %q, want %q", c.approved, c.edited, asked, c.asks)
		}
		if err := approvals.Approve(approvals.Pending(nil)); err != nil || len(load(t, dirs, c.edited, Settings{}).Approvals().Pending(nil)) > 0 {
			t.Errorf("%q asks twice (%v)", c.edited, err)
		}
	}
}

func TestWhatWasTakenOutAsksAgain(t *testing.T) {
	dirs := scratchDirs(t)
	for _, step := range []struct {
		text string
		asks int
	}{{"rw_dirs = ['/x']", 1}, {"rw_dirs = ['/x/y']", 0}, {"rw_dirs = ['/x']", 1}} {
		approvals := load(t, dirs, step.text, Settings{}).Approvals()
		pending := approvals.Pending(nil)
		if err := approvals.Approve(pending); err != nil || len(pending) != step.asks {
			t.Errorf("%s asks %v (%v)", step.text, pending, err)
		}
	}
}

// The record stands for what users have on disk, so it never changes.
func TestFormat1ApprovalsStillHold(t *testing.T) {
	const record = `{"format": 1, "grants": ["67da196d108d3cd7d6d91bb3", "77a736bc00286820417a4d04", "d5f7873f245e0ae036d1694d", "e423c468f8cfb972927e837d"], "restrictions": [{"key": "hide", "value": ".env"}]}`
	dirs := scratchDirs(t)
	c := load(t, dirs, "rw_dirs = ['/x']\nenv_vars = ['A']\nnetwork = 'host'\nslurm_args = ['-p', 'gpu']\n", Settings{})
	write(t, filepath.Join(dirs.Approvals, paths.Digest(dirs.Cwd, ProjectFileName)+".json"), record)
	if pending := c.Approvals().Pending(nil); len(pending) != 1 || pending[0].Text != "drop the restriction hide = .env" {
		t.Errorf("it asks %v", pending)
	}
}

func TestEnvFileInProjectCannotImportMoreUnasked(t *testing.T) {
	dirs := scratchDirs(t)
	approvals := load(t, dirs, "env_files = ['file']", Settings{}).Approvals()
	if err := approvals.Approve(approvals.Pending(nil)); err != nil {
		t.Fatal(err)
	}
	for text, asks := range map[string]int{"A=1\n": 0, "A=1\n  SECRET\r\n": 1} {
		if write(t, dirs.Cwd+"/file", text); len(approvals.Pending(nil)) != asks {
			t.Errorf("%q asks %v", text, approvals.Pending(nil))
		}
	}
}

// FuzzParseFile checks that what we accept is TOML, and stays so when saved to.
func FuzzParseFile(f *testing.F) {
	for _, seed := range []string{"agent = 'a'\nhide = [\n'b', # c\n]", "x = = [\n[t]\ny", "\"GIT\"\t=\t'''write'''", "hide = [[]]\n=", "publish = [1"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		file, err := parseFile("/p/f", text, "/h")
		if err != nil {
			return
		}
		if err := toml.Unmarshal([]byte(text), &map[string]any{}); err != nil {
			t.Fatalf("accepted what is not TOML: %v", err)
		}
		hide, _ := lookup("hide")
		saved, err := parseFile("/p/f", file.with(hide, []string{"added"}, "/h"), "/h")
		if err != nil || !slices.Contains(saved.Settings.Hide, "added") {
			t.Fatalf("saving broke the file: %v", err)
		}
	})
}

func FuzzValues(f *testing.F) {
	for _, seed := range []string{"/a:/b:ro", "a:b:/c:rw", "*.a.b:80", "[::1]:1", "1:2", "/a:/a:ro:/b:/b"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, value string) {
		if mount, err := ParseMount(value); err == nil {
			if again, _ := ParseMount(mount.String()); again != mount {
				t.Errorf("%+v became %+v", mount, again)
			}
		}
		if host, _, err := ParseHost(value); err == nil && strings.ContainsAny(host, " /\n\x1b") {
			t.Errorf("accepted the host %q", host)
		}
		if ports, err := ParsePorts(value); err == nil && (ports.Host == 0 || ports.Inside == 0) || ports.String() != value {
			t.Errorf("%q became %#v", value, ports)
		}
		if groups, err := splitVolumes(value); err == nil && strings.ReplaceAll(strings.Join(groups, ""), ":", "") != strings.ReplaceAll(value, ":", "") {
			t.Errorf("lost something in %q", groups)
		}
	})
}
