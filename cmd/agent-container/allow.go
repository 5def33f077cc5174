package main

import (
	"errors"
	"fmt"

	"github.com/alecthomas/kong"

	"github.com/agent-container/agent-container/config"
	"github.com/agent-container/agent-container/internal/control"
	"github.com/agent-container/agent-container/internal/host"
)

type allowCmd struct {
	Name string `arg:"" optional:"" name:"run" help:"A name, or the start of an id; by default the only live run, else the latest."`
}

func (c *allowCmd) Run(a *app, parsed *kong.Context) error {
	if err := refuseSettings(parsed, "allow", "allow-host", "publish", "host-port"); err != nil {
		return err
	}
	if len(a.AllowHosts)+len(a.Publish)+len(a.HostPorts) == 0 {
		return errors.New("say what to allow, with --allow-host HOST, --publish PORT or --host-port PORT; `agent-container ps` shows the blocked hosts and listening ports")
	}
	run, err := a.findRun(c.Name)
	if err != nil {
		return err
	}
	cfg := run.approved.Config()
	added := config.Settings{AllowHosts: cfg.Flags.AllowHosts, Publish: cfg.Flags.Publish, HostPorts: cfg.Flags.HostPorts}
	if err := cfg.CheckWidening(added); err != nil { // this shell may have a site file that the launcher lacks
		return err
	}
	if err := a.awaitRunning(run); err != nil {
		return err
	}
	conn, _, err := run.client.Ask(a.ctx, run.Run, control.Request{Action: control.Allow, AllowHosts: added.AllowHosts, Publish: added.Publish, HostPorts: added.HostPorts}, untilStarted)
	if err != nil {
		return err
	}
	defer conn.Close()
	for _, host := range added.AllowHosts {
		a.console.Say("run %s may reach %s", run.label(), host)
	}
	for _, ports := range added.HostPorts {
		a.console.Say("run %s reaches port %d of %s at its own localhost:%d", run.label(), ports.Host, run.Node, ports.Inside)
	}
	for _, ports := range added.Publish {
		a.console.Say("port %d of run %s is at localhost:%d on %s%s", ports.Inside, run.label(), ports.Host, run.Node, a.tunnelHint(run, ports.Host))
	}
	return nil
}

// tunnelHint is empty if a browser on this machine can reach the port as it is.
func (a *app) tunnelHint(run foundRun, port uint16) string {
	user, via := a.host.User.Name+"@", ""
	switch overSSH, here := a.host.Env["SSH_CONNECTION"] != "", run.client.IsHere(run.Run); {
	case here && !overSSH:
		return ""
	case !here && overSSH:
		via = "-J " + user + host.Node() + " "
	}
	return fmt.Sprintf("; to reach it from your own computer, run there:\n  ssh -N -L %[1]d:127.0.0.1:%[1]d %s%s%s", port, via, user, run.Node)
}
