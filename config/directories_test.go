package config

import (
	"encoding/json"
	"os"
	"testing"
)

func TestFlagsOutsideASavedProjectAddToIt(t *testing.T) {
	for _, c := range []struct {
		project string
		flags   Settings
		adds    bool
	}{
		{"", Settings{RWDirs: List{"../out"}}, true},
		{"", Settings{RODirs: List{"/data"}}, true},
		{"", Settings{RWDirs: List{"src"}, RODirs: List{"/data"}}, false},
		{"", Settings{RODirs: List{".."}}, false},
		{"ro_dirs = ['src']", Settings{RWDirs: List{"../out"}}, false},
	} {
		loaded := load(t, scratchDirs(t), c.project, c.flags)
		stored, _ := json.Marshal(loaded)
		var again Config
		if err := json.Unmarshal(stored, &again); err != nil || loaded.ListsDirectories() == c.adds || again.ListsDirectories() == c.adds {
			t.Errorf("%q with %v %v: want adding to be %v (%v)", c.project, c.flags.RWDirs, c.flags.RODirs, c.adds, err)
		}
	}
	if !loadIn(t, scratchDirs(t), ".", Settings{RWDirs: List{"../out"}}).ListsDirectories() {
		t.Error("a directory that is no saved project is mounted")
	}
}

func TestSavingAnAddedDirectoryKeepsTheProject(t *testing.T) {
	for root, want := range map[string]string{"": "rw_dirs = [\".\", \"/out\"]\n", "ro_dirs = ['.']": "rw_dirs = [\"/out\"]\nro_dirs = [\".\"]\n"} {
		dirs := scratchDirs(t)
		load(t, dirs, root, Settings{})
		c := loadIn(t, dirs, "app", Settings{RWDirs: List{"/out"}})
		err := c.Save(c.WithProjectDir(c.Flags))
		if got, _ := os.ReadFile(c.Project.Path); err != nil || string(got) != want || c.ListsDirectories() {
			t.Errorf("below %q it saves %q (%v)", root, got, err)
		}
	}
}

func TestOuterRepositoryStillDeniesHostsAndLimitsJobs(t *testing.T) {
	dirs := scratchDirs(t)
	write(t, dirs.Cwd+"/.git", "")
	write(t, dirs.Cwd+"/app/.git", "")
	load(t, dirs, "deny_hosts = ['example.org']\nmax_jobs = 3\nmax_cpu_hours = 900", Settings{})
	if c := loadIn(t, dirs, "app", Settings{}); len(c.DenyHosts) != 1 || c.MaxJobs != "3" || c.MaxCPUHours != "100" {
		t.Errorf("got %s", c.Print())
	}
}
