package homes

import (
	"bufio"
	"errors"
	"io"
	"maps"
	"path/filepath"
	"strings"
	"sync"

	"github.com/pelletier/go-toml/v2"
	"github.com/tidwall/gjson"

	"github.com/agent-container/agent-container/internal/textfile"
	"github.com/agent-container/agent-container/vendors"
)

// addFilters covers the files that hold something of every project.
func (s *selection) addFilters() {
	var oneAtATime sync.Mutex // owns remembers its answers
	add := func(name string, through filter) {
		s.filters[filepath.Join(s.state, name)] = func(to io.Writer, from io.Reader) error {
			oneAtATime.Lock()
			defer oneAtATime.Unlock()
			return through(to, from)
		}
	}
	for _, list := range s.declared.Lists {
		add(list.File, keepLines(func(line string) bool {
			return s.owns(gjson.Get(line, list.Cwd).Str) || s.ids[gjson.Get(line, list.ID).Str]
		}))
	}
	for _, table := range s.declared.Tables {
		if strings.HasSuffix(table.File, ".toml") {
			add(table.File, s.ownTOMLTables(table))
		} else {
			add(table.File, s.ownJSONKeys(table))
		}
	}
}

func keepLines(keep func(line string) bool) filter {
	return func(to io.Writer, from io.Reader) error {
		lines, kept := bufio.NewReader(from), bufio.NewWriter(to)
		for {
			line, err := lines.ReadString('\n')
			if keep(line) {
				_, _ = kept.WriteString(line) // Flush reports it
			}
			if errors.Is(err, io.EOF) {
				return kept.Flush()
			} else if err != nil {
				return err
			}
		}
	}
}

// ownTOMLTables works on lines, which keeps the user's comments and layout.
func (s *selection) ownTOMLTables(table vendors.Table) filter {
	keep := true
	return keepLines(func(line string) bool {
		var header object
		if strings.HasPrefix(strings.TrimSpace(line), "[") && toml.Unmarshal([]byte(line), &header) == nil {
			byProject, _ := header[table.Key].(object)
			keep = true
			for dir := range byProject {
				keep = s.owns(dir)
			}
		}
		return keep
	})
}

// ownJSONKeys gives the project an empty object in place of one that cannot be read.
func (s *selection) ownJSONKeys(table vendors.Table) filter {
	return func(to io.Writer, from io.Reader) error {
		text, err := textfile.Decode(table.File, from, maxSettings)
		if err != nil {
			return err
		}
		document, comments, ok := decodeJSON(text)
		if !ok {
			document = object{}
		}
		byProject := document
		if table.Key != "" {
			byProject, _ = document[table.Key].(object)
		}
		maps.DeleteFunc(byProject, func(dir string, _ any) bool { return !s.owns(dir) })
		for _, key := range table.Drop {
			delete(document, key)
		}
		_, err = io.WriteString(to, encodeJSON(document, comments))
		return err
	}
}
