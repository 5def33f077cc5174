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

// isProgramDir reports whether an entry may be the directory that an environment puts on PATH, or a link to an environment.
func isProgramDir(entry changes.Entry) bool {
	return !entry.Mode.IsRegular() && (entry.Name == "bin" || entry.Name == ".bin") ||
		entry.Mode == changes.LinkMode && (isEnvironmentName(entry.Name) || entry.Name == "node_modules")
}

func isEnvironmentName(name string) bool { return name == ".venv" || name == "venv" }

// programDir returns the directory of programs that path is or leads to, or "".
func programDir(path, root string) string {
	switch name := filepath.Base(path); {
	case name == "node_modules":
		path += "/.bin"
	case isEnvironmentName(name):
		path += "/bin"
	}
	env := filepath.Dir(path)
	if slices.ContainsFunc(strings.Split(filepath.Dir(paths.Rel(env, root)), "/"), autorun.IsDependencies) {
		return "" // a dependency's own is on nobody's PATH
	}
	if name := filepath.Base(env); name == "node_modules" || isEnvironmentName(name) ||
		slices.ContainsFunc([]string{"pyvenv.cfg", "conda-meta", "bin/activate"}, func(marker string) bool { return paths.Exists(filepath.Join(env, marker)) }) {
		return path
	}
	return ""
}

// checkPrograms sums up the new programs of an environment, and sets aside those that hide a host command.
func (c *check) checkPrograms(candidate string, scanned *scan.Dir) {
	dir := programDir(candidate, scanned.Path)
	if dir == "" {
		return
	}
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		name, path := entry.Name(), filepath.Join(dir, entry.Name())
		if strings.Contains(name, c.Suffix) {
			c.Shadows = append(c.Shadows, path)
		}
		if entry.IsDir() || strings.Contains(name, setAsideMark) {
			continue
		}
		to := c.follow(dir, name)
		// An interpreter that was installed inside lies in the agent's home, and is not new on each run.
		if len(to.newLinks) == 0 && (paths.WithinAny(to.path, c.Unchecked) || !c.isNew(to.path)) {
			continue
		}
		if c.shadows(dir, name, to.path) {
			// In a directory that a link leads to, only the link may be ours to rename.
			if via := c.follow("/", dir); len(via.newLinks) > 0 && !c.isNew(filepath.Join(via.path, name)) || !c.isWritable(via.path) {
				c.setAsideProgram(via.newLinks)
				return
			} else if c.setAsideProgram([]string{filepath.Join(via.path, name)}) {
				continue
			}
		}
		if c.Programs == nil {
			c.Programs = map[string][]string{}
		}
		c.Programs[dir] = append(c.Programs[dir], name)
	}
}

// setAsideProgram sets aside the first of candidates that the agent could write.
func (c *check) setAsideProgram(candidates []string) bool {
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
