package config

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2/unstable"

	"github.com/agent-container/agent-container/internal/console"
	"github.com/agent-container/agent-container/internal/textfile"
)

const (
	systemSiteFile = "/etc/agent-container/config.toml"
	siteVariable   = "AGENT_CONTAINER_SITE_CONFIG"
	enforceTable   = "enforce"
	sharedCacheKey = "shared_cache"
)

// SiteFiles are where an administrator's settings may be. Named gives the defaults in place of System, and must exist.
type SiteFiles struct{ System, Named string }

// FindSiteFiles reads the variable that a modulefile sets.
func FindSiteFiles() SiteFiles {
	return SiteFiles{System: systemSiteFile, Named: os.Getenv(siteVariable)}
}

// Site is what the site files give besides defaults.
type Site struct {
	// Files are those that exist.
	Files []string `json:"files"`
	// SharedCache holds images and agents that users only read.
	SharedCache string `json:"shared_cache,omitempty"`
	// Rules all apply, so with two files the stricter wins.
	Rules []Rule `json:"rules,omitempty"`
}

// Rule is one line of an [enforce] table.
type Rule struct {
	Key    string   `json:"key"`
	Values []string `json:"values"`
	// Place is FILE:LINE.
	Place string `json:"place"`
}

func (r Rule) String() string {
	d, _ := lookupRule(r.Key)
	return r.Key + " = " + d.encode(r.Values)
}

// sitePart is the state of reading a site file.
type sitePart struct {
	Site
	inEnforce bool
	// rulesOnly skips the defaults, whose variables need not be set where they are not used.
	rulesOnly bool
}

// loadSite reads both files. defaults is the one whose other settings count, if there is one.
// With no home, only the rules are read.
func loadSite(files SiteFiles, home string) (site Site, defaults File, err error) {
	if files.Named != "" && !filepath.IsAbs(files.Named) { // else each project could bring its own
		return site, defaults, fmt.Errorf("%s is %q; set it to an absolute path", siteVariable, files.Named)
	}
	var problems []error
	for _, path := range slices.Compact([]string{files.System, files.Named}) {
		if path == "" {
			continue
		}
		// A link that leads nowhere must not pass for a site with no rules.
		if _, err := os.Lstat(path); path != files.Named && errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if defaults, err = readSiteFile(path, home, home == "" || files.Named != "" && path != files.Named); err != nil {
			problems = append(problems, fmt.Errorf("%w\nnothing runs without the site's settings; ask whoever installed %s to correct it", err, path))
			continue
		}
		site.Files, site.SharedCache = append(site.Files, path), defaults.site.SharedCache
		site.Rules = append(site.Rules, defaults.site.Rules...)
	}
	return site, defaults, errors.Join(problems...)
}

func readSiteFile(path, home string, rulesOnly bool) (File, error) {
	text, err := textfile.Read(path, maxFileSize)
	if err != nil {
		return File{}, err
	}
	if strings.TrimSpace(text) == "" { // as a failed save leaves it, which must not lift the rules
		return File{}, fmt.Errorf("%s is empty; remove it, or write a comment in it", path)
	}
	file := File{Path: path, text: textfile.Unix(text), site: &sitePart{rulesOnly: rulesOnly}}
	err = file.parse(home)
	return file, err
}

// UnderCurrentSite returns a stored config with the site's rules as they are now, besides those that it was stored with.
func (c *Config) UnderCurrentSite(files SiteFiles) (*Config, error) {
	current := *c
	current.Site.Rules = slices.Clone(c.Site.Rules)
	all := []SiteFiles{files}
	for _, path := range c.Site.Files { // a job may have lost the variable, and its node may lack the file
		if path != files.System && path != files.Named {
			all = append(all, SiteFiles{System: path})
		}
	}
	for _, files := range all {
		site, _, err := loadSite(files, "")
		if err != nil {
			return nil, err
		}
		for _, rule := range site.Rules {
			if !slices.ContainsFunc(current.Site.Rules, func(known Rule) bool { return known.String() == rule.String() }) {
				current.Site.Rules = append(current.Site.Rules, rule)
			}
		}
	}
	current.tighten(Settings{})
	return &current, nil
}

// isSiteOnly reports whether a key or a table belongs in no other file.
func isSiteOnly(key string) bool {
	return key == sharedCacheKey || key == enforceTable || strings.HasPrefix(key, enforceTable+".")
}

// addToSite takes what only a site file may hold, and reports whether the expression was such.
func (f *File) addToSite(key string, node *unstable.Node, line int, home string) (taken bool, err error) {
	name, dotted := strings.CutPrefix(key, enforceTable+".")
	switch {
	case node.Kind == unstable.Table && key == enforceTable:
		f.site.inEnforce = true
		return true, nil
	case node.Kind != unstable.KeyValue || key == enforceTable:
		return true, errors.New("the only table is [enforce]; write that on a line of its own, with one restriction on each line below")
	case f.site.inEnforce || dotted:
		return true, f.addRule(name, node, line)
	case key != sharedCacheKey:
		return false, nil
	}
	d := setting{form: "path"}
	values, err := d.valuesOf(node.Value())
	if err == nil && len(values) > 0 && !f.site.rulesOnly {
		f.site.SharedCache, err = d.normalize(values[0], f.origin(home))
	}
	return true, errors.Join(err, f.noteKey(key, entry{line: line}))
}

func (f *File) addRule(key string, node *unstable.Node, line int) error {
	d, known := lookupRule(key)
	if _, isSetting := lookup(key); !known && (isSetting || key == sharedCacheKey) {
		return errors.New("cannot be enforced; to make it a default, move it above [enforce]")
	} else if !known {
		if closest := console.Closest(key, ruleKeys()); closest != "" {
			return fmt.Errorf("unknown key; did you mean %s?", closest)
		}
		return errors.New("unknown key; [enforce] takes " + strings.Join(ruleKeys(), ", "))
	}
	values, err := d.valuesOf(node.Value())
	if err := errors.Join(err, f.noteKey(enforceTable+"."+key, entry{line: line})); err != nil {
		return err
	}
	if len(values) == 0 && node.Value().Kind != unstable.Array || slices.Contains(values, "") {
		return errors.New("is empty; give a value, or remove the line")
	}
	for i, value := range values {
		if values[i], err = d.normalizeRule(value, f.origin("")); err != nil {
			return err
		}
	}
	f.site.Rules = append(f.site.Rules, Rule{Key: key, Values: values, Place: fmt.Sprintf("%s:%d", f.Path, line)})
	return nil
}

// normalizeRule is normalize for a value in [enforce], which nothing of the user's may change.
func (d setting) normalizeRule(value string, from origin) (string, error) {
	if strings.HasPrefix(value, "~") || variableInPath.MatchString(strings.ReplaceAll(value, "$$", "")) {
		return "", fmt.Errorf("%q depends on a variable, which any user can change; write the full path, as in /home/*/.ssh", value)
	}
	if d.key == "image" && IsImageFile(value) {
		value, _ = from.path(value)
	}
	normal, err := d.normalize(value, from)
	switch {
	case err != nil:
		return "", err
	case d.isSwitch() && normal != d.strictSwitch():
		return "", fmt.Errorf("%s restricts nothing; to make it a default, move it above [enforce]", normal)
	case d.trust == refusedPaths:
		return normal, expect(filepath.IsAbs(normal) && !strings.ContainsAny(normal, "{}") && !strings.Contains(normal, "**"), value, "an absolute path, with * for any one name")
	}
	return normal, nil
}
