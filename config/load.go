package config

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/agent-container/agent-container/internal/paths"
	"github.com/agent-container/agent-container/internal/textfile"
)

// ProjectFileName is the config that travels with a project.
const ProjectFileName = ".agent-container.toml"

// DefaultAgent runs when no layer names one.
const DefaultAgent = "codex"

// Dirs are the places that no project file can move.
type Dirs struct {
	Cwd       string `json:"cwd"`
	Home      string `json:"home"`
	Config    string `json:"config"` // the user's config, guidelines and vendors
	Approvals string `json:"approvals"`
	Data      string `json:"data"`  // the default for data_dir
	Cache     string `json:"cache"` // the default for cache_dir
	// Site is looked up afresh by whoever starts a stored run.
	Site SiteFiles `json:"-"`
}

// FindDirs reads the XDG variables.
func FindDirs() (Dirs, error) {
	cwd, err := os.Getwd()
	if err != nil {
		return Dirs{}, fmt.Errorf("the current directory is gone (%w); change to one that exists", err)
	}
	home := filepath.Clean(os.Getenv("HOME"))
	if !filepath.IsAbs(home) {
		return Dirs{}, errors.New("HOME is not set to an absolute path; export it")
	}
	xdg := func(name, fallback string) string {
		dir := os.Getenv(name)
		if !filepath.IsAbs(dir) {
			dir = filepath.Join(home, fallback)
		}
		return filepath.Join(dir, "agent-container")
	}
	return Dirs{
		Cwd: cwd, Home: home,
		Config:    xdg("XDG_CONFIG_HOME", ".config"),
		Approvals: filepath.Join(xdg("XDG_STATE_HOME", ".local/state"), "approvals"),
		Data:      xdg("XDG_DATA_HOME", ".local/share"),
		Cache:     xdg("XDG_CACHE_HOME", ".cache"),
		Site:      FindSiteFiles(),
	}, nil
}

// Config is the settings of one invocation, and the layers that they came from.
type Config struct {
	Settings
	Dirs    Dirs
	Project File
	// Above are the project files in the directories above, weakest first.
	Above []Above
	Flags Settings
	Site  Site

	// layers say where each value is from, weakest first.
	layers []layer
	// user is the defaults, the site's and the user's file. base adds the files above, but for their directories and patterns.
	user, base, env Settings
	// inherited is what the files above give the run, and asksHere is what that needs approved in this directory.
	inherited Settings
	asksHere  []Grant
	// wrapped holds the mounts and variables that a wrapping tool added.
	wrapped Settings
	// shadowed is the current directory's project file, when the workspace's replaces it.
	shadowed string
	// addsToProject keeps the current directory mounted although flags name others.
	addsToProject bool
}

// Load layers flags over variables, the project file, the user's file and the site's.
// projectPath is the value of --config, if any, and checkAgent knows the agents.
func Load(dirs Dirs, flags Settings, projectPath string, checkAgent func(string) error) (*Config, error) {
	c := &Config{Dirs: dirs, base: defaults()}
	typed := origin{dir: dirs.Cwd, home: dirs.Home}
	var problems []error
	for _, d := range declared {
		if err := d.assign(&c.Flags, d.get(&flags), typed); err != nil {
			problems = append(problems, fmt.Errorf("%s: %w", d.key, err))
		}
		if name := d.variable(); !d.isList() && os.Getenv(name) != "" {
			if err := d.assign(&c.env, []string{os.Getenv(name)}, typed); err != nil {
				problems = append(problems, fmt.Errorf("%s: %w", name, err))
			}
		}
	}
	site, siteFile, siteErr := loadSite(dirs.Site, dirs.Home)
	userPath := filepath.Join(dirs.Config, "config.toml")
	text, err := textfile.Read(userPath, maxFileSize)
	user, userErr := parseIfFound(userPath, text, err, dirs.Home)
	problems = append(problems, siteErr, userErr, c.loadProject(projectPath, typed), c.loadWrapped(typed))
	for _, file := range append([]File{siteFile, user}, c.filesAfter(-1)...) {
		if err := checkAgent(file.Settings.Agent); err != nil && file.Settings.Agent != "" {
			problems = append(problems, fmt.Errorf("%s:%d: agent: %w", file.Path, file.entries["agent"].line, err))
		}
	}
	if err := errors.Join(problems...); err != nil {
		return nil, err
	}
	c.Site, c.user = site, overlay(overlay(c.base, siteFile.Settings), user.Settings)
	c.base, c.addsToProject = c.user, c.flagsAddToProject()
	c.merge() // what the files above give depends on the run's own directories
	c.inherit()
	c.merge()
	c.enforce(siteFile, user)
	return c, nil
}

