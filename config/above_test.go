package config

import (
	"encoding/json"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
)

// loadIn loads the settings of a run in a directory of the project.
func loadIn(t *testing.T, dirs Dirs, dir string, flags Settings) *Config {
	dirs.Cwd = filepath.Join(dirs.Cwd, dir)
	write(t, dirs.Cwd+"/file", "")
	c, err := Load(dirs, flags, "", anyAgent)
	if err != nil {
		t.Fatal(err)
	}
	return c
}

// approve approves what is pending, and returns its text.
func approve(t *testing.T, c *Config) string {
	var asked []string
	pending := c.Approvals().Pending(nil)
	for _, grant := range pending {
		asked = append(asked, grant.Text)
	}
	if err := c.Approvals().Approve(pending); err != nil {
		t.Fatal(err)
	}
	return strings.Join(asked, "\n")
}

func TestWhatAFileAboveGivesAndAsks(t *testing.T) {
	for _, c := range []struct{ root, nearer, gives, asks string }{
		{"network = 'none'", "", `network = "none"`, ""},
		{"gpu = false", "agent = 'claude'", "gpu = false", ""},
		{"image = 'mine'\nrw_dirs = ['.', '/x']", "", `rw_dirs = ["/x"]`, ""},
		{"data_dir = 'state'", "", `data_dir = "$P/state"`, ""},
		{"workspace_root = '.'", "", `workspace_root = ""`, ""},
		{"rw_dirs = ['.']\nro_dirs = ['data', 'app/raw']", "", `ro_dirs = ["$P/app/raw"]`, ""},
		{"ro_dirs = ['.']", "", `ro_dirs = ["$P/app"]`, ""},
		{"ro_dirs = ['.']\nrw_dirs = ['app']", "", "ro_dirs = []", ""},
		{"ro_dirs = ['.']\nrw_dirs = ['app/out']", "", `rw_dirs = ["$P/app/out"]`, ""},
		{"mounts = ['data:/d']", "mounts = ['own:/d']", `mounts = ["$P/app/own:/d"]`, ""},
		{"rw_dirs = ['app', 'lib']", "", `rw_dirs = ["$P/lib"]`, "read and write $P/lib, beyond"},
		{"rw_dirs = ['app']\nro_dirs = ['data']", "", `ro_dirs = ["$P/data"]`, "read $P/data, beyond"},
		{"mounts = ['.:/all:ro']", "", "", "mount $P:/all:ro, beyond"},
		{"network = 'none'", "network = 'open'", `network = "open"`, "set the network to open"},
		{"gpu = false", "gpu = true", "", "gpu = true"},
		{"rw_dirs = ['.']\nro_dirs = ['app/raw']", "mounts = ['raw/in:/m']", "", "read and write $P/app/raw/in, which"},
	} {
		dirs := scratchDirs(t)
		expand := strings.NewReplacer("$P", dirs.Cwd).Replace
		approve(t, load(t, dirs, c.root, Settings{}))
		if c.nearer != "" {
			write(t, dirs.Cwd+"/app/"+ProjectFileName, c.nearer)
		}
		below := loadIn(t, dirs, "app", Settings{})
		if !strings.Contains(below.Settings.Print(), expand(c.gives)+"\n") {
			t.Errorf("%q gives no %s in\n%s", c.root, c.gives, below.Settings.Print())
		}
		if asked := approve(t, below); !strings.Contains(asked, expand(c.asks)) || (asked == "") != (c.asks == "") {
			t.Errorf("%q over %q asks %q, want %q", c.root, c.nearer, asked, c.asks)
		}
		if asked := approve(t, loadIn(t, dirs, ".", Settings{})) + approve(t, loadIn(t, dirs, "app", Settings{})); asked != "" {
			t.Errorf("%q asks again: %s", c.root, asked)
		}
	}
}

