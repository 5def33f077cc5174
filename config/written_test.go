package config

import (
	"strings"
	"testing"
)

func TestAgentNamedInARunNeedsApproval(t *testing.T) {
	dirs := scratchDirs(t)
	pending := func(text string) []Grant { return load(t, dirs, text, Settings{}).Approvals().Pending(nil) }
	const other = "agent = 'claude'"
	if asked := pending(other); len(asked) > 0 {
		t.Errorf("the user's own file asks %v", asked)
	}
	if err := NoteWrittenInRun(dirs.Approvals, dirs.Cwd+"/"+ProjectFileName); err != nil {
		t.Fatal(err)
	}
	if asked := pending("agent = '" + DefaultAgent + "'"); len(asked) > 0 {
		t.Errorf("naming the same agent asks %v", asked)
	}
	asked := pending(other)
	if len(asked) != 1 || !strings.Contains(asked[0].Text, "claude") {
		t.Fatalf("naming another agent asks %v", asked)
	}
	if err := load(t, dirs, other, Settings{}).Approvals().Approve(asked); err != nil || len(pending(other)) > 0 {
		t.Errorf("it asks again once approved (%v)", err)
	}
}
