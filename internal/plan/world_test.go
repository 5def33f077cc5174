package plan

import (
	"cmp"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/agent-container/agent-container/config"
	"github.com/agent-container/agent-container/internal/homes"
	"github.com/agent-container/agent-container/internal/host"
	"github.com/agent-container/agent-container/internal/paths"
	"github.com/agent-container/agent-container/vendors"
)

// world is a user's home, with a project in a directory that git could take for a worktree's record.
// In the names and contents of its files, $H is the home, $P the project and $A the agent's home.
type world struct {
	// top is the work tree around the project, if it has one.
	top     string
	root    string
	catalog vendors.Catalog
	flags   config.Settings
	// start is the current directory of the first run, and next that of the second.
	start, next string
}

func newWorld(t *testing.T) *world {
	w := &world{root: paths.Real(t.TempDir())}
	w.catalog, _ = vendors.Load(w.root)
	if err := os.Mkdir(w.root+"/local", 0o700); err != nil {
		t.Fatal(err)
	}
	return w
}

func (w *world) expand(text string) string {
	home := w.root + "/home"
	project := home + "/code/worktrees/feat"
	return strings.NewReplacer("$H", home, "$P", project, "$A", homes.In(home+"/.data/ac").Own(cmp.Or(w.top, project), "claude")).Replace(text)
}

func gitDirectory(dir, settings string) []string {
	return []string{dir + "/HEAD=ref: refs/heads/main", dir + "/config=" + settings, dir + "/objects/o", dir + "/refs/r", dir + "/hooks/h"}
}

func linkedWorktree(common, top string) []string {
	record := common + "/worktrees/" + filepath.Base(top)
	return []string{record + "/HEAD=ref: refs/heads/w", record + "/commondir=../..", record + "/gitdir=" + top + "/.git", top + "/.git=gitdir: " + record}
}

func gitmodules(path string) string { return "[submodule \"s\"]\npath = " + path + "\n" }

const hiddenText = "HIDDEN=1"

// everyWorld has secrets outside the project, and inside it things that a setting may restrict.
var everyWorld = slices.Concat(
	[]string{
		"$H/.ssh/key", "$H/code/sibling/f", "$H/outside/SKILL.md", "$A/f", "$H/.data/ac/homes/default/other/SKILL.md",
		"$P/f", "$P/sub/f", "$P/data/inner/f", "$P/secret/vars=" + hiddenText, "$P/vars=A=1", "$P/ca.pem", "$P/hooks/h", "$P/state/homes/default/other/SKILL.md",
		"$P/to-vars>vars", "$P/to-data>data", "$P/to-secret>secret", "$P/sub/data/inner/f", "$P/sub/secret/f", "$H/code/worktrees/beside/f",
	},
	gitDirectory("$H/other/.git", ""), linkedWorktree("$H/other/.git", "$P/w"), gitDirectory("$P/.claude/skills/cloned/.git", ""),
)

var gitLayouts = map[string][]string{
	"none":         nil,
	"repository":   gitDirectory("$P/.git", "[core]\nhooksPath = hooks"),
	"subdirectory": gitDirectory("$H/code/.git", "[core]\nhooksPath = worktrees/feat/hooks"),
	"worktree":     slices.Concat(gitDirectory("$H/main/.git", ""), linkedWorktree("$H/main/.git", "$P")),
	"submodule": slices.Concat(gitDirectory("$P/.git", ""), gitDirectory("$P/.git/modules/lib", "[core]\nworktree = ../../../lib"),
		[]string{"$P/.gitmodules=" + gitmodules("lib"), "$P/lib/.git=gitdir: ../.git/modules/lib"}),
}

