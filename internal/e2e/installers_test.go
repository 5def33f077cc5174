package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/agent-container/agent-container/internal/lab"
)

// The installers of agy and vibe cannot be reached from the lab. These stand-ins
// follow their documented options, and print their documented streams.
const (
	agyStandIn = `[ "$1" = --dir ] || exit 1
mkdir -p "$2"; cat >"$2/agy" <<'END'
#!/bin/sh
[ "$1" != --version ] || exec echo 1.5.4
cat >prompt; echo "$@" >args; cat ~/.gemini/antigravity-cli/settings.json >settings; ls ~/.gemini/config/skills >skills
curl -s -H "x-goog-api-key: $GEMINI_API_KEY" -d {} "$GOOGLE_GEMINI_BASE_URL/v1beta/models/m:generateContent" >answer
echo '{"event":"step_update","step_update":{"step_type":"agent_response","state":"DONE","text_delta":"hello"}}'
echo '{"event":"result","result":{"status":"CANCELED","usage":{"input_tokens":3,"output_tokens":4}}}'
END
chmod +x "$2/agy"`

	uvStandIn = `mkdir -p "$UV_UNMANAGED_INSTALL"; cat >"$UV_UNMANAGED_INSTALL/uv" <<'UV'
#!/bin/sh
[ "$*" = "tool install --managed-python --python 3.12 mistral-vibe" ] || exit 1
mkdir -p "$UV_TOOL_DIR/mistral-vibe/bin"; cd "$UV_TOOL_DIR/mistral-vibe/bin"; cat >vibe <<'END'
#!/bin/sh
[ "$1" != --version ] || exec echo vibe 2.18.4
echo "$@" | tee prompt >args; ls ~/.agents/skills >skills
curl -s -H "Authorization: Bearer $MISTRAL_API_KEY" -d {} "$(echo "$VIBE_PROVIDERS" | grep -o 'http[^"]*')/chat/completions" >answer
echo '{"role":"assistant","content":"hello","tool_calls":[{"function":{"name":"bash","arguments":"ls"}}]}'
END
chmod +x vibe
UV
chmod +x "$UV_UNMANAGED_INSTALL/uv"`
)

func TestAgentsWithScriptInstallers(t *testing.T) {
	lab.OnEngines(t, func(t *testing.T, w *lab.World) {
		w.Model()
		installers := w.Serve(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			saying(map[string]string{"/agy": agyStandIn, "/uv": uvStandIn}[r.URL.Path]).ServeHTTP(w, r)
		}))
		w.Setenv("AGY_INSTALL_URL="+installers.URL+"/agy", "UV_INSTALL_URL="+installers.URL+"/uv")
		expect := func(files map[string]string) {
			for name, text := range files {
				if !strings.Contains(w.Read(name), text) {
					t.Errorf("%s lacks %q: %q", name, text, w.Read(name))
				}
			}
		}
		w.Run("agy", "--output", "pretty", "-p", `say "hi"`).Exits(1).Says("hello\nerror: CANCELED", "3 tokens in, 4 out")
		expect(map[string]string{"prompt": `"content":"say \"hi\"\n\nKeep`, "args": "--dangerously-skip-permissions --add-dir " + w.Project, "settings": "modelProvider", "skills": "agent-container", "answer": "pong"})
		w.Run("mistral", "--output", "pretty", "-p", "-x").OK().Says("hello\n> bash ls")
		expect(map[string]string{"args": "--auto-approve --trust --output streaming --prompt=-x", "skills": "agent-container", "answer": "pong"})
		w.Run("agents").OK().Says("1.5.4", "2.18.4")
	})
}

func TestNPMInstallSuitsEveryImage(t *testing.T) {
	w := on(t, "apptainer")
	image := lab.Image(t, "base", "node")
	registry := w.Serve(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		name, isArchive := strings.CutSuffix(r.URL.Path[1:], ".tgz")
		fields := `"optionalDependencies": {"tiny-glibc": "1.0.0", "tiny-musl": "1.0.0"}`
		if libc, isBinary := strings.CutPrefix(name, "tiny-"); isBinary {
			fields = `"libc": ["` + libc + `"]`
		}
		manifest := fmt.Sprintf(`{"name": %q, "version": "1.0.0", %s, "dist": {"tarball": "http://%s/%[1]s.tgz"}}`, name, fields, r.Host)
		if isArchive {
			_, _ = w.Write(gzipped(lab.Tar(file("package/package.json", manifest), lab.Entry{Name: "package/run", Content: "#!/bin/sh\necho " + name + " 1.0.0\n"})))
			return
		}
		fmt.Fprintf(w, `{"name": %q, "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": %s}}`, name, manifest)
	}))
	w.Write(w.Home+"/.npmrc", "; the site's mirror\r\nregistry = "+registry.URL+"\r\n")
	w.Write(w.Home+"/.config/agent-container/vendors/libc/agent.toml", "state = '.libc'\n[install]\nnpm = 'tiny'\nbinary = 'node_modules/tiny-*/run'\nenv = ['npm_config_libc']\n")
	w.Setenv("NPM_CONFIG_REGISTRY=", "npm_config_libc=musl") // what npm finds in an Alpine image
	w.Run("libc", "--image", image, "--", "x").OK().Prints("tiny-glibc 1.0.0\n")
}
