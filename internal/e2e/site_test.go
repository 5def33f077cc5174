package e2e

import (
	"net/http"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/agent-container/agent-container/docs"
	"github.com/agent-container/agent-container/internal/lab"
)

func withSiteFile(w *lab.World, text string) {
	w.Write(w.Dir+"/site/config.toml", text)
	w.Setenv("AGENT_CONTAINER_SITE_CONFIG=" + w.Dir + "/site/config.toml")
}

func TestSiteRulesHoldInside(t *testing.T) {
	lab.OnEngines(t, func(_ *testing.T, w *lab.World) {
		w.StandIn()
		w.Repo()
		w.Write(".env", "private-words")
		w.Write(w.Outside+"/restricted/file", "private-words")
		answer := http.HandlerFunc(func(out http.ResponseWriter, _ *http.Request) { _, _ = out.Write([]byte("answered")) })
		allowed, other := w.Serve(answer), w.Serve(answer)
		address := func(url string) string { return strings.TrimPrefix(url, "http://") }
		w.Setenv("APPTAINER_BIND="+w.Outside+"/restricted:/mnt", "APPTAINER_BINDPATH="+w.Outside+"/restricted:/mnt")
		script := "cat .env /mnt/file; curl -sf " + allowed.URL + "; curl -sf " + other.URL + " | tr a-z A-Z"
		both := []string{"--allow-host", address(allowed.URL), "--allow-host", address(other.URL)}
		w.Sh(script, both...).Says("private-words", "answered", "ANSWERED")
		w.Run("batch", "run", tasksFile(w, task("a", "test -s .env && kill -TERM $$; echo hidden > seen")), "--ro-dir", w.Outside+"/restricted", "--rw-dir", ".")

		withSiteFile(w, "[enforce]\nhide = ['.env']\nallow_hosts = ['"+address(allowed.URL)+"']\nnever_mount = ['"+w.Dir+"/*/restricted']")
		w.Sh(script, both[:2]...).Says("answered").Omits("private-words", "ANSWERED")
		w.Sh("touch ran", both...).Refused(address(other.URL), "config.toml:3")
		w.Run("batch", "retry", "a").Exits(1).Says("restricted (ro_dirs) is not allowed")
		w.Run("batch", "diff").Omits("hidden")
		w.ExpectNo("ran")
	})
}

func TestSiteRefusesEveryWayAround(t *testing.T) {
	w := on(t, "apptainer")
	w.StandIn()
	w.Mkdir(w.Outside+"/a/restricted/part", w.Outside+"/b", w.Outside+"/raw", w.Dir+"/sockets")
	w.Write(w.Outside+"/a/restricted/env", "A=1")
	w.Write(w.Dir+"/sockets/agent", "")
	w.Host(`ln -s "$1"/a/restricted "$1"/link; ln -s "$1" "$1"/../alias`, w.Outside).OK()
	w.Setenv("O="+w.Outside, "SSH_AUTH_SOCK="+w.Dir+"/sockets/agent")
	w.Mkdir(w.Dir + "/site")
	cases := map[string]string{
		"--ro-dir $O/a/restricted/part": "never_mount", "--ro-dir $O/a": "never_mount", "--mount $O/link:/m:ro": "never_mount",
		"--auth-path $O/link": "never_mount", "--env-file $O/link/env": "never_mount", "--tool-state-dir $O/link/part": "never_mount",
		"$O/a/restricted --copy": "never_mount", "--rw-dir $O/raw": "never_write", "--rw-dir $O/../site": "the site's",
		"--ro-dir $O/../sockets": "ssh agent", "--engine-arg=--bind=/opt": "raw option",
		"AGENT_CONTAINER_KEYS=inside": "from AGENT_CONTAINER_KEYS", "STANDIN_KEY=made-up STANDIN_URL=http://127.0.0.2:9": "the model API",
	}
	try := func(words string) lab.Result {
		if strings.IndexAny(words, "-$") == 0 {
			return w.Host("agent-container --dry-run " + words)
		}
		return w.Host(words + " agent-container --dry-run")
	}
	for words := range cases {
		try(words).OK()
	}
	try("--agent claude --network allowlist").OK().Says("claude.ai", "claude.com")
	withSiteFile(w, "[enforce]\nkeys = 'broker'\nssh_agent = false\nallow_hosts = []\nnever_mount = ['"+w.Dir+"/alias/*/restricted']\nnever_write = ['"+w.Outside+"/raw']")
	for words, says := range cases {
		try(words).Refused(says)
	}
	try("--rw-dir $O/b --ro-dir $O/raw --ro-dir $O/../site").OK().Says("never_write")
	w.Run("prepare", "--engine-arg=--bind=/opt").Refused("raw option")

	withSiteFile(w, "[enforce]\nallow_hosts = ['claude.ai:443']")
	try("--agent claude").OK().Says("allowlist", "claude.ai:443").Omits("claude.com")

	withSiteFile(w, "[enforce]\nnetwrk = 'none'")
	w.Sh("touch ran").Refused("site/config.toml:2", "did you mean network?")
	w.ExpectNo("ran")
}

