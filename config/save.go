package config

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/google/renameio/v2"
	"github.com/pelletier/go-toml/v2"

	"github.com/agent-container/agent-container/internal/paths"
)

// FirstRun splits the flags into what a first run saves and the keys that it leaves out.
func (c *Config) FirstRun() (saved Settings, leftOut []string) {
	for _, d := range declared {
		values := d.get(&c.Flags)
		tightens := d.isRanked() && d.key != "role" && len(values) > 0 && !d.looser(values[0], d.base) && !d.looser(values[0], d.get(&c.base)[0])
		if d.has("first") || tightens {
			d.set(&saved, values)
		} else if len(values) > 0 {
			leftOut = append(leftOut, d.key)
		}
	}
	return saved, leftOut
}

// Save adds settings to the project file, atomically, and keeps its comments and order.
func (c *Config) Save(added Settings) error {
	file := c.Project
	switched := switchesAgent(file.Settings, added)
	for _, d := range declared {
		text := file.text
		values := d.get(&added)
		if at, present := file.entries[d.key]; len(values) > 0 {
			text = file.with(d, values, c.Dirs.Home)
		} else if present && switched && d.has("per-agent") {
			text = text[:at.start] + strings.TrimPrefix(strings.TrimPrefix(text[at.end:], "\r"), "\n")
		}
		if text == file.text {
			continue
		}
		var err error
		if file, err = parseFile(file.Path, text, c.Dirs.Home); err != nil {
			return fmt.Errorf("cannot save %s, so the file is unchanged: %w", d.key, err)
		}
	}
	if len(file.text) > maxFileSize {
		return fmt.Errorf("%s would pass the limit of 1 MiB; save fewer values", file.Path)
	}
	if file.text != c.Project.text || !c.Project.Exists {
		if err := writeAtomically(paths.Real(file.Path), []byte(file.text), 0o666); err != nil {
			return fmt.Errorf("cannot save %s: %w", file.Path, err)
		}
	}
	file.Exists = true
	c.Project = file
	return nil
}

// with returns the file's text with values set, or added if the setting adds up.
func (f *File) with(d setting, values []string, home string) string {
	var fresh []string
	present := d.get(&f.Settings)
	if d.trust == "sequence" && d.addsUp() && containsRun(present, values) || slices.Equal(present, values) {
		return f.text
	}
	for _, value := range values {
		value = d.withoutSecret(value)
		known := slices.ContainsFunc(present, func(old string) bool { return d.withoutSecret(old) == value })
		if !known || !d.addsUp() || d.trust == "sequence" {
			fresh, present = append(fresh, d.portable(value, f.origin(home))), append(slices.Clip(present), value)
		}
	}
	if fresh == nil {
		return f.text
	}
	encoded := d.encode(fresh)
	items := strings.TrimSuffix(strings.TrimPrefix(encoded, "["), "]")
	at, found := f.entries[d.key]
	switch {
	case !found:
		return f.appendLine(d.key + " = " + encoded)
	case at.isArray && at.lastItemEnd == 0:
		return f.text[:at.valueStart+1] + items + f.text[at.valueStart+1:]
	case at.isArray && d.addsUp():
		return f.text[:at.lastItemEnd] + ", " + items + f.text[at.lastItemEnd:]
	case d.addsUp() && len(d.get(&f.Settings)) > 0:
		encoded = "[" + f.text[at.valueStart:at.end] + ", " + items + "]"
	}
	return f.text[:at.valueStart] + encoded + f.text[at.end:]
}

func containsRun(list, run []string) bool {
	return len(list) > 0 && strings.Contains("\x00"+strings.Join(list, "\x00")+"\x00", "\x00"+strings.Join(run, "\x00")+"\x00")
}

func (f *File) appendLine(line string) string {
	newline := "\n"
	if strings.Contains(f.text, "\r\n") {
		newline = "\r\n"
	}
	if f.text != "" && !strings.HasSuffix(f.text, "\n") {
		line = newline + line
	}
	return f.text + line + newline
}

// encode renders values as the TOML value of the setting.
func (d setting) encode(values []string) string {
	if d.isSwitch() || d.trust == "limit" && len(values) > 0 {
		return values[0]
	}
	if !d.isList() {
		return encodeString(strings.Join(values, ""))
	}
	items := make([]string, len(values))
	for i, value := range values {
		items[i] = encodeString(value)
	}
	return "[" + strings.Join(items, ", ") + "]"
}

func encodeString(value string) string {
	if quoted := strconv.Quote(value); quoted[1:len(quoted)-1] == value {
		return quoted // the double quotes that people write, where nothing needs escaping
	}
	line, _ := toml.Marshal(map[string]string{"v": value})
	return strings.TrimSuffix(strings.TrimPrefix(string(line), "v = "), "\n")
}

// writeAtomically replaces path by rename, and clears what killed writers left beside it.
func writeAtomically(path string, content []byte, mode os.FileMode) error {
	dir := filepath.Dir(path)
	for {
		err := renameio.WriteFile(path, content, mode, renameio.WithTempDir(dir))
		if errors.Is(err, os.ErrNotExist) && paths.IsDir(dir) {
			continue // a concurrent writer took our temporary file for a leftover
		}
		if err != nil {
			return err
		}
		break
	}
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		suffix, ours := strings.CutPrefix(entry.Name(), "."+filepath.Base(path))
		if _, err := strconv.ParseUint(suffix, 10, 64); ours && err == nil {
			_ = os.Remove(filepath.Join(dir, entry.Name()))
		}
	}
	return nil
}
