package homes

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"

	"github.com/tidwall/gjson"
)

// ListName is the file in the new home through which a vendor's database scripts are asked and answered.
const ListName = ".conversations.json"

// ScriptRunner runs a vendor's script in a sandbox that can read the old home and write the new one.
type ScriptRunner func(ctx context.Context, script, oldHome, newHome string) error

// divideDatabase gives the new home the project's conversations. The agent's own program reads the database, inside a sandbox.
func (s *selection) divideDatabase(ctx context.Context, c copier, run ScriptRunner) error {
	declared := s.declared.Database
	if _, err := c.from.Lstat(filepath.Join(s.state, declared.File)); declared.File == "" || errors.Is(err, os.ErrNotExist) {
		return nil
	}
	defer func() { _ = c.to.Remove(ListName) }()
	if err := run(ctx, declared.List, c.from.Name(), c.to.Name()); err != nil {
		return err
	}
	listed, _, err := readFile(c.to, ListName, maxSettings)
	if err != nil {
		return err
	}
	var ids []string
	for _, conversation := range gjson.Parse(listed).Array() {
		if s.owns(conversation.Get("cwd").Str) {
			ids = append(ids, conversation.Get("id").Str)
		}
	}
	if len(ids) == 0 {
		return nil
	}
	own, _ := json.Marshal(ids)
	if err := c.to.WriteFile(ListName, own, 0o600); err != nil {
		return err
	}
	if err := run(ctx, declared.Copy, c.from.Name(), c.to.Name()); err != nil {
		_ = c.to.Remove(filepath.Join(s.state, declared.File)) // it may be half written
		return err
	}
	return nil
}