func TestSharedCacheServesAnEmptyHome(t *testing.T) {
	lab.OnEngines(t, func(t *testing.T, admin *lab.World) {
		var fetches atomic.Int32
		download := admin.Serve(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { fetches.Add(1) }))
		image := admin.Getenv("AGENT_CONTAINER_IMAGE")
		if image != "host" {
			image = lab.Registry().Front(t, lab.Image(t, "base"), func(w http.ResponseWriter, r *http.Request, next http.Handler) {
				fetches.Add(1)
				next.ServeHTTP(w, r)
			})
		}
		shared, user := admin.Outside+"/new/cache", lab.New(t, admin.Engine)
		for _, w := range []*lab.World{admin, user} {
			w.StandIn()
			withSiteFile(w, "shared_cache = '"+shared+"'\nimage = '"+image+"'")
			w.Setenv("AGENT_CONTAINER_CACHE_DIR=", "AGENT_CONTAINER_IMAGE=", "STANDIN_DOWNLOAD="+download.URL)
		}
		admin.Host("umask 077; agent-container prepare --shared").OK()
		admin.Host(`find "$1" ! -type l \( ! -perm -004 -o -perm /022 -o -type d ! -perm -001 \)`, admin.Outside+"/new").OK().Prints("")
		admin.Host(`chmod -R a-w "$1"`, shared).OK()
		before, fetched := admin.Tree(shared), fetches.Load()

		user.Run("-p", "echo ran").OK().Prints("ran\n")
		user.Run("agents").OK().Says("1.0.0")
		user.Host(`find ~ -size +1M -o -name 'v-*'`).OK().Prints("")
		if fetched == 0 || fetches.Load() != fetched {
			t.Errorf("the administrator made %d requests, and the user %d", fetched, fetches.Load()-fetched)
		}

		user.Run("prepare", "--update", "standin", "standin@2.0.0").OK().Says("standin 2.0.0 is ready")
		user.Host(`find ~ -name 'v-*' -printf '%f\n'`).OK().Prints("v-2.0.0\n")
		admin.Host(`chmod -R u+w "$1"`, shared).OK()
		admin.Run("clean", "--cache").OK()
		admin.Run("clean", "--cache", "--cache-dir", shared).OK()
		admin.Host(`chmod -R a-w "$1"`, shared).OK()
		if admin.Tree(shared) != before {
			t.Error("the shared cache changed")
		}
	})
}

// block returns a page's first code block in a language.
func block(page, language string) string {
	return regexp.MustCompile("(?s)```" + language + "\n(.*?)```").FindStringSubmatch(page)[1]
}

func TestAdministratorsPageWorksAsWritten(t *testing.T) {
	w := on(t, "apptainer")
	const lmod = "/usr/share/lmod/lmod/init/bash"
	lab.Need(t, w.Exists(lmod), "Lmod")
	page := strings.ReplaceAll(docs.Sites, "/sw/agent-container", w.Outside)
	w.Write(w.Outside+"/config.toml", block(page, "toml"))
	w.Write(w.Outside+"/modules/agent-container/1.lua", block(page, "lua"))
	w.Mkdir(w.Outside + "/bin")
	w.Host(`ln -s "$1" "$2"/bin/agent-container`, lab.Binary, w.Outside).OK()
	w.Setenv("SCRATCH=" + w.Dir)
	command, output, _ := strings.Cut(strings.TrimPrefix(block(page, "console"), "$ "), "\n")
	w.Host("set +e; . "+lmod+`; module use "$1"/modules; module load agent-container; command -v agent-container; agent-container --print-config; `+command, w.Outside).
		Refused(w.Outside+"/bin/agent-container\n", `network = "allowlist"`, "# site file "+w.Outside+"/config.toml", output)
}
