package oci

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/pelletier/go-toml/v2"

	"github.com/agent-container/agent-container/internal/paths"
	"github.com/agent-container/agent-container/internal/textfile"
)

// ConfigError means that a file of containers-registries.conf(5) forbids a pull, or may.
type ConfigError struct {
	Path string
	Err  error
}

func (e *ConfigError) Error() string { return e.Path + ": " + e.Err.Error() }

// source is a place to look for an image.
type source struct {
	ref      name.Reference
	insecure bool
}

type endpoint struct {
	Location       string
	Insecure       bool
	PullFromMirror string `toml:"pull-from-mirror"`
}

// table is one [[registry]].
type table struct {
	endpoint
	Prefix             string
	Blocked            bool
	Mirror             []endpoint
	MirrorByDigestOnly bool `toml:"mirror-by-digest-only"`
	file               string
}

// tables are by prefix.
type tables map[string]table

// CheckAllowed returns an error if the place that image names is blocked.
func (c *Client) CheckAllowed(image string) error {
	ref, refErr := name.ParseReference(image)
	all, err := c.readTables()
	if err := cmp.Or(refErr, err); err != nil {
		return err
	}
	chosen, _ := all.choose(ref)
	return chosen.checkAllowed()
}

// sources lists where to look for an image, in order. As with the engine's own pull, a blocked
// registry's mirrors still serve, which is how a site allows its own copies only.
func (c *Client) sources(image string) (sources []source, err error) {
	ref, refErr := name.ParseReference(image)
	all, err := c.readTables()
	if err := cmp.Or(refErr, err); err != nil {
		return nil, err
	}
	chosen, rest := all.choose(ref)
	_, byDigest := ref.(name.Digest)
	places := slices.DeleteFunc(chosen.Mirror, func(m endpoint) bool {
		return byDigest && m.PullFromMirror == "tag-only" || !byDigest && (m.PullFromMirror == "digest-only" || chosen.MirrorByDigestOnly)
	})
	blocked := chosen.checkAllowed()
	if blocked == nil {
		places = append(places, chosen.endpoint)
	}
	for _, place := range places {
		moved := fullName(ref)
		if place.Location != "" {
			moved = place.Location + rest
		}
		var options []name.Option
		if place.Insecure {
			options = append(options, name.Insecure)
		}
		movedRef, err := name.ParseReference(moved, options...)
		if err != nil {
			return nil, &ConfigError{chosen.file, err}
		}
		there, _ := all.choose(movedRef)
		if blocked = there.checkAllowed(); blocked == nil {
			sources = append(sources, source{ref: movedRef, insecure: place.Insecure})
		}
	}
	if len(sources) == 0 {
		return nil, blocked
	}
	return sources, nil
}

func (t table) checkAllowed() error {
	if t.Blocked {
		return &ConfigError{t.file, fmt.Errorf("%s is blocked", t.Prefix)}
	}
	return nil
}

// fullName spells a reference as the file does. Host names have no case.
func fullName(ref name.Reference) string {
	registry := strings.ToLower(ref.Context().RegistryStr())
	if registry == name.DefaultRegistry {
		registry = "docker.io"
	}
	return registry + strings.TrimPrefix(ref.Name(), ref.Context().RegistryStr())
}

// choose returns the table with the longest prefix of ref, if there is one, and what follows that prefix.
func (all tables) choose(ref name.Reference) (chosen table, rest string) {
	full := fullName(ref)
	hostEnd := strings.IndexAny(full, ":/")
	for prefix, t := range all {
		after, matches := strings.CutPrefix(full, prefix)
		domain, isWildcard := strings.CutPrefix(prefix, "*")
		if isWildcard {
			after, matches = full[hostEnd:], strings.HasSuffix(full[:hostEnd], domain)
		}
		// a.example.org is as long as *.example.org, and more exact.
		isBetter := len(prefix) > len(chosen.Prefix) || len(prefix) == len(chosen.Prefix) && !isWildcard
		if matches && isBetter && (after == "" || strings.IndexAny(after, "/:@") == 0) {
			chosen, rest = t, after
		}
	}
	return chosen, rest
}

