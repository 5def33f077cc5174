package audit

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/agent-container/agent-container/internal/autorun"
	"github.com/agent-container/agent-container/internal/changes"
	"github.com/agent-container/agent-container/internal/paths"
	"github.com/agent-container/agent-container/internal/scan"
	"github.com/agent-container/agent-container/internal/textfile"
)

// everydayCommands are what people, prompts and git itself run without a thought of the environment.
// The agent can forge a package manager's record, so none excuses these.
const everydayCommands = `agent-container apptainer singularity docker podman sbatch srun salloc squeue scancel sacct sinfo
	git gh tig ssh scp sftp ssh-add ssh-agent rsync curl wget gpg sudo su passwd kinit
	sh bash zsh fish dash csh tcsh env tmux screen direnv mise less more man pager vi vim nvim nano emacs code
	ls cat cp mv rm mkdir rmdir ln chmod touch head tail wc sort uniq cut tr tee grep egrep sed awk find xargs diff cmp tar
	basename dirname readlink realpath uname hostname id whoami date ps top du df`

var (
	everyday = pattern(`^(git-.*|` + strings.Join(strings.Fields(everydayCommands), "|") + `)$`)
	// interpreter matches what an environment consists of.
	interpreter = pattern(`^((python|pypy|pip|pydoc)[\d.]*t?|activate.*|deactivate.*)$`)
)

func (c *check) checkEnvironments(dir *scan.Dir) {
	for parent, listing := range dir.After.Dirs {
		for entry := range listing.All() {
			if name := programDir(parent, entry); name != "" && isEnvironment(dir.Path, filepath.Dir(name)) {
				c.checkPrograms(filepath.Join(dir.Path, name))
			}
		}
	}
}

func isEnvironmentName(name string) bool { return name == ".venv" || name == "venv" }

// programDir returns the directory that an environment would put on PATH, if the entry is that or a link on the way there.
func programDir(parent string, entry changes.Entry) string {
	isLink := entry.Mode == changes.LinkMode
	switch {
	case !isLink && !entry.Mode.IsDir():
	case entry.Name == "bin" && filepath.Base(parent) != "node_modules", entry.Name == ".bin" && filepath.Base(parent) == "node_modules":
		return changes.Join(parent, entry.Name)
	case isLink && entry.Name == "node_modules":
		return changes.Join(parent, "node_modules/.bin")
	case isLink && isEnvironmentName(entry.Name):
		return changes.Join(parent, entry.Name+"/bin")
	}
	return ""
}

// isEnvironment is false of a dependency's own, which is on nobody's PATH.
func isEnvironment(root, name string) bool {
	if slices.ContainsFunc(strings.Split(filepath.Dir(name), "/"), autorun.IsDependencies) {
		return false
	}
	base := filepath.Base(name)
	return base == "node_modules" || isEnvironmentName(base) ||
		slices.ContainsFunc([]string{"pyvenv.cfg", "conda-meta", "bin/activate"}, func(marker string) bool { return paths.Exists(filepath.Join(root, name, marker)) })
}

// checkPrograms sums up the new programs of an environment, and sets aside those that hide a host command.
func (c *check) checkPrograms(dir string) {
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		name := entry.Name()
		if strings.Contains(name, c.Suffix) {
			c.Shadows = append(c.Shadows, filepath.Join(dir, name))
		}
		if entry.IsDir() || strings.Contains(name, setAsideMark) {
			continue
		}
		to := c.follow(dir, name)
		// An interpreter that was installed inside lies in the agent's home, and is not new on each run.
		if len(to.newLinks) == 0 && (c.isUnchecked(to.path) || !c.isNew(to.path)) {
			continue
		}
		if c.shadows(dir, name, to.path) && c.setAsideProgram(dir, name) {
			continue
		}
		if c.Programs == nil {
			c.Programs = map[string][]string{}
		}
		c.Programs[dir] = append(c.Programs[dir], name)
	}
}

// setAsideProgram sets aside a program or, if that is not the agent's, the new link that leads to its directory.
func (c *check) setAsideProgram(dir, name string) bool {
	via := c.follow("/", dir)
	candidates := via.newLinks
	if program := filepath.Join(via.path, name); len(candidates) == 0 || c.isNew(program) {
		candidates = slices.Insert(candidates, 0, program)
	}
	i := slices.IndexFunc(candidates, c.isWritable)
	if i < 0 {
		return false
	}
	aside := c.setAside(candidates[i])
	if aside != "" {
		c.Shadows = append(c.Shadows, aside)
	}
	return aside != ""
}

// shadows reports whether a program hides a host command, other than as a newer pytest or tsc is meant to.
func (c *check) shadows(dir, name, resolved string) bool {
	lower := strings.ToLower(name)
	if interpreter().MatchString(lower) {
		return false
	}
	hosts, err := c.programs.Find(name)
	return err == nil && c.links.Real(hosts) != resolved && (everyday().MatchString(lower) || !c.wasInstalled(dir, name, resolved))
}

// wasInstalled reports whether a package manager has a program on record.
func (c *check) wasInstalled(dir, name, resolved string) bool {
	env := filepath.Dir(dir)
	// npm and yarn link to the package, and pnpm writes a script that names its own directory.
	if filepath.Base(env) == "node_modules" {
		return filepath.Dir(resolved) != c.links.Real(dir) || strings.Contains(c.read(resolved).text, "$basedir/")
	}
	if c.installed[env] == nil {
		c.installed[env] = recordedPrograms(env)
	}
	return c.installed[env][name] || strings.Contains(resolved, "/node_modules/")
}

// recordedPrograms lists what pip, uv and conda have put in an environment's bin.
func recordedPrograms(env string) map[string]bool {
	names := map[string]bool{}
	for _, glob := range []string{"lib*/*/site-packages/*.dist-info/RECORD", "conda-meta/*.json"} {
		records, _ := fs.Glob(os.DirFS(env), glob)
		for _, record := range records {
			text, _ := textfile.ReadIn(env, record, 16*textfile.MiB)
			for _, start := range []string{"../bin/", `"bin/`} {
				for _, rest := range strings.Split(text, start)[1:] {
					names[strings.Clone(rest[:max(0, strings.IndexAny(rest, `,"`))])] = true
				}
			}
		}
	}
	return names
}
