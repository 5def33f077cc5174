package plan

import (
	"github.com/agent-container/agent-container/internal/host"
	"github.com/agent-container/agent-container/internal/paths"
	"github.com/agent-container/agent-container/internal/textfile"
)

const (
	bundleFile = "ca.pem"
	maxBundle  = 8 * textfile.MiB
)

// bundleVariables are for the programs that bring roots of their own, and for images that have none. planStores serves the rest.
var bundleVariables = []string{
	"SSL_CERT_FILE",      // any build of OpenSSL, curl, Go, uv and httpx
	"REQUESTS_CA_BUNDLE", // certifi's users: requests, pip and boto
	"CURL_CA_BUNDLE",     // R
	"GIT_SSL_CAINFO",     // conda's git
	"NODE_EXTRA_CA_CERTS", "CONDA_SSL_VERIFY", "MAMBA_SSL_VERIFY",
}

// planTrust names the host's bundle to programs.
func planTrust(facts host.Facts, rules []rule, links paths.Links) (out additions) {
	// Copied rather than mounted, since each mount adds to the start.
	trust := func(source, name string, variables ...string) {
		if certificates, err := readUncovered(source, maxBundle, rules, links); err == nil {
			out.generate(name, certificates)
			for _, variable := range variables {
				out.set(variable, literal(insideFiles+"/"+name))
			}
		}
	}
	bundle := facts.CABundle()
	if bundle != "" {
		trust(bundle, bundleFile, bundleVariables...)
	}
	if extra := facts.Env["NODE_EXTRA_CA_CERTS"]; extra != bundle && paths.IsFile(extra) {
		trust(extra, "node-ca.pem", "NODE_EXTRA_CA_CERTS")
	}
	return out
}
