package plan

import (
	"github.com/agent-container/agent-container/internal/host"
	"github.com/agent-container/agent-container/internal/paths"
	"github.com/agent-container/agent-container/internal/textfile"
)

// planTrust makes programs trust what the host trusts.
func planTrust(facts host.Facts, rules []rule, links paths.Links) (out additions) {
	// Copied rather than mounted, since each mount adds to the start.
	trust := func(source, name string, variables ...string) {
		if certificates, err := readUncovered(source, 8*textfile.MiB, rules, links); err == nil {
			out.generate(name, certificates)
			for _, variable := range variables {
				out.set(variable, literal(insideFiles+"/"+name))
			}
		}
	}
	bundle := facts.CABundle()
	if bundle != "" {
		trust(bundle, "ca.pem",
			"SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "GIT_SSL_CAINFO", "NODE_EXTRA_CA_CERTS", "PIP_CERT", "CONDA_SSL_VERIFY")
	}
	if extra := facts.Env["NODE_EXTRA_CA_CERTS"]; extra != bundle && paths.IsFile(extra) {
		trust(extra, "node-ca.pem", "NODE_EXTRA_CA_CERTS")
	}
	return out
}
