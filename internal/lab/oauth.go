package lab

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"math/big"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/klauspost/compress/zstd"

	"github.com/agent-container/agent-container/internal/lab/fakemodel"
)

// RefreshTime is how long a refresh takes. It is long, so that two that could overlap do.
const RefreshTime = 3 * time.Second

// OAuth stands in for the vendors' hosts: a token server whose refresh tokens work once, and the scripted model behind it.
type OAuth struct {
	// Address is where it serves HTTPS, on loopback.
	Address string
	// Refreshing is set while a request for a token waits for its answer.
	Refreshing atomic.Bool

	model *fakemodel.Model
	mu    sync.Mutex
	// refreshes counts the tokens that were spent, and reuses the tries with any but the newest.
	refreshes, reuses int
	access            string
}

// OAuth starts the server, and makes its certificate the host's bundle.
func (w *World) OAuth() *OAuth {
	o := &OAuth{model: &fakemodel.Model{Key: "behind-oauth"}}
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	w.Must(err)
	template := &x509.Certificate{
		SerialNumber: big.NewInt(1), Subject: pkix.Name{CommonName: "lab"}, NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(time.Hour),
		DNSNames: []string{"platform.claude.com", "api.anthropic.com", "auth.openai.com", "chatgpt.com"},
	}
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	w.Must(err)
	server := httptest.NewUnstartedServer(o)
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.TLS = &tls.Config{Certificates: []tls.Certificate{{Certificate: [][]byte{certificate}, PrivateKey: key}}}
	server.StartTLS()
	w.TB.Cleanup(func() { server.CloseClientConnections(); server.Close() })
	w.Write(w.Dir+"/oauth.pem", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate})))
	w.Setenv("SSL_CERT_FILE=" + w.Dir + "/oauth.pem")
	o.Address = server.Listener.Addr().String()
	return o
}

// JWT is a made-up token that expires at a given time.
func JWT(expires time.Time) string {
	claims := fmt.Sprintf(`{"exp":%d,"jti":%q,"email":"me@example.org","https://api.openai.com/auth":{"chatgpt_account_id":"account","chatgpt_user_id":"me","chatgpt_plan_type":"plus"}}`,
		expires.Unix(), rand.Text())
	encode := base64.RawURLEncoding.EncodeToString
	return encode([]byte(`{"alg":"none"}`)) + "." + encode([]byte(claims)) + ".c2ln"
}

// RefreshToken is the one that works after so many refreshes.
func RefreshToken(refreshes int) string { return fmt.Sprint("made-up-refresh-", refreshes) }

// Counts returns how many refreshes succeeded, and how many came with a spent token.
func (o *OAuth) Counts() (refreshes, reuses int) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.refreshes, o.reuses
}

// Revoke ends the access token early, so that the next request needs a refresh.
func (o *OAuth) Revoke() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.access = ""
}

func (o *OAuth) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	o.mu.Lock()
	isValid := o.access != "" && r.Header.Get("Authorization") == "Bearer "+o.access
	o.mu.Unlock()
	w.Header().Set("Content-Type", "application/json")
	switch path := r.URL.Path; {
	case strings.HasSuffix(path, "/oauth/token"):
		o.refresh(w, r)
	case path == "/api/oauth/profile" && isValid:
		fmt.Fprint(w, `{"account":{"uuid":"me","email":"me@example.org"},"organization":{"uuid":"ours","organization_type":"claude_max"}}`)
	case strings.HasSuffix(path, "/accounts/check"):
		fmt.Fprint(w, `{"accounts":[{"id":"account","plan_type":"plus","workspace_backend_origin":"https://chatgpt.com","account_routing_override":"NO_CONSTRAINT"}]}`)
	case path == "/v1/messages", strings.HasSuffix(path, "/codex/responses"):
		if isValid {
			r.Header.Set("Authorization", "Bearer "+o.model.Key)
		}
		if r.Header.Get("Content-Encoding") == "zstd" {
			packed, _ := io.ReadAll(r.Body)
			body, _ := zstd.DecodeTo(nil, packed)
			r.Body = io.NopCloser(bytes.NewReader(body))
		}
		r.URL.Path = strings.Replace(path, "/backend-api/codex", "/v1", 1)
		o.model.ServeHTTP(w, r)
	default:
		http.NotFound(w, r)
	}
}

func (o *OAuth) refresh(w http.ResponseWriter, r *http.Request) {
	var request struct {
		Token string `json:"refresh_token"`
	}
	_ = json.NewDecoder(r.Body).Decode(&request)
	o.Refreshing.Store(true)
	defer o.Refreshing.Store(false)
	time.Sleep(RefreshTime)
	o.mu.Lock()
	defer o.mu.Unlock()
	if request.Token != RefreshToken(o.refreshes) {
		o.reuses++
		http.Error(w, `{"error":"invalid_grant","code":"refresh_token_reused"}`, http.StatusBadRequest)
		return
	}
	const life = 8 * time.Hour
	o.refreshes++
	o.access = JWT(time.Now().Add(life))
	fmt.Fprintf(w, `{"access_token":%[1]q,"id_token":%[1]q,"refresh_token":%q,"expires_in":%.0f,"scope":"user:inference user:profile"}`,
		o.access, RefreshToken(o.refreshes), life.Seconds())
}
