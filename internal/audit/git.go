package audit

import (
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/agent-container/agent-container/internal/hostgit"
	"github.com/agent-container/agent-container/internal/paths"
	"github.com/agent-container/agent-container/internal/textfile"
)

const (
	setAsideMark = ".set-aside-"
	linkMark     = "\x00link to "
	fileMark     = "\x00file "
	directory    = "\x00directory"
)

// pointer says what a .git is: nothing, a directory, or a file or link that leads to one.
func pointer(root *os.Root, name string) string {
	info, err := root.Lstat(name)
	switch {
	case err != nil:
		return ""
	case info.IsDir():
		return directory
	case info.Mode()&fs.ModeSymlink != 0:
		target, _ := root.Readlink(name)
		return linkMark + target
	}
	return fileMark + content(root, name)
}

// metadata returns the content of each file in a git directory that can make git run a command,
// and the names that this audit has set aside there.
func (a *Audit) metadata(root *os.Root, gitDir string) (found map[string]string, aside []string) {
	found = map[string]string{}
	// children lists a directory. A link in its place is itself an entry.
	children := func(dir string) (names []string) {
		if kind := pointer(root, dir); kind != directory {
			if kind != "" {
				found[dir] = kind
			}
			return nil
		}
		entries, _ := fs.ReadDir(root.FS(), reopen(root, dir))
		for _, entry := range entries {
			if strings.Contains(entry.Name(), a.Suffix) {
				aside = append(aside, filepath.Join(root.Name(), dir, entry.Name()))
			} else if !strings.Contains(entry.Name(), setAsideMark) {
				names = append(names, path.Join(dir, entry.Name()))
			}
		}
		return names
	}
	var visit func(dir string)
	visit = func(dir string) {
		names := children(dir)
		isRepository := dir == gitDir || slices.Contains(names, path.Join(dir, "HEAD"))
		for _, name := range names {
			var files []string
			// In lower case, since a macOS disk ignores it.
			switch base := strings.ToLower(path.Base(name)); {
			case !isRepository: // a submodule's name may hold slashes
				visit(name)
			case base == "config" || base == "config.worktree" || base == "commondir":
				files = []string{name}
			case base == "hooks":
				files = slices.DeleteFunc(children(name), func(hook string) bool { return strings.HasSuffix(hook, ".sample") })
			case base == "rebase-merge":
				files = slices.DeleteFunc(children(name), func(file string) bool {
					base := strings.ToLower(path.Base(file))
					return base != "git-rebase-todo" && base != "strategy"
				})
			case base == "modules" || base == "worktrees":
				for _, nested := range children(name) {
					visit(nested)
				}
			}
			for _, file := range files {
				found[file] = pointer(root, file)
			}
		}
	}
	if pointer(root, gitDir) == directory {
		visit(gitDir)
	}
	return found, aside
}

// reopen gives the owner back a directory that was made unreadable to hide a hook, or unwritable to keep one.
func reopen(root *os.Root, dir string) string {
	if info, err := root.Stat(dir); err == nil && info.Mode().Perm()&0o700 != 0o700 {
		_ = root.Chmod(dir, info.Mode()|0o700)
	}
	return dir
}

// metadataFile is one result of metadata, as it was before the run.
type metadataFile struct {
	Digest string
	// Config is set for the files that a repository needs, which are put back.
	Config *configFile
}

func (a *Audit) recordMetadata(root *os.Root, gitDir string) map[string]metadataFile {
	found, _ := a.metadata(root, gitDir)
	files := make(map[string]metadataFile, len(found))
	for name, value := range found {
		file := metadataFile{Digest: paths.Digest(value)}
		if text, isFile := strings.CutPrefix(value, fileMark); isFile && slices.Contains([]string{"config", "config.worktree", "commondir"}, path.Base(name)) {
			file.Config = recordConfig(root, name, text)
		}
		files[name] = file
	}
	return files
}

func (a *Audit) checkDotGit(report *Report, root *os.Root, name string, before state) {
	a.reportEarlier(report, root, name)
	if now := pointer(root, name); now == directory {
		a.checkGitDir(report, root, name, before.Metadata)
	} else if now != "" && paths.Digest(now) != before.Fingerprint {
		a.setAside(report, root, name)
	}
}

func (a *Audit) checkGitDir(report *Report, root *os.Root, gitDir string, before map[string]metadataFile) {
	after, aside := a.metadata(root, gitDir)
	report.SetAside = append(report.SetAside, aside...)
	for _, name := range slices.Sorted(maps.Keys(after)) {
		if paths.Digest(after[name]) == before[name].Digest {
			continue
		}
		now, isFile := strings.CutPrefix(after[name], fileMark)
		old, _ := before[name].Config.oldText(now)
		if !isFile || len(now) >= textfile.MiB || !a.harmless(name, old, now) {
			a.setAside(report, root, name)
		}
	}
	// In a pass of its own, since an earlier End may have been killed at this point.
	for _, name := range slices.Sorted(maps.Keys(before)) {
		if config := before[name].Config; config != nil && pointer(root, name) == "" && pointer(root, name+a.Suffix) != "" {
			if err := config.restore(root, name, content(root, name+a.Suffix)); err != nil {
				report.Failed = append(report.Failed, fmt.Errorf("%q: %w", filepath.Join(root.Name(), name), err))
			}
		}
	}
}

// harmless reports whether a change is one that everyday git commands make.
func (a *Audit) harmless(name, old, now string) bool {
	if path.Base(path.Dir(name)) == "hooks" {
		return false
	}
	switch path.Base(name) {
	case "commondir":
		return now == "../..\n" && path.Base(path.Dir(path.Dir(name))) == "worktrees"
	case "git-rebase-todo":
		return !regexp.MustCompile(`(?m)^\s*(x|exec)\s`).MatchString(now)
	case "config", "config.worktree":
		kept, _ := a.git.Parse(old)
		settings, err := a.git.Parse(now)
		plain := regexp.MustCompile(`^(core\.(repositoryformatversion|filemode|bare|logallrefupdates|ignorecase|precomposeunicode|symlinks)=\w*` +
			`|user\.(name|email)=.*|extensions\.(objectformat|refstorage)=\w+|branch\.[^=]*\.(merge|rebase|vscode-merge-base)=.*|branch\.[^=]*\.remote=[\w-]+` +
			`|remote\.[^=]*\.fetch=.*|remote\.[^=]*\.url=(https://|git@)\w[\w.:/@~+-]*)$`)
		return err == nil && a.git.Installed() && !slices.ContainsFunc(settings, func(s hostgit.Setting) bool {
			return !slices.Contains(kept, s) && (strings.Contains(s.Key, "=") || !plain.MatchString(s.Key+"="+s.Value))
		})
	}
	return false
}

func (a *Audit) setAside(report *Report, root *os.Root, name string) {
	reopen(root, path.Dir(name))
	aside := name + a.Suffix
	for pointer(root, aside) != "" { // from an earlier End
		aside += "+"
	}
	if err := root.Rename(name, aside); err != nil {
		report.Failed = append(report.Failed, fmt.Errorf("%q: %w", filepath.Join(root.Name(), name), err))
		return
	}
	report.SetAside = append(report.SetAside, filepath.Join(root.Name(), aside))
}

// reportEarlier names a path that an earlier End set aside, since its report may have been lost.
func (a *Audit) reportEarlier(report *Report, root *os.Root, name string) {
	if pointer(root, name+a.Suffix) != "" {
		report.SetAside = append(report.SetAside, filepath.Join(root.Name(), name+a.Suffix))
	}
}