// enforce applies the site's rules to the merged settings, and notes the layers that they came from.
func (c *Config) enforce(site, user File) {
	own := []layer{{"user file " + user.Path, user.Settings}, {"a project file above", c.inherited}}
	for _, above := range c.Above {
		if !above.RestrictsOnly {
			own = append(own, layer{"project file " + above.Path, above.Settings})
		}
	}
	own = append(own, layer{"project file " + c.Project.Path, c.Project.Settings}, layer{"a wrapping tool", c.wrapped}, layer{variablesLayer, c.env}, layer{"the command line", c.Flags})
	c.layers = append([]layer{{"site file " + site.Path, site.Settings}}, own...)
	if len(c.Site.Rules) > 0 {
		var chosen Settings
		for _, l := range own {
			chosen = overlay(chosen, l.settings)
		}
		c.layers = append(c.layers, layer{"the site's [enforce]", c.tighten(chosen)})
	}
}

func (c *Config) merge() {
	c.Settings = c.base
	// Directories from above come last, since the agent may start in the first one listed.
	fromAbove := Settings{RWDirs: c.inherited.RWDirs, RODirs: c.inherited.RODirs, Hide: c.inherited.Hide, DenyHosts: c.inherited.DenyHosts}
	for _, upper := range []Settings{c.Project.Settings, c.wrapped, c.env, c.Flags, fromAbove} {
		c.Settings = overlay(c.Settings, upper)
	}
	if c.CacheDir == "" && c.DataDir != "" {
		c.CacheDir = filepath.Join(c.DataDir, "cache")
	}
	c.DataDir, c.CacheDir = cmp.Or(c.DataDir, c.Dirs.Data), cmp.Or(c.CacheDir, c.Dirs.Cache)
}

func (c *Config) loadProject(named string, typed origin) error {
	if named != "" {
		path, _ := typed.path(named)
		text, err := textfile.Read(path, maxFileSize)
		c.Project, err = parseIfFound(path, text, err, c.Dirs.Home)
		return err
	}
	path := filepath.Join(c.Dirs.Cwd, ProjectFileName)
	if workspace := c.Flags.WorkspaceRoot; workspace != "" {
		own := filepath.Join(workspace, ProjectFileName)
		// A deleted file still counts while restrictions are on record for it.
		if paths.Exists(own) || !paths.Exists(path) || len(c.readRecord(own).Restrictions) > 0 {
			c.shadowed, path = path, own
		}
	}
	var err error
	c.Project, err = c.readProject(path)
	return errors.Join(err, c.loadAbove())
}

// readProject reads a file that an agent may have written.
func (c *Config) readProject(path string) (File, error) {
	text, err := textfile.ReadIn(filepath.Dir(path), ProjectFileName, maxFileSize)
	if target, _ := os.Readlink(path); err != nil && target != "" {
		return File{Path: path}, fmt.Errorf("%s is a link to %s, which is not a file in the project; remove it, or name that file with --config", path, target)
	}
	return parseIfFound(path, text, err, c.Dirs.Home)
}

func parseIfFound(path, text string, readErr error, home string) (File, error) {
	switch {
	case errors.Is(readErr, fs.ErrNotExist):
		return File{Path: path}, nil
	case readErr != nil:
		return File{Path: path}, readErr
	}
	if !strings.Contains(text, "\n") { // else the line ends are TOML's own, and saving keeps them
		text = textfile.Unix(text)
	}
	return parseFile(path, text, home)
}

// overlay puts upper over lower.
func overlay(lower, upper Settings) Settings {
	switched := switchesAgent(lower, upper)
	for _, d := range declared {
		values := d.get(&upper)
		switch {
		case d.addsUp():
			d.set(&lower, slices.Concat(d.get(&lower), values))
		case len(values) > 0 || switched && d.has("per-agent"):
			d.set(&lower, values)
		}
	}
	return lower
}

func switchesAgent(lower, upper Settings) bool {
	from, _, _ := strings.Cut(lower.Agent, "@")
	to, _, _ := strings.Cut(upper.Agent, "@")
	return from != "" && to != "" && from != to
}

// ForAgent returns the config as if the agent had been named by flag.
func (c *Config) ForAgent(agent string) *Config {
	switched := *c
	switched.Settings = overlay(c.Settings, Settings{Agent: agent})
	return &switched
}
