package plan

import (
	"cmp"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/agent-container/agent-container/backend"
	"github.com/agent-container/agent-container/internal/homes"
	"github.com/agent-container/agent-container/internal/paths"
	"github.com/agent-container/agent-container/internal/textfile"
	"github.com/agent-container/agent-container/internal/wire"
)

// planPNPM gives pnpm a private store at the path of the host's. node_modules records that path, and pnpm refuses to work with another.
func planPNPM(request Request, resolved *ResolvedPaths, views []view, links paths.Links) (out additions) {
	cfg, home := request.Config, resolved.home
	out.set(wire.PNPMStore, literal(filepath.Join(home.inside, wire.PNPMHome, "store")))
	store := hostPNPMStore(request, resolved)
	if !filepath.IsAbs(store) {
		return out
	}
	mounts := mountsByTarget{}
	for _, v := range views {
		if paths.Within(v.Target, store) {
			return out
		}
		mounts[v.Target] = v.Mount
	}
	// It is beside the home, where the agent cannot put a link in its place.
	own := backend.Mount{
		Source: filepath.Join(homes.In(links.Real(cfg.DataDir)).Dir, cfg.WorkspaceName, "_pnpm", paths.Digest(home.dir.resolved)),
		Target: store, Reason: "the sandbox's own pnpm store",
	}
	switch holder, isShown := mounts.enclosing(store); {
	case isShown && holder.ReadOnly, checkTarget(view{Mount: own}, []string{own.Source}) != "":
		return out
	case !isShown:
		out.dirs = append(out.dirs, own.Source)
		out.mountOwn(own)
	}
	out.set(wire.PNPMStore, literal(store))
	return out
}

// hostPNPMStore is the store that pnpm uses for the project on the host, or "" if nothing says that pnpm is used.
func hostPNPMStore(request Request, resolved *ResolvedPaths) string {
	if request.Task.HomeOnly {
		return ""
	}
	env, userHome := request.Host.Env, request.Config.Dirs.Home
	dataDir, configDir := filepath.Join(userHome, ".local/share"), filepath.Join(userHome, ".config")
	if runtime.GOOS == "darwin" {
		dataDir, configDir = filepath.Join(userHome, "Library"), filepath.Join(userHome, "Library/Preferences")
	}
	pnpmHome := cmp.Or(env["PNPM_HOME"], filepath.Join(cmp.Or(env["XDG_DATA_HOME"], dataDir), "pnpm"))
	isUsed := paths.Exists(pnpmHome)
	for _, dir := range slices.Compact([]string{resolved.workdir, resolved.dirs.holder(resolved.workdir).resolved}) {
		if !paths.Exists(filepath.Join(dir, "package.json")) {
			continue
		}
		// The agent can write this record, so it counts only if it names a real store, or one in the agent's home.
		record, _ := textfile.ReadIn(dir, "node_modules/.modules.yaml", 16*textfile.MiB)
		if versioned := filepath.Clean(storeSetting(record)); paths.IsDir(versioned+"/files") || paths.Within(versioned, resolved.home.inside) {
			return filepath.Dir(versioned)
		}
		_, missing := resolved.Programs.Find("pnpm")
		isUsed = isUsed || missing == nil || paths.Exists(filepath.Join(dir, "pnpm-lock.yaml"))
	}
	if !isUsed {
		return ""
	}
	store := cmp.Or(env["pnpm_config_store_dir"], env[wire.PNPMStore], env["npm_config_store_dir"], env["NPM_CONFIG_STORE_DIR"])
	configDir = cmp.Or(env["XDG_CONFIG_HOME"], configDir)
	for _, file := range []string{configDir + "/pnpm/config.yaml", configDir + "/pnpm/rc", userHome + "/.npmrc"} {
		text, _ := textfile.Read(file, textfile.MiB)
		store = cmp.Or(store, storeSetting(text))
	}
	if rest, inHome := strings.CutPrefix(store, "~/"); inHome {
		return filepath.Join(userHome, rest)
	}
	return filepath.Clean(cmp.Or(store, defaultPNPMStore(pnpmHome, resolved.workdir)))
}

// storeSetting finds the store in any of pnpm's files, which are INI, YAML or JSON.
func storeSetting(text string) string {
	if !strings.Contains(text, "store") {
		return ""
	}
	match := regexp.MustCompile(`(?m)^\s*"?store(?:Dir|-dir)"?\s*[:=][ \t]*(.*)`).FindStringSubmatch(text)
	if match == nil {
		return ""
	}
	return strings.Trim(match[1], "\"', \r")
}

// defaultPNPMStore is in pnpm's home if the project is on that filesystem, and else in the highest writable directory of the project's own.
func defaultPNPMStore(pnpmHome, project string) string {
	here, _ := identify(project)
	for dir := range upFrom(pnpmHome) {
		if id, exists := identify(dir); exists && id.device == here.device {
			return filepath.Join(pnpmHome, "store")
		} else if exists {
			break
		}
	}
	store := filepath.Join(pnpmHome, "store")
	for dir := range upFrom(filepath.Dir(project)) {
		if id, _ := identify(dir); id.device == here.device && unix.Access(dir, unix.W_OK) == nil {
			store = filepath.Join(dir, ".pnpm-store")
		}
	}
	return store
}
