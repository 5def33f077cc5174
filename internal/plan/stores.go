package plan

import (
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"

	"github.com/agent-container/agent-container/backend"
	"github.com/agent-container/agent-container/config"
	"github.com/agent-container/agent-container/internal/host"
	"github.com/agent-container/agent-container/internal/paths"
	"github.com/agent-container/agent-container/internal/textfile"
)

// anchorDirs are where each distribution has an administrator put a site's CAs.
var anchorDirs = []string{
	"/usr/local/share/ca-certificates", "/etc/pki/ca-trust/source", "/usr/share/pki/ca-trust-source/anchors",
	"/etc/pki/trust", "/etc/ca-certificates/trust-source",
}

// The usual stores of Debian, Alpine and Red Hat. Their other names are links to these. Covering files,
// and not directories, leaves an image's own CAs to the programs that also search the directories.
var (
	bundleStores = []string{"/etc/ssl/certs/ca-certificates.crt", "/usr/lib/ssl/cert.pem", "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem"}
	javaStores   = []string{"/etc/ssl/certs/java/cacerts", "/etc/pki/ca-trust/extracted/java/cacerts"}
	// browserDirs are those of Chromium, of the build that Playwright and Puppeteer download, and of Chrome.
	browserDirs = []string{"/etc/chromium", "/etc/opt/chrome_for_testing", "/etc/opt/chrome"}
)

// redHatAnchors is read by p11-kit, and so by wget and all else that uses GnuTLS or NSS there.
const redHatAnchors = "/etc/pki/ca-trust/source/anchors"

// storesPlan puts the host's CAs where programs look without being told.
type storesPlan struct {
	additions
	rules []rule
}

// planStores does nothing on a host that has only the usual CAs, since each mount adds to the start.
func planStores(request Request, views []view, rules []rule, links paths.Links) (out storesPlan) {
	if request.Config.Network == config.NetworkNone {
		return out
	}
	trusted := readTrusted(request.Host.CABundle(), host.SystemCABundle(), anchorDirs, rules, links)
	if len(trusted.own) == 0 {
		return out
	}
	const reason = "the host's CAs"
	out.detail("trust", fmt.Sprintf("%d of the host's own CAs, in the system's, Java's and Chromium's stores", len(trusted.own)))
	bundle, java := out.generate(trusted.file, trusted.text), out.generate("cacerts", javaStore(trusted.all))
	// For the JVMs that bring their own store, as conda's does. The image's and the user's options come later, and win.
	out.searchFirst("JAVA_TOOL_OPTIONS", "-Djavax.net.ssl.trustStore="+insideFiles+"/cacerts")

	// Whoever mounts something there has chosen what is in it.
	isMounted := func(dirs ...string) bool {
		return slices.ContainsFunc(views, func(v view) bool {
			return slices.ContainsFunc(dirs, func(dir string) bool { return paths.Within(v.Target, dir) || paths.Within(dir, v.Target) })
		})
	}
	mount := func(source string, targets ...string) {
		for _, target := range targets {
			out.mountOwn(backend.Mount{Source: source, Target: target, ReadOnly: true, Reason: reason})
		}
	}
	// The host's own stores are links and files in read-only mounts, so only those that exist can be covered.
	replace := func(source string, stores ...string) {
		for _, store := range stores {
			if store = links.Real(store); paths.Exists(store) {
				out.rules = append(out.rules, rule{path: store, effect: replaced, reason: reason, source: source})
			}
		}
	}
	policy := out.generate("ca-policy.json", browserPolicy(trusted.own))
	for _, dir := range browserDirs {
		if !isMounted(dir) {
			mount(policy, dir+"/policies/managed/agent-container.json")
		}
	}
	switch onHost := usesHostImage(request.Config.Settings); {
	case onHost && trusted.beyondSystem:
		replace(bundle, append(bundleStores, host.SystemCABundle())...)
		replace(java, javaStores...)
		if paths.IsDir(redHatAnchors) {
			replace(filepath.Dir(out.generate("anchors/host.pem", pemBundle(trusted.all))), redHatAnchors)
		}
	case !onHost && !isMounted("/etc/ssl", "/etc/pki", "/usr/lib/ssl"): // an image's links lead from each to the others
		mount(bundle, bundleStores...)
		mount(java, javaStores...)
		mount(out.generate("own-ca.pem", pemBundle(trusted.own)), redHatAnchors+"/agent-container.pem")
	}
	return out
}

// trustedCAs are those of the host's bundle and of its system's: a variable may name a file with only the site's.
type trustedCAs struct {
	all []certificate
	// own are the ones that the distribution does not bring.
	own          []certificate
	beyondSystem bool
	// file and text are all of them, in PEM.
	file, text string
}

func readTrusted(bundle, system string, anchorDirs []string, rules []rule, links paths.Links) (out trustedCAs) {
	anchors := readAnchors(anchorDirs)
	isSystem := links.Real(bundle) == links.Real(system)
	if bundle == "" || isSystem && len(anchors) == 0 {
		return out
	}
	text, _ := readUncovered(bundle, maxBundle, rules, links)
	chosen := parseCertificates(text)
	out.all, out.file, out.text = chosen, bundleFile, text
	if !isSystem {
		text, _ = readUncovered(system, maxBundle, rules, links)
		out.all = parseCertificates(text)
	}
	for _, c := range chosen {
		isNew := !isSystem && !slices.Contains(out.all, c)
		if isNew {
			out.all, out.beyondSystem = append(out.all, c), true
		}
		if isNew || slices.Contains(anchors, c) && !slices.Contains(out.own, c) { // an anchor that is not in the bundle is not trusted
			out.own = append(out.own, c)
		}
	}
	if !isSystem {
		out.file, out.text = "all-ca.pem", pemBundle(out.all)
	}
	return out
}

func readAnchors(dirs []string) (anchors []certificate) {
	for _, dir := range dirs {
		_ = filepath.WalkDir(dir+"/", func(path string, entry fs.DirEntry, err error) error {
			if err == nil && !entry.IsDir() {
				if text, err := textfile.Read(path, maxBundle); err == nil && len(text) > 0 && text[0] == '0' { // how DER begins
					anchors = append(anchors, certificate(text))
				} else {
					anchors = append(anchors, parseCertificates(text)...)
				}
			}
			return nil
		})
	}
	return anchors
}
