package vendors

import (
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"

	"github.com/agent-container/agent-container/config"
	"github.com/agent-container/agent-container/internal/console"
	"github.com/agent-container/agent-container/internal/textfile"
)

const manifest = "agent.toml"

//go:embed */agent.toml
var builtIn embed.FS

// Catalog is every known vendor, sorted by name.
type Catalog []*Vendor

// Load reads the built-in vendors and the user's, which replace any of the same name.
func Load(configDir string) (Catalog, error) {
	userDir := filepath.Join(configDir, "vendors")
	byName := map[string]*Vendor{}
	for i, folders := range []fs.FS{builtIn, os.DirFS(userDir)} {
		manifests, _ := fs.Glob(folders, "*/"+manifest)
		for _, name := range manifests {
			vendor, err := load(folders, path.Dir(name), i == 0)
			if err != nil {
				return nil, fmt.Errorf("%s: %w", filepath.Join(userDir, name), err)
			}
			byName[vendor.Name] = vendor
		}
	}
	return slices.SortedFunc(maps.Values(byName), func(a, b *Vendor) int { return strings.Compare(a.Name, b.Name) }), nil
}

func load(folders fs.FS, folder string, isBuiltIn bool) (*Vendor, error) {
	read := func(name string) (string, error) {
		file, err := folders.Open(path.Join(folder, name))
		if err != nil {
			return "", err
		}
		defer file.Close()
		return textfile.Decode(name, file, textfile.MiB)
	}
	text, err := read(manifest)
	if err != nil {
		return nil, err
	}
	vendor := &Vendor{Name: strings.ToLower(folder), Title: folder, Env: map[string]string{}}
	if isBuiltIn { // a test checks these, which spares every start the time
		return vendor, toml.Unmarshal([]byte(text), vendor)
	}
	if err := textfile.DecodeTOML(text, vendor); err != nil {
		return nil, err
	}
	if err := vendor.validate(); err != nil || vendor.EnvFile == "" {
		return vendor, err
	}
	if text, err = read(vendor.EnvFile); errors.Is(err, fs.ErrNotExist) {
		return vendor, nil
	} else if err != nil {
		return nil, err
	}
	lines, err := config.ParseEnvFile(vendor.EnvFile, text)
	for _, line := range lines {
		name, value, _ := strings.Cut(line, "=")
		vendor.Env[name] = value
	}
	return vendor, err
}

// Find returns the vendor that NAME or NAME@VERSION refers to, or nil.
func (c Catalog) Find(agent string) *Vendor {
	name, _, _ := strings.Cut(strings.ToLower(agent), "@")
	for _, vendor := range c {
		if vendor.Name == name || slices.Contains(vendor.Aliases, name) {
			return vendor
		}
	}
	return nil
}

// Agent is a vendor at a version; an empty version is whichever is installed.
type Agent struct {
	*Vendor
	Version string
}

func (a *Agent) String() string { return strings.TrimSuffix(a.Name+"@"+a.Version, "@") }

// Get is Find with the version, and an error for an unknown name.
func (c Catalog) Get(agent string) (*Agent, error) {
	name, version, _ := strings.Cut(agent, "@")
	if version != "" && !config.IsName(strings.ReplaceAll(version, "+", ".")) { // else it could name another package
		return nil, fmt.Errorf("%q is not a version; write NAME@1.2.3", version)
	}
	if vendor := c.Find(name); vendor != nil {
		return &Agent{Vendor: vendor, Version: version}, nil
	}
	if closest := console.Closest(name, c.Names()); closest != "" {
		return nil, fmt.Errorf("there is no agent %q; did you mean %s?", name, closest)
	}
	return nil, fmt.Errorf("there is no agent %q; choose one of %s", name, strings.Join(c.Names(), ", "))
}

// Check is Get for its error alone.
func (c Catalog) Check(agent string) error {
	_, err := c.Get(agent)
	return err
}

// Names lists the vendors.
func (c Catalog) Names() []string {
	names := make([]string, len(c))
	for i, vendor := range c {
		names[i] = vendor.Name
	}
	return names
}

// SignedIn reports whether stateDir holds a login.
func (v *Vendor) SignedIn(stateDir string) bool {
	if v.Login.File == "" {
		return false
	}
	text, err := textfile.ReadIn(stateDir, v.Login.File, textfile.MiB)
	return err == nil && v.Login.IsIn(text)
}