// choices are what the user may have set up. Each returns the files that go with it.
var choices = map[string]func(*config.Settings) []string{
	"git write":  setting(func(s *config.Settings) { s.Git = config.GitWrite }),
	"git hidden": setting(func(s *config.Settings) { s.Git = config.GitHidden }),
	"ro dir":     setting(func(s *config.Settings) { s.RWDirs, s.RODirs = config.List{"."}, config.List{"data"} }),
	"ro link":    setting(func(s *config.Settings) { s.RWDirs, s.RODirs = config.List{"."}, config.List{"to-data"} }),
	"mount":      setting(func(s *config.Settings) { s.Mounts = mounts("sub:/m") }),
	"ro mount":   setting(func(s *config.Settings) { s.Mounts = mounts("sub:/m:ro") }),
	"hide":       setting(func(s *config.Settings) { s.Hide = config.List{"secret"} }),
	"env file":   setting(func(s *config.Settings) { s.EnvFiles = config.List{"vars"} }),
	"env link":   setting(func(s *config.Settings) { s.EnvFiles = config.List{"to-vars"} }),
	"data dir":   setting(func(s *config.Settings) { s.DataDir = "state" }),
	"user file":  files("$H/.config/ac/config.toml=ro_dirs = ['$P/data']\nnetwork = 'allowlist'\nkeys = 'none'"),
	"project file": files("$P/" + config.ProjectFileName +
		"=rw_dirs = ['.']\nro_dirs = ['to-data']\nhide = ['secret']\nnetwork = 'none'\nenv_files = ['to-vars']"),
	"hide link": setting(func(s *config.Settings) { s.Hide = config.List{"to-secret"} }),
	"file above": files("$H/code/" + config.ProjectFileName +
		"=rw_dirs = ['.']\nro_dirs = ['worktrees/feat/data', 'worktrees/feat/sub/data']\nhide = ['worktrees/feat/secret']\nnetwork = 'none'\nkeys = 'none'"),
	"file between": files("$H/code/worktrees/" + config.ProjectFileName + "=ro_dirs = ['.']\nrw_dirs = ['feat']\nhide = ['**/secret']\nnetwork = 'allowlist'\ngit = 'hidden'"),
}

func setting(set func(*config.Settings)) func(*config.Settings) []string {
	return func(s *config.Settings) []string {
		set(s)
		return nil
	}
}

func files(names ...string) func(*config.Settings) []string {
	return func(*config.Settings) []string { return names }
}

// reset lays the world out afresh. "a=text" is a file, and "a>b" a link.
func (w *world) reset(layout string, chosen []string) error {
	w.flags, w.start, w.next = config.Settings{Agent: "claude"}, "$P", "$P"
	w.top = ""
	if layout == "subdirectory" {
		w.top = w.expand("$H/code")
	}
	entries := slices.Concat(everyWorld, gitLayouts[layout])
	for _, name := range chosen {
		entries = append(entries, choices[name](&w.flags)...)
	}
	problems := []error{os.RemoveAll(w.expand("$H"))}
	for _, entry := range entries {
		name, text, _ := strings.Cut(entry, "=")
		name, target, isLink := strings.Cut(name, ">")
		path := w.expand(name)
		problems = append(problems, os.MkdirAll(filepath.Dir(path), 0o755))
		if isLink {
			problems = append(problems, os.Symlink(target, path))
		} else {
			problems = append(problems, os.WriteFile(path, []byte(w.expand(text)), 0o644))
		}
	}
	return errors.Join(problems...)
}

var errPending = errors.New("approvals are pending")

func (w *world) resolve() (Request, *ResolvedPaths, error) {
	home := w.expand("$H")
	cfg, err := config.Load(config.Dirs{
		Cwd: w.expand(w.start), Home: home, Config: home + "/.config/ac", Approvals: home + "/.state/ac", Data: home + "/.data/ac", Cache: home + "/.cache/ac",
	}, w.flags, "", w.catalog.Check)
	if err != nil {
		return Request{}, nil, err
	}
	request := Request{Config: cfg, Catalog: w.catalog, Remember: true, Host: host.Facts{Local: w.root + "/local", Env: map[string]string{
		"PATH": os.Getenv("PATH"), "GIT_CONFIG_NOSYSTEM": "1", "SSL_CERT_FILE": w.expand("$P/ca.pem"), "TOKEN": "made-up", "ANTHROPIC_API_KEY": "made-up",
	}}}
	request.Agent, _ = w.catalog.Get(cfg.Agent)
	resolved, err := ResolvePaths(request)
	return request, resolved, err
}

// plan plans as a run does. The user either approves what is pending, or is not there.
func (w *world) plan(approve bool) (*Plan, error) {
	request, resolved, err := w.resolve()
	if err != nil {
		return nil, err
	}
	pending := request.Config.Approvals().Pending(resolved.Escapes)
	if len(pending) > 0 && !approve {
		return nil, errPending
	}
	if err := request.Config.Approvals().Approve(pending); err != nil {
		return nil, err
	}
	return Build(request, resolved)
}
