// Package skills finds the user's skills, and holds the one that explains the sandbox.
package skills

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/agent-container/agent-container/internal/paths"
)

// Manifest is the file that makes a directory a skill.
const Manifest = "SKILL.md"

// Skill is a directory that holds a Manifest.
type Skill struct {
	Name string
	Dir  string // as listed; it may be a link
}

// Find returns the skills in dirs, each of which is a skill or a folder of skills.
// Of two with one name the earlier wins. Notes name what was passed over.
func Find(dirs []string) (found []Skill, notes []string) {
	byName := map[string]string{BundledName: "the bundled skill"}
	for _, dir := range dirs {
		for _, candidate := range candidates(dir) {
			name := filepath.Base(candidate)
			if _, err := os.Stat(candidate); err != nil {
				notes = append(notes, fmt.Sprintf("skill %q is a dangling link; repair or remove it", candidate))
				continue
			}
			if !isSkill(candidate) {
				continue
			}
			if earlier, taken := byName[name]; !taken {
				byName[name], found = candidate, append(found, Skill{Name: name, Dir: candidate})
			} else if paths.Real(earlier) != paths.Real(candidate) {
				notes = append(notes, fmt.Sprintf("skill %q is left out, since %q has the same name", candidate, earlier))
			}
		}
	}
	return found, notes
}

func isSkill(dir string) bool { return paths.Exists(filepath.Join(dir, Manifest)) }

func candidates(dir string) (dirs []string) {
	if isSkill(dir) {
		return []string{dir}
	}
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if !entry.Type().IsRegular() && !strings.HasPrefix(entry.Name(), ".") {
			dirs = append(dirs, filepath.Join(dir, entry.Name()))
		}
	}
	return dirs
}