func TestApprovalsOfAFileAboveAreItsOwn(t *testing.T) {
	dirs := scratchDirs(t)
	write(t, dirs.Cwd+"/"+ProjectFileName, "image = 'theirs'\nhide = ['.env']")
	for _, step := range [][2]string{{"app", "use the image theirs"}, {".", ""}, {"lib", ""}} {
		if asked := approve(t, loadIn(t, dirs, step[0], Settings{})); asked != step[1] {
			t.Errorf("a run in %s asks %q", step[0], asked)
		}
	}
	if err := os.Remove(dirs.Cwd + "/" + ProjectFileName); err != nil {
		t.Fatal(err)
	}
	for _, want := range []string{"drop the restriction hide = .env", ""} {
		if asked := approve(t, loadIn(t, dirs, "new", Settings{})); asked != want {
			t.Errorf("it asks %q, want %q", asked, want)
		}
	}
}

func TestHowFarUpFilesCount(t *testing.T) {
	const all, restrictions, nothing = "none mine", "none default", "open default"
	for _, c := range []struct{ before, ranIn, after, want string }{
		{"", "", "", all},
		{".git", "", "", all},
		{"app/.git", "", "", nothing},
		{".git app/.git", "", "", restrictions},
		{"", ".", "app/.git", restrictions},
		{"", "app", "app/.git", all},
	} {
		dirs := scratchDirs(t)
		write(t, dirs.Home+"/"+ProjectFileName, "not read")
		write(t, dirs.Cwd+"/"+ProjectFileName, "network = 'none'\nworkspace_name = 'mine'")
		for name := range strings.FieldsSeq(c.before) {
			write(t, dirs.Cwd+"/"+name, "")
		}
		if c.ranIn != "" {
			approve(t, loadIn(t, dirs, c.ranIn, Settings{}))
		}
		for name := range strings.FieldsSeq(c.after) {
			write(t, dirs.Cwd+"/"+name, "")
		}
		for _, got := range []*Config{loadIn(t, dirs, "app", Settings{}), loadIn(t, dirs, "../elsewhere", Settings{WorkspaceRoot: dirs.Cwd + "/app"})} {
			if string(got.Network)+" "+got.WorkspaceName != c.want {
				t.Errorf("%+v gives %s and %s", c, got.Network, got.WorkspaceName)
			}
		}
	}
}

func TestFileAboveALinkRestricts(t *testing.T) {
	dirs := scratchDirs(t)
	write(t, dirs.Cwd+"/"+ProjectFileName, "network = 'none'")
	if err := os.Symlink(t.TempDir(), dirs.Cwd+"/app"); err != nil {
		t.Fatal(err)
	}
	if c := loadIn(t, dirs, "app", Settings{}); c.Network != NetworkNone {
		t.Errorf("the network is %s", c.Network)
	}
}

func TestStrangersFileInASharedDirectoryDoesNotCount(t *testing.T) {
	dirs := scratchDirs(t)
	write(t, dirs.Cwd+"/"+ProjectFileName, "network = 'none'")
	if os.Chown(dirs.Cwd+"/"+ProjectFileName, os.Getuid()+1, -1) != nil {
		t.Skip("only root can give a file away")
	}
	for mode, want := range map[os.FileMode]NetworkMode{0o775: NetworkNone, 0o777: NetworkOpen} {
		if err := os.Chmod(dirs.Cwd, mode); err != nil {
			t.Fatal(err)
		}
		if c := loadIn(t, dirs, "app", Settings{}); c.Network != want {
			t.Errorf("under mode %o the network is %s", mode, c.Network)
		}
	}
}

func TestStoredSettingsKeepFilesAbove(t *testing.T) {
	dirs := scratchDirs(t)
	write(t, dirs.Cwd+"/"+ProjectFileName, "hide = ['app/key']\nrw_dirs = ['.', '/x']\nro_dirs = ['app/raw']\nkeys = 'none'")
	before, after := loadIn(t, dirs, "app", Settings{}), &Config{}
	content, _ := json.Marshal(before)
	if err := json.Unmarshal(content, after); err != nil {
		t.Fatal(err)
	}
	summary := func(c *Config) []any {
		return []any{c.Settings.Print(), c.FromFiles().Print(), c.ProjectPaths(), c.Above[0].Settings.Hide, c.ListsDirectories()}
	}
	if !reflect.DeepEqual(summary(after), summary(before)) {
		t.Errorf("got %v, want %v", summary(after), summary(before))
	}
}