// readTables reads the main file, and then the drop-ins, whose tables replace those of the same prefix.
// A main file of the user's takes the place of all the system's files.
func (c *Client) readTables() (tables, error) {
	const main = "registries.conf"
	dirs := []string{c.systemConf, c.userConf}
	if paths.IsFile(filepath.Join(c.userConf, main)) {
		dirs = dirs[1:]
	}
	files := []string{filepath.Join(dirs[0], main)}
	for _, dir := range dirs {
		dropIns := filepath.Join(dir, main+".d")
		entries, err := os.ReadDir(dropIns)
		if err != nil && !isAbsent(err) {
			return nil, &ConfigError{dropIns, err}
		}
		for _, entry := range entries {
			if path := filepath.Join(dropIns, entry.Name()); strings.HasSuffix(path, ".conf") && !paths.IsDir(path) {
				files = append(files, path)
			}
		}
	}
	all := tables{}
	for _, path := range files {
		if err := all.read(path); err != nil && !isAbsent(err) {
			return nil, &ConfigError{path, fmt.Errorf("it cannot be read, and may block this image: %w", err)}
		}
	}
	return all, nil
}

func isAbsent(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR)
}

func (all tables) read(path string) error {
	text, err := textfile.Read(path, textfile.MiB)
	if err != nil {
		return err
	}
	type list struct{ Registries []string }
	var file struct {
		Registry   []table
		Registries struct{ Block, Insecure list } // version 1
	}
	if err := toml.Unmarshal([]byte(text), &file); err != nil {
		return err
	}
	old := file.Registries
	for _, location := range slices.Concat(old.Block.Registries, old.Insecure.Registries) {
		file.Registry = append(file.Registry, table{
			Prefix: location, Blocked: slices.Contains(old.Block.Registries, location), endpoint: endpoint{Insecure: slices.Contains(old.Insecure.Registries, location)},
		})
	}
	for _, t := range file.Registry {
		if err := t.normalize(); err != nil {
			return err
		}
		t.file = path
		if first := all[t.Prefix]; first.file == path { // within a file the first table counts, and any block
			first.Blocked = first.Blocked || t.Blocked
			t = first
		}
		all[t.Prefix] = t
	}
	return nil
}

func (t *table) normalize() error {
	t.Location = strings.TrimRight(t.Location, "/")
	t.Prefix = cmp.Or(strings.TrimRight(t.Prefix, "/"), t.Location)
	registry, _, _ := strings.Cut(t.Prefix, "/")
	t.Prefix = strings.ToLower(registry) + t.Prefix[len(registry):]
	domain, isWildcard := strings.CutPrefix(t.Prefix, "*.")
	switch {
	case t.Prefix == "":
		return errors.New("a [[registry]] has neither prefix nor location")
	case strings.Contains(t.Prefix+t.Location, "://"):
		return fmt.Errorf("the prefix and location of %q must have no scheme", t.Prefix)
	case strings.Contains(domain, "*") || isWildcard && strings.ContainsAny(domain, "/:@"):
		return fmt.Errorf("%q is not of the form *.example.org", t.Prefix)
	case strings.HasPrefix(t.Location, "*."): // it stood for the prefix
		t.Location = ""
	}
	for n, mirror := range t.Mirror {
		t.Mirror[n].Location = strings.TrimRight(mirror.Location, "/")
		switch {
		case mirror.Location == "" || strings.Contains(mirror.Location, "://"):
			return fmt.Errorf("a mirror of %q needs a location, with no scheme", t.Prefix)
		case !slices.Contains([]string{"", "all", "digest-only", "tag-only"}, mirror.PullFromMirror):
			return fmt.Errorf("pull-from-mirror is %q, not all, digest-only or tag-only", mirror.PullFromMirror)
		case mirror.PullFromMirror != "" && t.MirrorByDigestOnly:
			return fmt.Errorf("%q has both mirror-by-digest-only and pull-from-mirror", t.Prefix)
		}
	}
	return nil
}
