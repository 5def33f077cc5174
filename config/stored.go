package config

import (
	"encoding/json"
	"fmt"
)

// stored is a Config as a batch keeps it. Settings go by their keys, which users know and which do not
// change, and never with the value of a variable.
type stored struct {
	Dirs        Dirs                `json:"dirs"`
	Settings    map[string][]string `json:"values"`
	Flags       map[string][]string `json:"flags"`
	Project     map[string][]string `json:"project"`
	ProjectPath string              `json:"project_path"`
	Above       []storedAbove       `json:"above,omitempty"`
	Inherited   map[string][]string `json:"inherited,omitempty"`

	AddsToProject bool `json:"adds_to_project,omitempty"`
	Site          Site `json:"site,omitzero"`
}

// storedAbove is what planning needs of a file above: where it is, and the patterns that apply beside it.
type storedAbove struct {
	Path string   `json:"path"`
	Hide []string `json:"hide,omitempty"`
}

// MarshalJSON implements json.Marshaler.
func (c *Config) MarshalJSON() ([]byte, error) {
	s := stored{Dirs: c.Dirs, Settings: byKey(c.Settings), Flags: byKey(c.Flags), Project: byKey(c.Project.Settings), ProjectPath: c.Project.Path, Inherited: byKey(c.inherited)}
	s.AddsToProject, s.Site = c.addsToProject, c.Site
	for _, above := range c.Above {
		s.Above = append(s.Above, storedAbove{Path: above.Path, Hide: above.Settings.Hide})
	}
	return json.Marshal(s)
}

// UnmarshalJSON implements json.Unmarshaler. A setting that was added since has its default.
func (c *Config) UnmarshalJSON(content []byte) error {
	var s stored
	if err := json.Unmarshal(content, &s); err != nil {
		return err
	}
	for key := range s.Settings {
		if _, known := lookup(key); !known { // it may be a restriction, which must not be dropped
			return fmt.Errorf("the setting %s is from a later agent-container; upgrade", key)
		}
	}
	*c = Config{Settings: overlay(defaults(), fromKeys(s.Settings)), Dirs: s.Dirs, Flags: fromKeys(s.Flags), Project: File{Path: s.ProjectPath, Settings: fromKeys(s.Project)}}
	c.inherited, c.addsToProject, c.Site = fromKeys(s.Inherited), s.AddsToProject, s.Site
	for _, above := range s.Above {
		c.Above = append(c.Above, Above{File: File{Path: above.Path, Settings: Settings{Hide: above.Hide}}})
	}
	return nil
}

func byKey(s Settings) map[string][]string {
	values := map[string][]string{}
	for _, d := range declared {
		for _, value := range d.get(&s) {
			values[d.key] = append(values[d.key], d.withoutSecret(value))
		}
	}
	return values
}

func fromKeys(values map[string][]string) (s Settings) {
	for _, d := range declared {
		d.set(&s, values[d.key])
	}
	return s
}
