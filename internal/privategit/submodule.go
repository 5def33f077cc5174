package privategit

import (
	"cmp"
	"errors"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"

	"github.com/agent-container/agent-container/config"
	"github.com/agent-container/agent-container/internal/hostgit"
	"github.com/agent-container/agent-container/internal/paths"
	"github.com/agent-container/agent-container/internal/textfile"
)

// adoptSubmodules gives the user a repository for each submodule that the agent has cloned, and keeps it up to date.
// Those that were there before are mount points, and so look empty from here.
func (s *Sync) adoptSubmodules() error {
	var problems []error
	for name := range s.Worktrees {
		modules := filepath.Join(name, "modules")
		s.agent.seen.note(s.agent.dir, modules)
		problems = append(problems, s.agent.walk(modules, func(name string, entry fs.DirEntry) error {
			if !entry.IsDir() {
				return nil
			}
			if s.agent.seen.note(s.agent.dir, name); !s.agent.has(name + "/" + head) {
				return nil
			}
			if !slices.ContainsFunc(s.Submodules, func(known *Sync) bool { return known.Common == filepath.Join(s.Common, name) }) {
				s.agent.seen[name] = stamp{Size: -1} // it may have no work tree yet
				problems = append(problems, s.adopt(name, strings.TrimPrefix(name, modules+"/")))
			}
			return fs.SkipDir
		}))
	}
	return errors.Join(problems...)
}

func (s *Sync) adopt(dir, name string) error {
	common := filepath.Join(s.Common, dir)
	text, _ := s.agent.read(dir+"/config", textfile.MiB)
	settings, err := s.host.Parse(text)
	top := config.RealFrom(common, hostgit.Last(settings, "core.worktree"))
	if err != nil || s.Paths.At(top) != Writable || paths.Real(common) != common || config.GitDirOf(top) != common {
		return nil //nolint:nilerr // git is still at work on it
	}
	format := cmp.Or(hostgit.Last(settings, "extensions.objectformat"), "sha1")
	child := &Sync{
		Repository: Repository{Name: paths.Digest(common), Common: common, Top: top, Mode: Write, Paths: s.Paths, Home: s.Home,
			Settings: []hostgit.Setting{{Key: "extensions.objectformat", Value: format}}},
		Run: s.Run, Adopted: true, Lenders: s.Lenders, Own: filepath.Join(s.Own, paths.Digest(common)), Agent: dir,
	}
	git := hostgit.Repository{Programs: s.host.Programs, GitDir: common}.With("GIT_DEFAULT_HASH="+format, "GIT_DEFAULT_REF_FORMAT=files")
	if !paths.Exists(filepath.Join(common, head)) {
		if _, err := ask(git, "", "init", "--quiet", "--bare", "--template=", common); err != nil {
			return err
		}
	}
	relative, _ := filepath.Rel(common, top)
	own := values{"core.bare": "false", "core.worktree": relative}
	if address := hostgit.Last(settings, "remote.origin.url"); isPlainAddress(address) {
		own["remote.origin.url"], own["remote.origin.fetch"] = address, "+refs/heads/*:refs/remotes/origin/*"
		err = setConfig(s.git(mainWorktree), s.Common+"/config", "submodule."+name+".url", address)
	}
	for key, value := range own {
		err = cmp.Or(err, setConfig(git, common+"/config", key, value))
	}
	if err = cmp.Or(err, child.open(s.host, s.agent.dir)); err != nil {
		return err
	}
	if err := s.Lenders.complete(child.agent.dir); err != nil {
		return err
	}
	// Whatever the user's repository has from an earlier clone is the base, so that the agent's checkout replaces it.
	theirs, err := child.readUser()
	mine, unread := child.readAgent()
	if err = cmp.Or(err, unread); err != nil {
		return err
	}
	child.noteUserTips(theirs, state{})
	child.Base = state{Refs: values{}, Upstreams: values{}, Worktrees: map[string]worktreeState{mainWorktree: theirs.Worktrees[mainWorktree]}}
	for ref := range mine.Refs {
		child.Base.Refs.set(ref, theirs.Refs[ref])
	}
	w := child.findWorktree(mainWorktree, "", false)
	child.Worktrees[mainWorktree] = w
	index, err := child.userIndex(child.user.dir, "index", mainWorktree)
	s.Submodules, s.dirty = append(s.Submodules, child), true
	return cmp.Or(err, child.storeIndex(child.own, w.baseIndex(), index))
}

// isPlainAddress refuses an address that git would hand to a helper, or take for an option.
func isPlainAddress(address string) bool {
	scheme, _, hasScheme := strings.Cut(address, "://")
	return address != "" && address[0] != '-' && !strings.Contains(address, "::") && !strings.ContainsAny(address, "\n\x00") &&
		(!hasScheme || slices.Contains([]string{"https", "http", "ssh", "git", "file"}, scheme))
}
