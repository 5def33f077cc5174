package vendors

import (
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"
)

// Login says how to sign in, how to tell that someone has, and what projects share. Files are inside State.
type Login struct {
	Args    []string `toml:"args"`
	Browser []string `toml:"browser"`
	File    string   `toml:"file"`
	Holds   string   `toml:"holds"`
	// Fields are the parts of File that are the login, as Fields reads them. Without them, all of it is.
	Fields []string `toml:"fields"`
	// Also gives the fields of other files that belong to the login.
	Also map[string][]string `toml:"also"`
	// Expires is the gjson path of the expiry, in milliseconds or as a JWT, of a login whose refresh token works once.
	Expires string `toml:"expires"`
	// LockDir is a directory that the agent makes for as long as it refreshes.
	LockDir string `toml:"lock_dir"`
	// Rejected is text that the fields hold, as compact JSON, after a refresh has failed.
	Rejected string `toml:"rejected"`
	// Endpoint is the API that a login is for.
	Endpoint string `toml:"endpoint"`
	// Seeds make the agent use a login that was made in another home.
	Seeds map[string]string `toml:"seeds"`
}

// IsIn reports whether the text of File is a login.
func (l Login) IsIn(text string) bool {
	return len(strings.TrimSpace(text)) > len("{}") && strings.Contains(text, l.Holds)
}

// Field is a plain value, or a list of them, in a JSON or env file.
type Field struct {
	// Path has one key for each level. "*" is any key with no slash, and "**" is any key.
	Path []string
	// Value, if set, is a regular expression that all of the value must match.
	Value string
}

// Fields reads fields that are written KEY.KEY or KEY.KEY=VALUE.
func Fields(written []string) (fields []Field) {
	for _, text := range written {
		path, value, _ := strings.Cut(text, "=")
		fields = append(fields, Field{Path: strings.Split(path, "."), Value: value})
	}
	return fields
}

// Upgrade says what a project gets from State in a home that all projects shared. Nothing else there is carried over.
// Paths are inside State, and Cwd and ID are gjson paths.
type Upgrade struct {
	// Keep matches the settings, which every project gets.
	Keep          []string        `toml:"keep"`
	Conversations []Conversations `toml:"conversations"`
	Lists         []List          `toml:"lists"`
	Tables        []Table         `toml:"tables"`
	Database      Database        `toml:"database"`
	// Leaves tells the user what cannot be divided by project.
	Leaves string `toml:"leaves"`
}

// Conversations are files that each say in which directory they began.
type Conversations struct {
	Files string `toml:"files"`
	// Cwd and ID are read from the first JSON value that has Cwd. Without Cwd, the first line that starts with CwdAfter has it.
	Cwd      string `toml:"cwd"`
	ID       string `toml:"id"`
	CwdAfter string `toml:"cwd_after"`
	// With names what goes with each file. It may hold {{DIR}}, the file's directory, and {{ID}}.
	With []string `toml:"with"`
}

// List is a file of JSON lines that each name a directory or a conversation.
type List struct {
	File string `toml:"file"`
	Cwd  string `toml:"cwd"`
	ID   string `toml:"id"`
}

// Table is a JSON or TOML file of settings that has an entry for each directory, under Key or at its top.
type Table struct {
	File string `toml:"file"`
	Key  string `toml:"key"`
	// Drop lists other keys of a JSON file that tell of every project.
	Drop []string `toml:"drop"`
}

// Database holds the conversations of every project. Its scripts run in a sandbox with the agent on PATH,
// the old home read-only at $OLD, and the new one at $NEW.
type Database struct {
	File string `toml:"file"`
	// List writes to $LIST a JSON array with the id and cwd of each conversation.
	List string `toml:"list"`
	// Copy finds the project's ids in $LIST, and makes File in the new home.
	Copy string `toml:"copy"`
}

func (v *Vendor) validateHome() error {
	var problems []error
	names := slices.Concat(slices.Collect(maps.Keys(v.Login.Also)), slices.Collect(maps.Keys(v.Login.Seeds)))
	if v.Login.LockDir != "" {
		names = append(names, v.Login.LockDir)
	}
	fields := slices.Clone(v.Login.Fields)
	for name, also := range v.Login.Also {
		if fields = append(fields, also...); len(also) == 0 {
			problems = append(problems, fmt.Errorf("login.also: list the fields of %s that belong to the login", name))
		}
	}
	for _, field := range Fields(fields) {
		if field.Value == "" {
			continue
		}
		if _, err := regexp.Compile(field.Value); err != nil {
			problems = append(problems, fmt.Errorf("login: %s: %w", strings.Join(field.Path, "."), err))
		}
	}
	if v.Upgrade != nil {
		names = append(names, v.Upgrade.Keep...)
		for _, conversations := range v.Upgrade.Conversations {
			names = append(append(names, conversations.Files), conversations.With...)
		}
		for _, list := range v.Upgrade.Lists {
			names = append(names, list.File)
		}
		for _, table := range v.Upgrade.Tables {
			names = append(names, table.File)
		}
	}
	for _, name := range names {
		if !filepath.IsLocal(name) || !doublestar.ValidatePattern(name) {
			problems = append(problems, fmt.Errorf("%q: write a path or pattern that stays inside the folder", name))
		}
	}
	return errors.Join(problems...)
}
