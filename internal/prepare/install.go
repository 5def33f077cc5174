package prepare

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"

	"github.com/agent-container/agent-container/backend"
	"github.com/agent-container/agent-container/config"
	"github.com/agent-container/agent-container/internal/console"
	"github.com/agent-container/agent-container/internal/paths"
	"github.com/agent-container/agent-container/internal/plan"
	"github.com/agent-container/agent-container/internal/session"
	"github.com/agent-container/agent-container/internal/textfile"
	"github.com/agent-container/agent-container/vendors"
)

// notFound is the exit code of an install in an image that lacks the installer, or the agent's C library.
const notFound = 127

const installerHome = "/.agent-container/installer"

// AgentKey is the agent's entry in the cache. A vendor that installs differently gets another.
func AgentKey(agent *vendors.Agent) string {
	return fmt.Sprintf("agents/%s-%s-%s-%.8s", agent.Name, cmp.Or(agent.Version, "latest"), runtime.GOARCH,
		paths.Digest(agent.Install.NPM, agent.Install.Script, agent.Install.Binary))
}

// Agent returns the agent's directory in the cache. image is the run's, which installs it if it can.
func (f Fetcher) Agent(ctx context.Context, agent *vendors.Agent, image string, update bool) (string, error) {
	return f.cache.Ensure(ctx, AgentKey(agent), update, func(out, work string) (string, error) {
		f.console.Say("installing %s into %s; this is done once", agent.Title, f.cache.Target())
		version, err := f.install(ctx, agent, image, f.UsesHostImage(), out, work)
		isDefault := f.runtime.Engine.Image(f.approved.Config().Settings).Ref == f.runtime.Engine.Image(config.Settings{}).Ref
		if exit, ok := errors.AsType[session.ExitError](err); ok && exit.Code == notFound && !isDefault && len(f.approved.Config().Site.Find("image")) == 0 {
			f.console.Say("this image lacks what %s needs to install, so the default image installs it", agent.Name)
			if image, err = f.Image(ctx, config.Settings{}, false); err == nil {
				version, err = f.install(ctx, agent, image, false, out, work)
			}
		}
		if err != nil {
			// Flattened, so that the installer's exit code does not become ours.
			return "", fmt.Errorf("cannot install %s: %s\nnothing was kept; check the version, and this host's network and HTTPS_PROXY", agent.Name, err.Error())
		}
		return version, nil
	})
}

func (f Fetcher) install(ctx context.Context, agent *vendors.Agent, image string, onHost bool, out, work string) (version string, err error) {
	helper, needs := f.installRun(agent, out, work)
	if onHost {
		helper = f.withHostPrograms(helper, needs)
	}
	if _, err := f.runtime.RunHelper(ctx, image, helper); err != nil {
		return "", err
	}
	return f.finishInstall(ctx, agent, image, helper, out)
}

func (f Fetcher) installRun(agent *vendors.Agent, out, work string) (helper plan.HelperRun, needs []string) {
	script, needs := agent.Install.Script, agent.Install.Needs
	if agent.Install.NPM != "" {
		// The platform's package holds the native binary, so no package script has to run.
		// One install serves every image, so it must not follow this one's C library.
		script, needs = `npm install --prefix "$PREFIX" --libc=glibc --ignore-scripts --no-audit --no-fund --no-package-lock --no-update-notifier --loglevel=error `+
			console.QuoteSh(agent.Install.NPM)+`"@${VERSION:-latest}"`, []string{"node", "npm"}
	}
	for _, program := range needs {
		script = fmt.Sprintf("command -v %[1]s >/dev/null || { echo %[1]s: not found; exit %d; }\n%s", console.QuoteSh(program), notFound, script)
	}
	env := f.installerEnv(agent.Install.Env)
	env["PREFIX"], env["VERSION"], env["HOME"], env["TMPDIR"] = plan.InsideAgent, agent.Version, installerHome, installerHome
	return plan.HelperRun{
		Script: script, Env: env,
		Mounts: []backend.Mount{{Source: out, Target: plan.InsideAgent}, {Source: work, Target: installerHome}},
	}, needs
}

