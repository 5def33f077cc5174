package plan

import (
	"slices"
	"strings"
	"testing"

	"github.com/agent-container/agent-container/config"
)

func TestWhatAPatternHides(t *testing.T) {
	files := strings.Fields(`home/project/.env home/project/a/.env home/project/a/key home/project/!x home/project/{a,b home/project/*
		data/.env data/d/key home/.aws/config home/.aws/sso/token home/sk/one/.env home/conda/etc/.env scratch/.env`)
	f := newFixture(t, append(slices.Clone(files), "home/sk/one/SKILL.md", "home/unlisted/.env", "home/linked>../scratch")...)
	f.host.Env["CONDA_PREFIX"] = f.root + "/home/conda"
	const atTops = "home/project/.env data/.env home/sk/one/.env scratch/.env"
	for pattern, want := range map[string]string{
		".env": atTops, "./.env": atTops, "/.env": atTops, "/.e*": atTops, "a/../.env": atTops,
		"**/.env":                 atTops + " home/project/a/.env",
		"/**/.env":                atTops + " home/project/a/.env home/conda/etc/.env",
		"~/**/.env":               "home/project/.env home/project/a/.env home/sk/one/.env home/conda/etc/.env scratch/.env",
		"~/*/a/**":                "home/project/a/.env home/project/a/key",
		"../**/a/key":             "home/project/a/key",
		"a/":                      "home/project/a/.env home/project/a/key",
		"/a/key":                  "home/project/a/key",
		`a\key`:                   "home/project/a/key",
		"{a,d}/key":               "home/project/a/key data/d/key",
		"/inside/d/key":           "data/d/key",
		"/inside/**/key":          "data/d/key",
		"~/.aws/sso":              "home/.aws/sso/token",
		".aws/sso/*":              "home/.aws/sso/token",
		"**/token":                "home/.aws/sso/token",
		"/home/agent/.aws/config": "home/.aws/config",
		`\!x`:                     "home/project/!x",
		`\{a,b`:                   "home/project/{a,b",
		`\*`:                      "home/project/*",
		"absent":                  "", ".ENV": "", "~/unlisted/**": "",
	} {
		p, _ := f.mustPlan(t, config.Settings{
			Agent: "claude", Hide: config.List{pattern}, RWDirs: config.List{".", "~/linked"}, Mounts: mounts(f.root + "/data:/inside"),
			AuthPaths: config.List{"~/.aws"}, SkillDirs: config.List{"~/sk"}, InheritTools: new(true),
		})
		for _, file := range files {
			if visible, _ := access(p.Mounts, f.root+"/"+file); visible == slices.Contains(strings.Fields(want), file) {
				t.Errorf("under hide %s, %s is visible: %t", pattern, file, visible)
			}
		}
	}
}

func TestPatternThatCannotMatchIsAnError(t *testing.T) {
	f := newFixture(t)
	for pattern, want := range map[string]string{
		".env" + " ": `write ".env"`, "\t.env": `write ".env"`, "{a,b": "close each", "[a": "close each", `a\`: "a path or glob",
		"!x": "no exception", "~other/.env": "write the full path", "~/**/project": "is covered by hide",
	} {
		if _, err := f.plan(config.Settings{Hide: config.List{pattern}}, Task{Exec: true}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gives %v, want %s", pattern, err, want)
		}
	}
}

func TestPatternAboveAppliesBesideItsFile(t *testing.T) {
	w := newWorld(t)
	if err := w.reset("subdirectory", []string{"file above"}); err != nil {
		t.Fatal(err)
	}
	p, err := w.plan(false)
	if err != nil {
		t.Fatal(err)
	}
	for name, want := range map[string][2]bool{"$P/f": {true, true}, "$P/data/inner/f": {true, false}, "$P/secret/vars": {}, "$H/code/sibling/f": {}} {
		if visible, writable := access(p.Mounts, w.expand(name)); [2]bool{visible, writable} != want {
			t.Errorf("%s is visible: %t, and writable: %t", name, visible, writable)
		}
	}
}
