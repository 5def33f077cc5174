package sandbox

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"github.com/agent-container/agent-container/internal/plan"
)

func TestSeedOverwritesNothing(t *testing.T) {
	seed := plan.Seed{Root: t.TempDir(), Name: "settings.json", Content: `{"a": {"b": 1, "c": 2}, "d": 3}`}
	path := filepath.Join(seed.Root, seed.Name)
	for existing, want := range map[string]string{
		`{"a": {"b": false}, "big": 12345678901234567890}`: `{"a":{"b":false,"c":2},"big":12345678901234567890,"d":3}`,
		`{"a": 0, "d": null}`:                              `{"a":0,"d":null}`,
		`[1]`:                                              `[1]`,
	} {
		if err := os.WriteFile(path, []byte(existing), 0o600); err != nil || WriteSeed(seed) != nil {
			t.Fatal(err)
		}
		if got, _ := os.ReadFile(path); gjson.GetBytes(got, "@ugly").Raw != want {
			t.Errorf("%s became %s", existing, got)
		}
	}
}

func TestDynamicBinarySaysHowToBuild(t *testing.T) {
	if err := copyGuest("/bin/bash", t.TempDir()+"/guest"); err == nil || !strings.Contains(err.Error(), "CGO_ENABLED=0 go install") {
		t.Errorf("got %v", err)
	}
}
