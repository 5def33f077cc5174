package vendors

import (
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
)

func TestBuiltInVendorsAreComplete(t *testing.T) {
	catalog, err := Load(t.TempDir())
	if names := strings.Join(catalog.Names(), " "); err != nil || names != "agy claude codex copilot gemini opencode vibe" {
		t.Fatalf("got %s: %v", names, err)
	}
	for _, v := range catalog {
		if checked, err := load(builtIn, v.Name, false); err != nil || !reflect.DeepEqual(checked, v) {
			t.Errorf("%s does not pass as a user's own folder: %v", v.Name, err)
		}
		if v.Skills == "" || v.Instructions == "" || v.Login.File == "" || len(v.Hosts) == 0 || len(v.Keys) == 0 || len(v.Events) == 0 || len(v.Protect) == 0 ||
			!v.Modes.TUI.TakesPrompt() || !v.Modes.Headless.TakesPrompt() || !v.Modes.Stream.TakesPrompt() {
			t.Errorf("%s is incomplete: %+v", v.Name, v)
		}
	}
}

func TestBadVendorIsNamed(t *testing.T) {
	const valid = "state = '.a'\n[install]\nnpm = 'a'\nbinary = 'a'\n"
	for text, cause := range map[string]string{
		"stat = '.a'":               "line 1: unknown key stat",
		"":                          "set either npm or script",
		"skills = '../x'\n" + valid: "relative path",
		valid + "[[keys]]\nname = 'K'\nargs = ['{{KEY}}']": "other users can read arguments",
		valid + "[[keys]]\nname = 'K'\ncalls = ['/v1/x']":  "a method and a path",
	} {
		dir := t.TempDir()
		path := filepath.Join(dir, "vendors", "mine", manifest)
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil || os.WriteFile(path, []byte(text), 0o600) != nil {
			t.Fatal(err)
		}
		if _, err := Load(dir); err == nil || !strings.Contains(err.Error(), cause) || !strings.Contains(err.Error(), path) {
			t.Errorf("want %q, got %v", cause, err)
		}
	}
}
