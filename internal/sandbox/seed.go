package sandbox

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/agent-container/agent-container/internal/plan"
	"github.com/agent-container/agent-container/internal/textfile"
)

// WriteSeed creates a missing file, or adds the keys that a JSON file lacks. It overwrites no value.
func WriteSeed(seed plan.Seed) error {
	content := []byte(seed.Content)
	switch existing, err := textfile.ReadIn(seed.Root, seed.Name, textfile.MiB); {
	case err == nil:
		var added bool
		if content, added = addMissing([]byte(existing), content); !added {
			return nil
		}
	case !errors.Is(err, fs.ErrNotExist):
		return nil // such as a link that leads out, which is not ours to follow
	}
	root, err := os.OpenRoot(seed.Root)
	if err != nil {
		return err
	}
	defer root.Close()
	staged := seed.Name + "." + rand.Text() // a concurrent run must not see half a file
	if err = errors.Join(root.MkdirAll(filepath.Dir(seed.Name), 0o700), root.WriteFile(staged, content, 0o600)); err == nil {
		err = root.Rename(staged, seed.Name)
	}
	if err != nil {
		_ = root.Remove(staged)
	}
	return err
}

func addMissing(existing, defaults []byte) (merged []byte, added bool) {
	var have, want map[string]json.RawMessage
	if json.Unmarshal(existing, &have) != nil || json.Unmarshal(defaults, &want) != nil || have == nil {
		return nil, false
	}
	for key, value := range want {
		if old, present := have[key]; !present {
			have[key], added = value, true
		} else if inner, changed := addMissing(old, value); changed {
			have[key], added = inner, true
		}
	}
	if !added {
		return nil, false
	}
	merged, err := json.MarshalIndent(have, "", "  ")
	return merged, err == nil
}
