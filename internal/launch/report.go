package launch

import (
	"github.com/agent-container/agent-container/internal/console"
	"github.com/agent-container/agent-container/internal/gateway"
	"github.com/agent-container/agent-container/internal/sandbox"
)

// exitReport says what the user should look at after a run, and nothing if there is nothing.
func exitReport(outcome sandbox.Outcome) (messages []string) {
	messages = outcome.Git
	if len(outcome.Uncovered) > 0 {
		messages = append(messages, "these match hide, but were replaced or created during the run, so the agent could read them; change any secret of yours in them:"+console.Listing(outcome.Uncovered))
	}
	var flags []string
	flag := "--allow-host "
	if outcome.Offline {
		flag = "--network allowlist " + flag
	}
	for _, host := range outcome.BlockedHosts {
		flags = append(flags, flag+console.Quote(host))
	}
	if len(flags) > 0 {
		messages = append(messages, "the network policy blocked these hosts; allow one with:"+console.Listing(flags))
	}
	return append(messages, refusalReport(outcome.Refused)...)
}

func refusalReport(refused gateway.Refusals) (messages []string) {
	if len(refused.Denied) > 0 {
		messages = append(messages, "these connections were blocked by deny_hosts:"+console.Listing(refused.Denied))
	}
	if len(refused.Calls) > 0 {
		messages = append(messages, "the key broker refused these calls; to allow one, add it to that key's `calls` in a vendor folder of your own, "+
			"~/.config/agent-container/vendors/NAME/agent.toml:"+console.Listing(refused.Calls))
	}
	if len(refused.Ambiguous) > 0 {
		messages = append(messages, "the key broker refused these calls, which a server could take for others; only --keys inside allows them:"+console.Listing(refused.Ambiguous))
	}
	if len(refused.Peers) > 0 {
		messages = append(messages, "these connections were refused, since only your own processes may use your ports:"+console.Listing(refused.Peers))
	}
	return messages
}

// tell reports whether every message could be written.
func tell(con console.Console, messages []string) bool {
	for _, message := range messages {
		if con.Tell(message) != nil {
			return false
		}
	}
	return true
}
