package e2e

import (
	"archive/tar"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/agent-container/agent-container/internal/lab"
)

// underSiteCA serves HTTPS for localhost, with a certificate from a new CA. It returns the port, and that CA's file.
func underSiteCA(w *lab.World, name string) (port, file string) {
	issue := func(template, parent *x509.Certificate, signer *ecdsa.PrivateKey) ([]byte, *ecdsa.PrivateKey) {
		key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
		w.Must(err)
		if signer == nil {
			signer = key
		}
		template.NotBefore, template.NotAfter = time.Now().Add(-time.Hour), time.Now().Add(time.Hour)
		der, err := x509.CreateCertificate(rand.Reader, template, parent, key.Public(), signer)
		w.Must(err)
		return der, key
	}
	ca := &x509.Certificate{Subject: pkix.Name{CommonName: name}, IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign}
	root, signer := issue(ca, ca, nil)
	leaf, key := issue(&x509.Certificate{Subject: pkix.Name{CommonName: "localhost"}, DNSNames: []string{"localhost"}, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth}}, ca, signer)
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case strings.HasSuffix(r.URL.Path, "/repodata.json"):
			fmt.Fprint(w, `{"packages": {"welcome-1-0.tar.bz2": {"name": "welcome", "version": "1", "build": "0", "build_number": 0, "depends": []}}}`)
		case r.URL.Path == "/info/refs":
			fmt.Fprintln(w, strings.Repeat("1", 40)+"\trefs/heads/welcome")
		case r.URL.Path == "/":
			fmt.Fprint(w, "welcome")
		default:
			http.NotFound(w, r)
		}
	}))
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.TLS = &tls.Config{Certificates: []tls.Certificate{{Certificate: [][]byte{leaf}, PrivateKey: key}}}
	server.StartTLS()
	w.TB.Cleanup(server.Close)
	file = w.Outside + "/" + name + ".pem"
	w.Write(file, string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: root})))
	return server.URL[strings.LastIndex(server.URL, ":")+1:], file
}

// expectTrust runs each client against a server under the host's CA, where it must print welcome, and against a stranger's.
func expectTrust(w *lab.World, clients []string, flags ...string) {
	w.TB.Helper()
	site, file := underSiteCA(w, "site")
	stranger, _ := underSiteCA(w, "stranger")
	w.Setenv("SSL_CERT_FILE=" + file)
	var script, want strings.Builder
	for i, client := range clients {
		for port, verdict := range map[string]string{site: "trusted", stranger: "refused"} {
			fmt.Fprintf(&script, "P=%s; U=https://localhost:$P/; if { %s; } >/tmp/said 2>/tmp/errors && grep -q welcome /tmp/said; then echo %d trusted; else echo %[3]d refused; tail -3 /tmp/errors >&2; fi\n", port, client, i)
			fmt.Fprintln(&want, i, verdict)
		}
	}
	w.Sh(script.String(), append(flags, "--host-port", site, "--host-port", stranger)...).OK().Prints(want.String())
}

// withoutVariables are OpenSSL's and GnuTLS's users, left to find the store themselves.
var withoutVariables = []string{
	`env -i curl -sS $U`,
	`env -i git ls-remote $U`,
	`env -i openssl s_client -verify_return_error -connect localhost:$P </dev/null && echo welcome`,
}

