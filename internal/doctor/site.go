package doctor

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/agent-container/agent-container/config"
	"github.com/agent-container/agent-container/internal/cache"
	"github.com/agent-container/agent-container/internal/console"
	"github.com/agent-container/agent-container/internal/gateway"
	"github.com/agent-container/agent-container/internal/paths"
	"github.com/agent-container/agent-container/internal/plan"
	"github.com/agent-container/agent-container/internal/prepare"
	"github.com/agent-container/agent-container/internal/relay"
	"github.com/agent-container/agent-container/internal/slurm"
)

func (d *doctor) storage() {
	for _, place := range []struct {
		name, dir, setting string
		wanted             int64
	}{
		{"data space", d.config.DataDir, "--data-dir", 200e6},
		{"cache space", d.config.CacheDir, "--cache-dir", 2e9},
		{"scratch space", d.host.Local, "TMPDIR", 500e6},
	} {
		fix := "free some space or quota, or move it with " + place.setting
		var stat syscall.Statfs_t
		if err := cmp.Or(os.MkdirAll(place.dir, 0o700), cache.TryWriting(place.dir), syscall.Statfs(place.dir, &stat)); err != nil {
			d.add(place.name, Fail, err.Error(), fix)
			continue
		}
		free, resolved := int64(stat.Bavail)*int64(stat.Bsize), paths.Real(place.dir) //nolint:unconvert // Bsize is narrower on macOS
		detail := fmt.Sprintf("%s: %s free on %s", place.dir, console.Size(free), cmp.Or(d.host.Filesystem(resolved), "its disk"))
		switch onNetwork := d.host.OnNetwork(resolved); {
		case free < place.wanted:
			d.add(place.name, Warn, detail, fix)
		case onNetwork && place.dir == d.host.Local:
			d.add(place.name, Warn, detail+", where databases are unsafe", "point TMPDIR at a disk of this node")
		case onNetwork && place.dir == d.config.DataDir:
			d.add(place.name, OK, detail+"; databases are kept on this node", "")
		default:
			d.add(place.name, OK, detail, "")
		}
	}
}

// network connects to the agent's API the way the gateway would.
func (d *doctor) network(ctx context.Context) {
	destination := ""
	if len(d.agent.Hosts) > 0 {
		host, port, _ := config.ParseHost(strings.TrimPrefix(d.agent.Hosts[0], "*."))
		destination = net.JoinHostPort(host, fmt.Sprint(cmp.Or(port, 443)))
	}
	if endpoint, err := url.Parse(d.endpoint); err == nil && endpoint.Host != "" {
		destination = gateway.WithPort(endpoint)
		d.add("endpoint", OK, d.endpoint, "")
	}
	if destination == "" || d.config.Network == config.NetworkNone {
		d.add("network", Skip, "there is no host to try", "")
		return
	}
	network, way := relay.Network(d.host), "directly"
	fix := "export the site's proxy as HTTPS_PROXY=http://[USER:PASSWORD@]HOST:PORT, or correct it"
	if proxy, _ := network.Proxy(&url.URL{Scheme: "https", Host: destination}); network.Relay != nil {
		way = "through the relay"
	} else if proxy != nil {
		way = "through the proxy " + proxy.Host
	} else if d.host.Env["SLURM_JOB_ID"] != "" {
		fix = "if compute nodes have no way out, add --relay; else " + fix
	}
	ctx, cancel := context.WithTimeout(ctx, 15*time.Second)
	defer cancel()
	conn, err := gateway.New(gateway.Policy{Any: true}, network, "").Connect(ctx, destination)
	if err != nil {
		d.add("network", Fail, fmt.Sprintf("%s cannot be reached %s: %v", destination, way, err), fix)
		return
	}
	_ = conn.Close()
	d.add("network", OK, destination+" answers "+way, "")
}

func (d *doctor) login(p *plan.Plan) {
	state := prepare.Describe(d.agent, d.config, d.host)
	if state.Login == "" && p != nil && p.Stop == nil && p.Endpoint != "" && p.SignInHint == "" {
		state.Login = "set up for " + p.Endpoint
	}
	if state.Login == "" {
		d.add("login", Warn, d.agent.Name+" has no login and no key", "run `agent-container login "+d.agent.Name+"`, or export its API key")
		return
	}
	d.add("login", OK, d.agent.Name+": "+state.Login, "")
}

func (d *doctor) slurm(ctx context.Context) {
	if _, err := d.approved.Programs().Find("sbatch"); err != nil {
		d.add("slurm", Skip, "sbatch is not on PATH", "only --slurm needs it; try `module load slurm`")
		return
	}
	answer, err := slurm.Client{Programs: d.approved.Programs()}.Ping(ctx)
	if err != nil || !strings.Contains(answer, "UP") {
		d.add("slurm", Warn, fmt.Sprint("the controller does not answer: ", cmp.Or(answer, fmt.Sprint(err))), "check `sinfo`, or use a login node")
		return
	}
	for _, dir := range []string{d.config.DataDir, d.config.CacheDir} {
		if !d.host.OnNetwork(paths.Real(dir)) {
			d.add("slurm", Warn, filepath.Clean(dir)+" is on this node's own disk, which compute nodes may not see", "put --data-dir on a shared filesystem")
			return
		}
	}
	d.add("slurm", OK, "the controller answers, and data and cache are on shared filesystems", "")
}
