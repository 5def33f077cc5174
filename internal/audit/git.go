package audit

import (
	"crypto/rand"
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
	"github.com/agent-container/agent-container/internal/textfile"
)

const (
	setAsideMark = ".set-aside-"
	linkMark     = "\x00link to "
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
	return "\x00file " + content(root, name)
}

// metadata returns the content of each file in a git directory that can make git run a command.
func metadata(root *os.Root, gitDir string) map[string]string {
	found := map[string]string{}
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
			if !strings.Contains(entry.Name(), setAsideMark) {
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
	return found
}

// reopen gives the owner back a directory that was made unreadable to hide a hook, or unwritable to keep one.
func reopen(root *os.Root, dir string) string {
	if info, err := root.Stat(dir); err == nil && info.Mode().Perm()&0o700 != 0o700 {
		_ = root.Chmod(dir, info.Mode()|0o700)
	}
	return dir
}

func (a *Audit) checkDotGit(report *Report, root *os.Root, name string, before state) {
	if now := pointer(root, name); now == directory {
		a.checkGitDir(report, root, name, before.metadata)
	} else if now != "" && now != before.fingerprint {
		setAside(report, root, name)
	}
}

func (a *Audit) checkGitDir(report *Report, root *os.Root, gitDir string, before map[string]string) {
	after := metadata(root, gitDir)
	for _, name := range slices.Sorted(maps.Keys(after)) {
		now, isFile := strings.CutPrefix(after[name], "\x00file ")
		old, wasFile := strings.CutPrefix(before[name], "\x00file ")
		if after[name] == before[name] || isFile && len(now) < textfile.MiB && a.harmless(name, old, now) {
			continue
		}
		setAside(report, root, name)
		if base := path.Base(name); wasFile && (strings.HasPrefix(base, "config") || base == "commondir") {
			if err := root.WriteFile(name, []byte(old), 0o666); err != nil { // the repository needs them
				report.Failed = append(report.Failed, err)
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
		return err == nil && !slices.ContainsFunc(settings, func(s hostgit.Setting) bool {
			return !slices.Contains(kept, s) && (strings.Contains(s.Key, "=") || !plain.MatchString(s.Key+"="+s.Value))
		})
	}
	return false
}

func setAside(report *Report, root *os.Root, name string) {
	reopen(root, path.Dir(name))
	aside := name + setAsideMark + strings.ToLower(rand.Text()[:6])
	if err := root.Rename(name, aside); err != nil {
		report.Failed = append(report.Failed, fmt.Errorf("%q: %w", filepath.Join(root.Name(), name), err))
		return
	}
	report.SetAside = append(report.SetAside, filepath.Join(root.Name(), aside))
}
