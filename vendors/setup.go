package vendors

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"
)

// Setup is where the user keeps their own setup of the agent on the host. Names are inside From, unless they start with ~ or $.
type Setup struct {
	// From is the host's folder, and To is its place in the agent's home; by default ~/State and State.
	From string `toml:"from"`
	To   string `toml:"to"`
	// Files match what the user wrote. Plugins hold what others wrote, so no link in them is followed.
	Files    []string   `toml:"files"`
	Plugins  []string   `toml:"plugins"`
	Skills   []string   `toml:"skills"`
	Settings []Settings `toml:"settings"`
	Provider Choice     `toml:"provider"`
}

// Settings are JSON or TOML files, of which the agent gets a copy without secrets. Keys are written KEY.KEY, with * for any.
// Args or Env name the copy as {{FILE}}, or At is its path; with none of them it covers the file of its name in the home.
type Settings struct {
	File string            `toml:"file"`
	Args []string          `toml:"args"`
	Env  map[string]string `toml:"env"`
	At   string            `toml:"at"`
	// Empty is what a covered file holds if the home had none; by default an empty table.
	Empty string `toml:"empty"`
	// Only lists the tables to take, each under its last key. A key may be {{PROJECT}}.
	Only []string `toml:"only"`
	Drop []string `toml:"drop"`
	// YieldsTo are the files, in {{STATE}} or {{WORKSPACE}}, whose values should win but that the agent ranks lower.
	YieldsTo []string `toml:"yields_to"`
	// Paths are the keys that name a file or folder of the setup.
	Paths []string `toml:"paths"`
	// Seeds are the keys that a file outside From gives to its namesake in a shared State.
	Seeds []string `toml:"seeds"`
}

// Choice says how the user's settings choose a provider. All but Files, Flags, EnvFile and Override are keys in those settings.
type Choice struct {
	// Files are read in order, and a later one wins. {{PROFILE}} is the value that the user gives to one of Flags.
	Files []string `toml:"files"`
	Flags []string `toml:"profile_flags"`
	// EnvFile holds variables for where none is exported.
	EnvFile string `toml:"env_file"`
	// Env is a table of variables, and Variables are single settings that stand for one.
	Env       string            `toml:"env"`
	Variables map[string]string `toml:"variables"`
	// Name holds a Provider's Chosen, or the name of an entry in Table.
	Name  string `toml:"name"`
	Table string `toml:"table"`
	Entry Entry  `toml:"entry"`
	// Override is the flag that takes KEY=TOML, and With are the settings that come along with a provider.
	Override string   `toml:"override"`
	With     []string `toml:"with"`
	// Helper names a command that prints the key, and Unserved are providers that only inherit_config brings.
	Helper   string `toml:"helper"`
	Unserved string `toml:"unserved"`
}

// Entry gives the keys of a provider that the user has defined.
type Entry struct {
	URL             string `toml:"url"`
	Query           string `toml:"query"`
	Key             string `toml:"key"`
	KeyVariable     string `toml:"key_variable"`
	Headers         string `toml:"headers"`
	HeaderVariables string `toml:"header_variables"`
	Helper          string `toml:"helper"`
	UsesLogin       string `toml:"uses_login"`
}

// Managed is where an organisation's settings for the agent are.
type Managed struct {
	// Dirs are shown read-only at the same path. MacOS is the first one's path there.
	Dirs  []string `toml:"dirs"`
	MacOS string   `toml:"macos"`
	// Settings is the file in the first of Dirs whose variables win over all others.
	Settings string `toml:"settings"`
	// Fetched are the files, in Setup.From, where the agent keeps what its vendor's server sent.
	Fetched []string `toml:"fetched"`
}

func (v *Vendor) validateSetup() error {
	var problems []error
	for _, name := range slices.Concat(v.Setup.Files, v.Setup.Plugins, []string{v.Setup.To}) {
		if name != "" && (!filepath.IsLocal(name) || !doublestar.ValidatePattern(name)) {
			problems = append(problems, fmt.Errorf("setup: %q: write a path or pattern that stays inside the folder", name))
		}
	}
	for _, settings := range v.Setup.Settings {
		isOutside := strings.HasPrefix(settings.File, "~") || strings.HasPrefix(settings.File, "$")
		if !filepath.IsLocal(settings.File) || isOutside && settings.Args == nil && settings.Env == nil && settings.At == "" {
			problems = append(problems, fmt.Errorf("setup.settings: %q: name a file in the folder, or say with args, env or at where the copy goes", settings.File))
		}
	}
	for _, dir := range v.Managed.Dirs {
		if !filepath.IsAbs(dir) {
			problems = append(problems, fmt.Errorf("managed.dirs: %q: write an absolute path", dir))
		}
	}
	return errors.Join(problems...)
}