func TestSiteCAIsInTheImagesStores(t *testing.T) {
	lab.OnEngines(t, func(t *testing.T, w *lab.World) {
		if w.Getenv("AGENT_CONTAINER_IMAGE") == "host" {
			t.Skip("needs an image")
		}
		expectTrust(w, append(withoutVariables, `node -e 'require("https").get(process.argv[1], r => r.pipe(process.stdout))' $U`))
		w.Sh("cmp /etc/ssl/certs/java/cacerts /.agent-container/run/cacerts && echo $JAVA_TOOL_OPTIONS", "--env-var", "JAVA_TOOL_OPTIONS=-Xmx1g").
			OK().Prints("-Djavax.net.ssl.trustStore=/.agent-container/run/cacerts -Xmx1g\n")

		w.Write(w.Outside+"/certs/ca-certificates.crt", "mine")
		w.Sh("cat /etc/ssl/certs/*", "--mount", w.Outside+"/certs:/etc/ssl/certs:ro").OK().Prints("mine")

		const extracted = "/etc/pki/ca-trust/extracted"
		link := func(name, target string) lab.Entry { return lab.Entry{Name: name, Link: target, Type: tar.TypeSymlink} }
		redHat := lab.Push("trust:redhat", lab.BuiltLayer(t, "base"), layer(
			file(extracted[1:]+"/pem/tls-ca-bundle.pem", ""), file(extracted[1:]+"/java/cacerts", ""), file("etc/pki/ca-trust/source/anchors/its-own.pem", ""),
			link("etc/pki/tls/certs/ca-bundle.crt", extracted+"/pem/tls-ca-bundle.pem"), link("etc/pki/tls/cert.pem", extracted+"/pem/tls-ca-bundle.pem"),
			link("etc/pki/java/cacerts", extracted+"/java/cacerts"), link("etc/ssl/certs", "../pki/tls/certs"),
		))
		clients := []string{`cmp /etc/pki/java/cacerts /.agent-container/run/cacerts && test -e /etc/pki/ca-trust/source/anchors/its-own.pem && curl -sS $U`}
		for _, store := range []string{"/etc/pki/tls/cert.pem", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/certs/ca-bundle.crt", "/etc/pki/ca-trust/source/anchors/agent-container.pem"} {
			clients = append(clients, "env -i curl -sS --capath /nonexistent --cacert "+store+" $U")
		}
		expectTrust(w, clients, "--image", redHat)

		// An image that has the links and no stores must still start.
		dangling := lab.Push("trust:dangling", layer(
			link("usr/lib/ssl/cert.pem", "/etc/ssl/certs/ca-certificates.crt"), link("etc/ssl/certs/ca-certificates.crt", "../../extracted/bundle.pem"),
			link("etc/ssl/certs/java", "/var/lib/java"), link("etc/pki", "/store/pki"),
		))
		runImage(w, dangling).Result().OK()
	})
}

func TestSiteCAIsTrustedByTheHostsPrograms(t *testing.T) {
	lab.OnEngines(t, func(t *testing.T, w *lab.World) {
		for _, program := range []string{"wget", "javac", "micromamba", "chromium"} {
			lab.Need(t, lab.Have(program), program)
		}
		w.Write("Get.java", `class Get { public static void main(String[] a) throws Exception { System.out.write(new java.net.URL(a[0]).openStream().readAllBytes()); System.out.flush(); } }`)
		// A JVM with a store of its own, as conda's has.
		w.Host(`javac -J-XX:TieredStopAtLevel=1 Get.java; cp "$(command -v micromamba)" .; home=$(dirname "$(realpath "$(command -v java)")")/..
			mkdir jvm; cp -rs "$(realpath "$home")"/{bin,conf,lib} jvm; rm jvm/lib/security/cacerts
			for file in bin/java lib/libjli.so lib/server/libjvm.so; do cp --remove-destination "$home/$file" jvm/$file; done`).OK()
		expectTrust(w, append(withoutVariables,
			`env -i wget -qO- $U`,
			`env -i java -XX:TieredStopAtLevel=1 Get $U`,
			`jvm/bin/java -XX:TieredStopAtLevel=1 Get $U`,
			`MAMBA_REMOTE_MAX_RETRIES=0 ./micromamba create -n x --dry-run --override-channels -c ${U}channel welcome`,
			`chromium --headless --no-sandbox --disable-gpu --no-zygote --single-process --no-proxy-server --user-data-dir=/tmp/$P --dump-dom $U | grep -x '.*>welcome<.*'`,
		), "--image", "host", "--network", "allowlist")
	})
}
