package batch

import (
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/agent-container/agent-container/vendors"
)

func read(tb testing.TB, text string) ([]Task, error) {
	dir := tb.TempDir()
	for name, content := range map[string]string{"tasks.toml": text, "p.md": "\ufeff# Do\r\nit\r\n"} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600); err != nil {
			tb.Fatal(err)
		}
	}
	catalog, _ := vendors.Load(dir)
	return ReadTasks(filepath.Join(dir, "tasks.toml"), catalog, "codex")
}

const sample = "\ufeff[[Task]]\r\nName = 'a'\r\nprompt_file = 'p.md'\r\nagent = ['Claude', 'mistral']\r\ntimeout = '1h 30m'\r\n\r\n[[task]]\r\nname = 'b'\r\nprompt = '''x\r\ny'''\r\ncheck = 'make'"

func TestReadTasks(t *testing.T) {
	got, err := read(t, strings.Replace(sample, "[[Task]]", "[[task]]", 1))
	want := []Task{
		{Name: "a.claude", Group: "a", Agent: "claude", Prompt: "# Do\nit", Timeout: 90 * time.Minute},
		{Name: "a.vibe", Group: "a", Agent: "vibe", Prompt: "# Do\nit", Timeout: 90 * time.Minute},
		{Name: "b", Group: "b", Agent: "codex", Prompt: "x\ny", Check: "make"},
	}
	if err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v: %v", got, err)
	}
	// Tables whose names differ in case must not replace each other.
	if got, err = read(t, sample); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("with mixed case, got %+v: %v", got, err)
	}
}

func TestBadTasksAreNamed(t *testing.T) {
	for text, cause := range map[string]string{
		"":                                  "has no tasks",
		"[[task]]\nname = 'a'\npromt = 'x'": "promt",
		"[[task]]\nname = 'a'\nprompt_file = '../outside'":                 "in or below",
		"[[task]]\nname = 'a'\nprompt = 'x'\nagent = 'codex@npm:other'":    "not a version",
		strings.Repeat("[[task]]\nname = 'a'\nprompt = 'x'\n", 2):          "make it unique",
		strings.Repeat("[[task]]\nname = 'a'\nprompt = 'x'\n", maxTasks+1): "limit of 10000",
	} {
		if _, err := read(t, text); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("want %q, got %.200v", cause, err)
		}
	}
}

func FuzzReadTasks(f *testing.F) {
	f.Add(sample)
	f.Fuzz(func(t *testing.T, text string) {
		tasks, err := read(t, text)
		for _, task := range tasks {
			if err == nil && (task.Name == "" || task.Prompt == "" || task.Agent == "" || task.Timeout < 0) {
				t.Errorf("accepted %+v", task)
			}
		}
	})
}
