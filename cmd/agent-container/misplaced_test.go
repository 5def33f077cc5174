package main

import (
	"io"
	"slices"
	"strings"
	"testing"

	"mvdan.cc/sh/v3/shell"

	"github.com/agent-container/agent-container/internal/console"
)

func TestWordsForTheAgentGetACorrectedCommandLine(t *testing.T) {
	t.Setenv("HOME", t.TempDir())
	t.Setenv("XDG_CONFIG_HOME", "")
	t.Chdir(t.TempDir())
	quiet := console.Console{Out: io.Discard, Err: io.Discard}
	for typed, want := range map[string]string{
		"claude -c":                      "claude -- -c",
		"claude -c -p 'go on'":           "claude -p 'go on' -- -c",
		"claude -r 1234":                 "claude -- -r 1234",
		"codex -c model=o3 -r design":    "codex -r design -- -c 'model=o3'",
		"codex resume":                   "codex -- resume",
		"codex exec --json hi --no-undo": "codex --no-undo -- exec --json hi",
		"claude mcp list":                "claude -- mcp list",
		"claude doctor":                  "claude -- doctor",
		"claude mcp add x -- npx -y x":   "claude -- mcp add x -- npx -y x",
		"--debug -c claude -- --ide":     "-c claude -- --debug --ide",
		"--debug claude --resume -v":     "claude --resume -v -- --debug",
		"claude 'fix the $BUG'":          "claude -p 'fix the $BUG'",
		"login codex --with-api-key":     "login codex -- --with-api-key",
		"exec --git write ls -la":        "exec --git write -- ls -la",
		"exec mkdir -p x":                "exec -- mkdir -p x",
		"claude --network nothing":       "",
		"claude --continue . go on":      "claude . go on --continue",
		"ps --wide":                      "",

		"claude . --permission-mode plan --hide 'a b'": "claude . --hide 'a b' -- --permission-mode plan",
		"claude -p --output-format json 'a b'":         "claude -- -p --output-format json 'a b'",
		`claude --system-prompt "it's; id"`:            `claude -- --system-prompt "it's; id"`,
	} {
		_, err := dispatch(t.Context(), must(shell.Fields(programName+" "+typed, nil)), quiet)
		if err == nil {
			t.Fatalf("%s is accepted", typed)
		}
		if _, got, _ := strings.Cut(err.Error(), "write:\n  "+programName+" "); got != want {
			t.Errorf("%s gives %v\nwant %s", typed, err, want)
		} else if want != "" {
			// The correction is one that we accept.
			corrected := slices.Insert(must(shell.Fields(programName+" "+want, nil)), 1, "--print-config")
			if _, err := dispatch(t.Context(), corrected, quiet); err != nil {
				t.Errorf("%s gives %v", want, err)
			}
		}
	}
}

func TestResumeTakesAnIDOrNone(t *testing.T) {
	for typed, want := range map[string]string{"claude --resume": "", "claude --resume -p x": "", "claude . --resume 12": "12", "claude --resume=-x": "-x"} {
		var cli grammar
		must(must(newParser(&cli, console.Console{})).Parse(strings.Fields(typed)))
		if id := cli.Resume.value; id == nil || *id != want {
			t.Errorf("%s gives %v", typed, id)
		}
	}
}
