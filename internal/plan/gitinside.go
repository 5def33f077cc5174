package plan

import (
	_ "embed"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"syscall"

	"github.com/agent-container/agent-container/internal/hostgit"
	"github.com/agent-container/agent-container/internal/paths"
	"github.com/agent-container/agent-container/internal/textfile"
)

// systemConfig gives every repository inside, new ones too, the user's identity and the other settings that are theirs.
func (g *gitPlanner) systemConfig(settings []hostgit.Setting, common string) (out additions) {
	if own := firstOwn(settings, common); own >= 0 {
		identity := slices.DeleteFunc(slices.Clone(settings[own:]), func(s hostgit.Setting) bool { return !strings.HasPrefix(s.Key, "user.") })
		settings = slices.Concat(settings[:own], identity)
	}
	// Directories that the engine makes above a mount belong to root, which git takes for an attack.
	system := []hostgit.Setting{{Key: "include.path", Value: "/etc/gitconfig"}, {Key: "safe.directory", Value: "*"}}
	// The refs of a submodule that the agent clones are read as files.
	system = append(system, hostgit.Setting{Key: "init.defaultrefformat", Value: "files"})
	out.generate("gitconfig", hostgit.Format(append(system, g.shared(settings, len(settings), false)...)))
	for _, role := range []string{"GIT_AUTHOR_", "GIT_COMMITTER_"} {
		for _, name := range []string{role + "NAME", role + "EMAIL"} {
			if value := g.request.Host.Env[name]; value != "" {
				out.set(name, literal(value))
			}
		}
	}
	out.set("GIT_CONFIG_SYSTEM", literal(insideFiles+"/gitconfig"))
	out.set("GIT_DISCOVERY_ACROSS_FILESYSTEM", literal("1"))
	return out
}

// firstOwn returns where a repository's own settings begin, after the user's, or -1.
func firstOwn(settings []hostgit.Setting, common string) int {
	return slices.IndexFunc(settings, func(s hostgit.Setting) bool { return s.File == filepath.Join(common, "config") })
}

// carriedSettings returns the config of the agent's repository, and the hooks to copy. The settings from own on are the repository's.
func (g *gitPlanner) carriedSettings(repo repository, settings []hostgit.Setting, own int, commits bool) (carried []hostgit.Setting, hooks string) {
	carried, hooks = g.shared(settings, own, commits), filepath.Join(repo.common, "hooks")
	named := ""
	if resolved := g.links.Real(hooks); resolved != hooks {
		named = resolved
	}
	for i, setting := range settings {
		if path := setting.PathFrom("/"); setting.Key == "core.hookspath" {
			if named = setting.Value; strings.HasPrefix(named, "~/") {
				named = path
			}
			// The user's own config can bring in hooks from anywhere, and a repository's cannot.
			if i < own && filepath.IsAbs(named) && !g.passesThroughAgent(path) && !g.visible.shows(g.links.Real(path)) {
				named, hooks = "", path
			}
		}
	}
	if named != "" {
		carried = append(carried, hostgit.Setting{Key: "core.hookspath", Value: named})
	}
	if g.links.Real(hooks) != hooks && paths.Within(hooks, repo.common) || g.hasRule(hooks, covered) {
		hooks = ""
	}
	// Another owner or group has another number inside, so git would read every file again.
	if info, err := os.Stat(repo.top); err == nil {
		if stat, user := info.Sys().(*syscall.Stat_t), g.request.Host.User; int(stat.Uid) != user.UID || int(stat.Gid) != user.GID {
			carried = append(carried, hostgit.Setting{Key: "core.checkstat", Value: "minimal"})
		}
	}
	return carried, hooks
}

func (g *gitPlanner) passesThroughAgent(path string) bool {
	resolved, links := g.links.Trace(path)
	return slices.ContainsFunc(append(links, resolved), g.visible.writable)
}

// shared picks the settings that the agent may see, with copies of the files that they name.
func (g *gitPlanner) shared(settings []hostgit.Setting, own int, commits bool) (carried []hostgit.Setting) {
	files := map[string]string{"core.excludesfile": "ignore", "core.attributesfile": "attributes"}
	var filters []string
	for i, setting := range settings {
		section, subsection, name := setting.Parts()
		shared, is := setting.Shared()
		switch {
		case !is || files[setting.Key] != "" || section == "alias" && i < own: // the user's aliases may hold anything
		case section == "filter" && (name == "process" || name == "clean" || name == "smudge"):
			shared.Value = explainedIfMissing(shared.Value)
			carried = append(carried, shared)
			if commits && name != "smudge" && !slices.Contains(filters, section+subsection) {
				filters = append(filters, section+subsection)
			}
		default:
			carried = append(carried, shared)
		}
	}
	for _, filter := range filters { // where one fails, git would otherwise commit the file unfiltered
		if hostgit.Last(settings, filter+".smudge") == "" && hostgit.Last(settings, filter+".process") == "" {
			carried = append(carried, hostgit.Setting{Key: filter + ".smudge", Value: "cat"})
		}
		carried = append(carried, hostgit.Setting{Key: filter + ".required", Value: "true"})
	}
	for _, key := range []string{"core.attributesfile", "core.excludesfile"} {
		path := hostgit.UserFile(settings, key, g.project.workdir, files[key])
		// A project that came as an archive can have any config, so its own may not name just any file.
		isNamedByProject := hostgit.Last(settings[own:], key) != "" && !containsAny(filepath.Base(path), "ignore", "exclude", "attributes")
		if text, err := readUncovered(path, textfile.MiB, g.others, g.links); err == nil && !isNamedByProject && !g.passesThroughAgent(path) {
			name := "git/" + files[key] + "-" + paths.Digest(path)
			g.out.generate(name, text)
			carried = append(carried, hostgit.Setting{Key: key, Value: insideFiles + "/" + name})
		} else if value := hostgit.Last(settings, key); value != "" {
			carried = append(carried, hostgit.Setting{Key: key, Value: value})
		}
	}
	return carried
}

var plainProgram = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^\w[\w.+-]*$`) })

// explainedIfMissing has a filter say what to add, if the image lacks its program.
func explainedIfMissing(command string) string {
	program, _, _ := strings.Cut(command, " ")
	if !plainProgram().MatchString(program) {
		return command
	}
	return fmt.Sprintf("command -v %[1]s >/dev/null || { echo 'agent-container: git needs %[1]s for this file, and the image lacks it; add it with --package %[1]s' >&2; exit 127; }; %s", program, command)
}

//go:embed readonly-git.sh
var readOnlyGit string

// refuseGitWrites puts a git on PATH that names the flag. Git itself would change the work tree first, and then fail on a read-only ref.
func refuseGitWrites() (out additions) {
	out.generate("bin/git", readOnlyGit)
	return combine(out, ownProgramsFirst())
}

// ownProgramsFirst has the generated programs found before the image's.
func ownProgramsFirst() (out additions) {
	out.searchFirst("PATH", insideFiles+"/bin")
	return out
}

// alternatesOf lists the directories from which a repository borrows objects.
func alternatesOf(common string) (dirs []string) {
	text, _ := textfile.ReadIn(common, "objects/info/alternates", textfile.MiB)
	for line := range strings.Lines(text) {
		if line = strings.TrimSpace(line); filepath.IsAbs(line) {
			dirs = append(dirs, line)
		}
	}
	return dirs
}