// installerEnv passes on the site's mirrors, and no login.
func (f Fetcher) installerEnv(more []string) map[string]string {
	env := map[string]string{}
	npmrc, _ := textfile.Read(cmp.Or(f.approved.Host().Env["NPM_CONFIG_USERCONFIG"], filepath.Join(f.approved.Config().Dirs.Home, ".npmrc")), textfile.MiB)
	for line := range strings.Lines(textfile.Unix(npmrc)) {
		if key, value, _ := strings.Cut(line, "="); strings.TrimSpace(key) == "registry" {
			env["npm_config_registry"] = strings.Trim(strings.TrimSpace(value), `"'`)
		}
	}
	if mirror := cmp.Or(f.approved.Host().Env["npm_config_registry"], f.approved.Host().Env["NPM_CONFIG_REGISTRY"]); mirror != "" {
		env["npm_config_registry"] = mirror
	}
	for _, name := range slices.Concat(plan.RecipeVariables, more) {
		if value := f.approved.Host().Env[name]; value != "" {
			env[name] = value
		}
	}
	return env
}

// withHostPrograms lets the host image use an installer that a module, nvm or conda put on PATH.
func (f Fetcher) withHostPrograms(helper plan.HelperRun, needs []string) plan.HelperRun {
	helper.HostImage = true
	for _, program := range needs {
		path, err := f.approved.Programs().Find(program)
		if program == "npm" || err != nil { // npm is a link into node's prefix
			continue
		}
		bin := filepath.Dir(paths.Real(path))
		prefix := filepath.Dir(bin)
		if !paths.WithinAny(bin, backend.HostProgramDirs) && !paths.Within(paths.Real(f.approved.Config().Dirs.Home), prefix) && filepath.Base(prefix) != ".local" {
			helper.Path = append(helper.Path, bin)
			helper.Mounts = append(helper.Mounts, backend.Mount{Source: prefix, Target: prefix, ReadOnly: true})
		}
	}
	return helper
}

// finishInstall links the binary as bin/NAME, and runs it to learn its version.
func (f Fetcher) finishInstall(ctx context.Context, agent *vendors.Agent, image string, helper plan.HelperRun, out string) (string, error) {
	root, err := os.OpenRoot(out)
	if err != nil {
		return "", err
	}
	defer root.Close()
	for _, unused := range agent.Install.Prune {
		if err := root.RemoveAll(unused); err != nil {
			return "", err
		}
	}
	binaries, _ := doublestar.Glob(root.FS(), agent.Install.Binary)
	if len(binaries) == 0 {
		return "", fmt.Errorf("the installer left no %s", agent.Install.Binary)
	}
	link := filepath.Join("bin", agent.Name)
	if binaries[0] != link {
		if err := errors.Join(root.MkdirAll("bin", 0o755), root.RemoveAll(link), root.Symlink(filepath.Join("..", binaries[0]), link)); err != nil {
			return "", err
		}
	}
	// An agent that unpacks itself on its first start can do so now, while its directory is writable.
	for name, value := range agent.Env {
		if strings.Contains(value, "{{PREFIX}}") {
			helper.Env[name] = strings.ReplaceAll(value, "{{PREFIX}}", plan.InsideAgent)
		}
	}
	helper.Script, helper.Offline = console.QuoteSh(filepath.Join(plan.InsideAgent, link))+" --version", true
	output, err := f.runtime.RunHelper(ctx, image, helper)
	version := regexp.MustCompile(`\d+\.\d+(\.\d+)*(-[\w.]*\w)?`).FindString(output)
	return cmp.Or(version, "unknown-"+strings.ToLower(rand.Text()[:6])), err
}
