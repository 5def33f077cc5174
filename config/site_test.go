package config

import (
	"encoding/json"
	"os"
	"reflect"
	"strings"
	"testing"
)

// withSite gives dirs a system file, and a named one if there is a second text.
func withSite(t *testing.T, texts ...string) Dirs {
	dirs := scratchDirs(t)
	dirs.Site.System = dirs.Home + "/etc/config.toml"
	write(t, dirs.Site.System, texts[0])
	if len(texts) > 1 {
		dirs.Site.Named = dirs.Home + "/module/config.toml"
		write(t, dirs.Site.Named, texts[1])
	}
	return dirs
}

func TestSiteFileIsTheWeakestLayer(t *testing.T) {
	dirs := withSite(t, "git = 'write'\nkeys = 'none'\nro_dirs = ['/data']\nshared_cache = 'cache'\n[enforce]\nhide = ['.env']")
	write(t, dirs.Config+"/config.toml", "keys = 'inside'")
	t.Setenv("AGENT_CONTAINER_ROLE", "spec")
	c := load(t, dirs, "git = 'write'\nmax_jobs = 7", Settings{RODirs: List{"/more\n#"}, EnvVars: List{"A=secret"}})
	if pending := c.Approvals().Pending(nil); len(pending) > 0 || c.Site.SharedCache != dirs.Home+"/etc/cache" {
		t.Errorf("it asks %v, and the shared cache is %s", pending, c.Site.SharedCache)
	}
	printed := c.Print()
	for _, want := range []string{
		`keys = "inside" # user file ~/config/config.toml`, `max_jobs = 7 # project file ~/project/.agent-container.toml`, `role = "spec" # AGENT_CONTAINER_ROLE`,
		`ro_dirs = [ "/data", # site file ~/etc/config.toml "/more\n#", # the command line ]`, `network = "open" # default`, `env_vars = ["A"] # the command line`,
		`hide = [".env"] # the site's [enforce]`, `# ~/etc/config.toml:6 enforces hide = [".env"]`,
	} {
		if !strings.Contains(strings.Join(strings.Fields(printed), " "), strings.ReplaceAll(want, "~", dirs.Home)) {
			t.Errorf("no %s in\n%s", want, printed)
		}
	}
	if again, err := parseFile("/p/f", printed, dirs.Home); err != nil || again.Settings.Print() != c.Settings.Print() {
		t.Errorf("what is printed reads back as\n%s(%v)", again.Settings.Print(), err)
	}
}

func TestNamedSiteFileGivesTheDefaultsAndBothEnforce(t *testing.T) {
	dirs := withSite(t, "data_dir = '$NOT_SET_HERE'\n[enforce]\nnetwork = 'allowlist'\nmax_jobs = 50\npublish = ['8000-8999']",
		"network = 'open'\ngit = 'write'\n[enforce]\nnetwork = 'host'\nmax_jobs = 20\npublish = [3000, 8080]\ndocker_args = ['--privileged']")
	c := load(t, dirs, "", parseFlags(t, "--publish=8080"))
	if c.CheckSite() != nil || c.Network != NetworkAllowlist || c.MaxJobs != "20" || c.Git != GitWrite {
		t.Errorf("got %v and\n%s", c.CheckSite(), c.Print())
	}
	for _, project := range []string{"publish = 3000", "publish = 8001", "docker_args = ['--privileged']"} {
		if load(t, dirs, project, Settings{}).CheckSite() == nil {
			t.Errorf("%s is allowed, though only one file allows it", project)
		}
	}
}

func TestNoLayerLoosensEnforce(t *testing.T) {
	for _, c := range []struct{ rule, allowed, refused string }{
		{"network = 'allowlist'", "network = 'none'", "network = 'open'"},
		{"git = 'read-only'", "git = 'hidden'", "git = 'write'"},
		{"keys = 'broker'", "keys = 'broker'", "keys = 'inside'"},
		{"engine = 'apptainer'", "engine = 'auto'", "engine = 'docker'"},
		{"undo = true", "undo = true", "undo = false"},
		{"ssh_agent = false", "ssh_agent = false", "ssh_agent = true"},
		{"relay = false", "", "relay = true"},
		{"sbatch = false", "", "sbatch = true"},
		{"max_gpu_hours = 8", "max_gpu_hours = 8.0", "max_gpu_hours = 8.5"},
		{"max_jobs = 9", "", "max_jobs = 10"},
		{"partitions = ['short']", "partitions = ['short']", "partitions = ['short', 'long']"},
		{"image = ['host', 'r.example.org/ok/*']", "image = 'docker://r.example.org/ok/a:1'", "image = 'r.example.org/ok/../b'"},
		{"image = ['/sw/*.sif']", "image = '/sw/a.sif'", "image = '/sw/../tmp/a.sif'"},
		{"image = ['host']", "image = 'host'", ""},
		{"image = ['toolbox']", "image = 'toolbox'", "image = 'toolbox'\ntoolbox_base = 'mine'"},
		{"packages = ['r-*']", "packages = ['r-base']", "packages = ['nmap']"},
		{"unprotect = []", "", "unprotect = ['.envrc']"},
		{"allow_hosts = ['*.example.org']", "allow_hosts = ['*.a.example.org', 'B.example.org.:22']", "allow_hosts = ['notexample.org']"},
		{"allow_hosts = ['a.example.org:443']", "allow_hosts = ['a.example.org:443']", "allow_hosts = ['a.example.org']"},
		{"allow_hosts = ['a.example.org']", "", "allow_hosts = ['*.example.org']"},
		{"allow_hosts = []", "network = 'allowlist'", "network = 'open'"},
		{"allow_hosts = ['localhost:80']", "allow_hosts = ['localhost:80']", "host_ports = [3128]"},
		{"allow_hosts = []\nhost_ports = [80]", "host_ports = [80]", "host_ports = ['81:80']"},
		{"network = 'none'", "", "host_ports = [3128]"},
		{"host_ports = [80]", "allow_hosts = ['localhost:80', 'example.org']", "allow_hosts = ['127.0.0.2:22']"},
		{"host_ports = [80]", "", "allow_hosts = ['[::1]']"},
		{"publish = ['8000-8999']", "publish = ['8999:80']", "publish = ['9000:8000']"},
		{"publish = []", "network = 'open'", "network = 'host'"},
		{"deny_hosts = ['10.0.0.0/8']", "", "network = 'host'"},
		{"hide = ['.env']", "engine = 'docker'\napptainer_args = ['--bind=/']", "apptainer_args = ['--bind=/']"},
		{"docker_args = ['--memory=*']", "docker_args = ['--memory=4g']", "docker_args = ['--memory=4g', '--network=host']"},
	} {
		dirs := withSite(t, "[enforce]\n"+c.rule)
		if err := load(t, dirs, c.allowed, Settings{}).CheckSite(); err != nil {
			t.Errorf("%q refuses %q: %v", c.rule, c.allowed, err)
		}
		asProject := load(t, dirs, c.refused, Settings{})
		layers := map[string]*Config{"the project": asProject, "a file above": loadIn(t, dirs, "app", Settings{}), "flags": load(t, dirs, "", asProject.Project.Settings)}
		write(t, dirs.Config+"/config.toml", c.refused)
		layers["the user"] = load(t, dirs, "", Settings{})
		for name, loaded := range layers {
			if err := loaded.CheckSite(); err == nil || !strings.Contains(err.Error(), dirs.Site.System+":") {
				t.Errorf("%q gives %v for %q from %s", c.rule, err, c.refused, name)
			}
		}
	}
}

