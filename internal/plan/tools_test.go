package plan

import (
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/agent-container/agent-container/config"
	"github.com/agent-container/agent-container/internal/paths"
)

func putFile(t *testing.T, path, text string) {
	t.Helper()
	if err := os.WriteFile(path, []byte(text), 0o644); err != nil {
		t.Fatal(err)
	}
}

func TestLinksOfEnvironmentWidenNothingUnasked(t *testing.T) {
	// Each is where .venv, or its Python, leads; and what is then shown once it is approved.
	for link, want := range map[string]string{
		".venv/bin/python>../../../python/bin/python3": "home/python",
		".venv>../env": "home/env",
		".venv/bin/python>../../../.ssh/bin/python3":   "",
		".venv/bin/python>../../../.local/bin/python3": "",
		".venv>../.ssh": "",
	} {
		w := newWorld(t)
		f := newFixture(t, "home/python/bin/python3", "home/python/lib/python3.9/os.py", "home/env/pyvenv.cfg", "home/.ssh/bin/python3",
			"home/.local/bin/python3", "home/.local/lib/python3.9/os.py", "home/project/"+link)
		w.root, w.start, w.flags = f.root, "$H/project", config.Settings{Agent: "claude", InheritTools: new(true)}
		if _, err := w.plan(false); (err != nil) != (want != "") {
			t.Errorf("%s, unapproved: %v", link, err)
		}
		p, err := w.plan(true)
		if err != nil {
			t.Fatal(err)
		}
		for _, dir := range []string{"home/python", "home/env", "home/.ssh", "home/.local/bin"} {
			if visible, writable := access(p.Mounts, f.root+"/"+dir); visible != (dir == want) || writable {
				t.Errorf("%s: %s is visible %t, writable %t", link, dir, visible, writable)
			}
		}
	}
}

func TestVariablesOfModulefiles(t *testing.T) {
	f := newFixture(t, "m.lua", "m.tcl", "home/project/m")
	putFile(t, f.root+"/m.lua", "setenv(\"A\", os.getenv(\"NO\"))\r\nif x then pushenv ( 'B', '1' ) end\n-- setenv(\"NO\", 1)\nappend_path{\"C\", \"x\"}\nunsetenv(\"NO\")\nsetenv(\"NO\" .. x, 1)\nsetenv(\"API_KEY\", 1)")
	putFile(t, f.root+"/m.tcl", "#%Module\n  setenv\tD 1\nprepend-path -d { } E x\n# setenv NO 1\nif {$x} {setenv F 1}\nsetenv NO${x} 1")
	putFile(t, f.root+"/home/project/m", "setenv NO 1")
	files := strings.ReplaceAll("@/m.lua:@/m.tcl:@/home/project/m", "@", f.root)
	got := readModules(map[string]string{"_LMFILES_": files}, []string{f.root + "/home/project"}, paths.Links{})
	if strings.Join(got.variables, "") != "ABCDEF" || !slices.Equal(got.secrets, []string{"API_KEY"}) {
		t.Errorf("variables %q, secrets %q", got.variables, got.secrets)
	}
}

func TestRecordedPNPMStoreOnlyPlacesOurOwn(t *testing.T) {
	f := newFixture(t, "store/v10/files/", "v10/files/", "home/project/package.json", "home/project/node_modules/", "home/project/.pnpm-store/v3/files/")
	const own = "/home/agent/.local/share/pnpm/store"
	for recorded, want := range map[string]string{
		f.root + "/store/v10": f.root + "/store", f.root + "/home/project/.pnpm-store/v3": f.root + "/home/project/.pnpm-store",
		f.root + "/v10": own, "/etc/v10": own, "v10": own, own + "/v10": own,
	} {
		putFile(t, f.root+"/home/project/node_modules/.modules.yaml", "storeDir: "+recorded+"\r\n")
		p, env := f.mustPlan(t, config.Settings{})
		if visible, _ := access(p.Mounts, f.root+"/store/v10"); visible || !slices.Contains(env, "PNPM_CONFIG_STORE_DIR="+want) {
			t.Errorf("with %s recorded, the host's store is visible: %t, and the variables are %q", recorded, visible, env)
		}
	}
}
