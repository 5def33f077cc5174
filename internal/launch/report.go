package launch

import (
	"github.com/agent-container/agent-container/internal/audit"
	"github.com/agent-container/agent-container/internal/console"
	"github.com/agent-container/agent-container/internal/gateway"
)

// report says what the user should look at after a run, and nothing if there is nothing.
func (l *Launcher) report(found audit.Report, gate *gateway.Gateway) {
	if len(found.Changed) > 0 {
		l.Console.Say("these files run on the host unasked, and were created or changed during the run; read them first:%s", console.Listing(found.Changed))
	}
	if len(found.SetAside) > 0 {
		l.Console.Say("git metadata that could run commands appeared or changed, and was set aside; rename it back if it is yours:%s", console.Listing(found.SetAside))
	}
	for _, err := range found.Failed {
		l.Console.Say("do not run git here before you have checked this, which could not be set aside: %s", console.Line(err.Error()))
	}
	if gate == nil {
		return
	}
	var flags []string
	for _, host := range gate.Log.Blocked() {
		flags = append(flags, "--allow-host "+console.Quote(host))
	}
	if len(flags) > 0 {
		l.Console.Say("the network policy blocked these hosts; allow one with:%s", console.Listing(flags))
	}
}