func TestStoredConfigKeepsItsRulesAndGetsTheCurrentOnes(t *testing.T) {
	dirs := withSite(t, "# none", "data_dir = '$SCRATCH'\n[enforce]\npublish = [80]")
	t.Setenv("SCRATCH", "/scratch")
	stored, _ := json.Marshal(load(t, dirs, "", parseFlags(t, "--sbatch", "--git=write")))
	t.Setenv("SCRATCH", "")
	write(t, dirs.Site.System, "[enforce]\ngit = 'read-only'\ngpu = false\ndeny_hosts = ['example.org']")
	write(t, dirs.Site.Named, "data_dir = '$SCRATCH'\n[enforce]\npartitions = ['short', 'long']")
	var old Config
	if err := json.Unmarshal(stored, &old); err != nil {
		t.Fatal(err)
	}
	c, err := old.UnderCurrentSite(SiteFiles{System: dirs.Site.System})
	if err != nil {
		t.Fatal(err)
	}
	got := []any{c.Git, c.GPU, c.DenyHosts, c.Partitions, len(c.Site.Find("publish"))}
	if want := []any{GitReadOnly, new(false), List{"example.org"}, List{"short"}, 1}; !reflect.DeepEqual(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestLiveRunIsWidenedOnlyWithinTheCurrentRules(t *testing.T) {
	dirs := withSite(t, "[enforce]\npublish = [80]")
	c := load(t, dirs, "", Settings{})
	write(t, dirs.Site.System, "[enforce]\nallow_hosts = ['*.example.org']")
	for flag, allowed := range map[string]bool{
		"--publish=80": true, "--publish=81": false, "--allow-host=a.example.org": true, "--allow-host=example.com": false, "--host-port=80": false,
	} {
		if err := c.CheckWidening(parseFlags(t, flag)); (err == nil) != allowed {
			t.Errorf("%s gives %v", flag, err)
		}
	}
}

func TestMalformedSiteFileIsAnError(t *testing.T) {
	for text, want := range map[string]string{
		"[enforce\nnetwork = 'none'":               ":1: ",
		"\n":                                       "is empty",
		"[enforced]\nnetwork = 'none'":             ":1: enforced: the only table is [enforce]",
		"enforce = { network = 'none' }":           ":1: enforce: the only table",
		"[enforce]\nnetwrk = 'none'":               ":2: netwrk: unknown key; did you mean network?",
		"[enforce]\nnetwork = 'off'":               `:2: network: "off" is not one of`,
		"[enforce]\nnetwork = ''":                  ":2: network: is empty",
		"[enforce]\nnetwork = []":                  ":2: network: takes one value",
		"[enforce]\ngit = 'hidden'\ngit = 'write'": ":3: git: already set on line 2",
		"[enforce]\nshared_cache = '/c'":           "move it above [enforce]",
		"[enforce]\nsbatch = true":                 "restricts nothing",
		"[enforce]\nnever_mount = ['~/.ssh']":      "any user can change",
		"[enforce]\nhide = ['/scratch/$USER']":     "any user can change",
		"[enforce]\nnever_mount = ['.ssh']":        "an absolute path",
		"[enforce]\npublish = ['9-8']":             "a range such as",
		"never_mount = ['/x']":                     "never_mount: unknown key",
	} {
		if _, err := Load(withSite(t, text), Settings{}, "", anyAgent); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gives %v", text, err)
		}
	}
	dirs := scratchDirs(t)
	if err := os.Symlink("nowhere", dirs.Home+"/link"); err != nil {
		t.Fatal(err)
	}
	for _, dirs.Site = range []SiteFiles{{Named: dirs.Home + "/missing"}, {Named: "file"}, {System: dirs.Home + "/link"}, {System: dirs.Home}} {
		if _, err := Load(dirs, Settings{}, "", anyAgent); err == nil {
			t.Errorf("%+v passes for a site with no rules", dirs.Site)
		}
	}
}
