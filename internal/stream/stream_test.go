package stream

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/agent-container/agent-container/vendors"
)

func TestEveryVendorReportsFailure(t *testing.T) {
	catalog, _ := vendors.Load(t.TempDir())
	for name, line := range map[string]string{
		"claude":   `{"type":"result","is_error":true,"result":"Invalid API key"}`,
		"codex":    `{"type":"turn.failed","error":{"message":"unexpected status 401"}}`,
		"gemini":   `{"type":"result","status":"error","error":{"message":"quota spent"}}`,
		"opencode": `{"type":"error","error":{"name":"APIError","data":{"message":"rate limit"}}}`,
		"copilot":  `{"type":"session.error","data":{"message":"Authentication failed"}}`,
		"agy":      `{"event":"result","result":{"status":"ERROR","error":"not logged in"}}`,
	} {
		decoder := NewDecoder(catalog.Find(name).Events)
		for _, b := range []byte(line) { // in pieces, and with no newline
			_, _ = decoder.Write([]byte{b})
		}
		if summary := decoder.Finish(0); summary.ExitCode != 1 || !IsAccountProblem(summary.Error) {
			t.Errorf("%s gives %+v", name, summary)
		}
	}
}

func TestVibeEventsOfBothFormats(t *testing.T) {
	catalog, _ := vendors.Load(t.TempDir())
	for _, lines := range []string{
		`{"type":"message","role":"user","content":[{"type":"text","text":"list"}]}
{"type":"effect","detail":{"toolName":"bash","input":{"command":"ls"}},"state":{"status":"completed","outputText":"a.txt"}}
{"type":"message","role":"assistant","content":[{"type":"text","text":"one file"}]}`,
		`{"role":"assistant","content":"","tool_calls":[{"function":{"name":"bash","arguments":"ls"}}]}
{"role":"tool","content":"a.txt"}
{"role":"assistant","content":"one file"}`,
	} {
		got := ""
		decoder := NewDecoder(catalog.Find("vibe").Events, func(event Event) error {
			got += event.Type + ":" + event.Tool + ":" + event.Text + " "
			return nil
		})
		_, _ = decoder.Write([]byte(lines + "\n"))
		if got != "tool_call:bash:ls tool_result::a.txt text::one file " {
			t.Errorf("%s gives %s", lines, got)
		}
	}
}

func FuzzDecoder(f *testing.F) {
	f.Add(`{"type":"assistant","message":{"content":[{"type":"tool_use","name":"\u001b","input":{}}]}}` + "\nplain\x1b\n{")
	f.Add(`{"type":"result","total_cost_usd":"NaN","usage":{"input_tokens":1e999}}`)
	catalog, _ := vendors.Load(f.TempDir())
	f.Fuzz(func(t *testing.T, input string) {
		for _, vendor := range catalog {
			var pretty, lines strings.Builder
			toPretty, toJSON := Pretty(&pretty), JSON(&lines)
			decoder := NewDecoder(vendor.Events, toPretty, toJSON)
			_, _ = decoder.Write([]byte(input))
			decoder.Finish(0)
			var last struct{ Type string }
			for line := range strings.Lines(lines.String()) {
				if err := json.Unmarshal([]byte(line), &last); err != nil {
					t.Fatal(err)
				}
			}
			if last.Type != "end" || strings.ContainsAny(pretty.String(), "\x1b\r") {
				t.Errorf("%s ends with %q and shows %q", vendor.Name, last.Type, pretty.String())
			}
		}
	})
}
