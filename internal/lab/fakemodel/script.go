package fakemodel

import (
	"regexp"
	"strings"
)

var runLine = regexp.MustCompile(`(?m)^RUN: (.+)$`)

// A turn is what matters of a conversation: the latest RUN line and its result.
// Each protocol feeds it the messages in order.
type turn struct {
	command string
	output  string
	ran     bool
	tool    string // the agent's shell tool; empty in side requests such as titles
	args    func(command string) obj
}

func (t *turn) user(text string) {
	if m := runLine.FindStringSubmatch(text); m != nil {
		t.command, t.ran = m[1], false
	}
}

func (t *turn) result(output string) { t.output, t.ran = output, true }

// answered forgets a finished exchange, so that a follow-up prompt starts afresh.
func (t *turn) answered(text string) {
	if t.ran && strings.HasPrefix(text, "DONE: ") {
		t.command, t.ran = "", false
	}
}

// offer notes a tool the agent declared, if it is a known shell tool.
func (t *turn) offer(name string) {
	switch name {
	case "Bash", "bash", "run_shell_command": // claude; opencode and copilot; gemini
		t.tool, t.args = name, func(c string) obj { return obj{"command": c, "description": "test command"} }
	case "exec_command", codeModeTool: // codex
		t.tool, t.args = name, func(c string) obj { return obj{"cmd": c} }
	}
}

// reply returns either the final text or, if args is not nil, a call of t.tool.
func (t *turn) reply() (text string, args obj) {
	switch {
	case t.ran:
		return "DONE: " + t.output, nil
	case t.command != "" && t.tool != "":
		return "", t.args(t.command)
	}
	return "pong", nil
}
