package undo

import (
	"bytes"
	"cmp"
	"context"
	"strings"

	"github.com/agent-container/agent-container/config"
	"github.com/agent-container/agent-container/internal/changes"
	"github.com/agent-container/agent-container/internal/gitignore"
	"github.com/agent-container/agent-container/internal/hostgit"
	"github.com/agent-container/agent-container/internal/textfile"
)

// repository is one whose objects can stand for its clean files.
type repository struct {
	// key is its work tree, in the terms of root.key.
	key, gitDir string
	objects     hostgit.Objects
	writable    bool
}

// addRepository takes in the rules of the repository at top, if there is one.
func (s *survey) addRepository(key, top string) {
	gitDir := config.GitDirOf(top)
	if gitDir == "" {
		return
	}
	common := cmp.Or(config.PathInFile(gitDir, "commondir", ""), gitDir)
	relied, writable := s.project.reliesOn(common)
	// Git is not started in a repository that the agent may have written.
	var settings []hostgit.Setting
	var err error
	if relied {
		settings, err = s.project.Git.Settings(gitDir, common)
	}
	read := func(file string) string {
		text, _ := textfile.Read(file, rulesLimit) // git, too, goes on without it
		return text
	}
	rules := gitignore.Repository{
		Excludes: []string{read(hostgit.UserFile(settings, "core.excludesfile", top, "ignore")), read(common + "/info/exclude")},
		FoldCase: hostgit.IsOn(settings, "core.ignorecase"),
	}
	attributes := []string{read("/etc/gitattributes"), read(hostgit.UserFile(settings, "core.attributesfile", top, "attributes")), read(common + "/info/attributes")}

	s.mu.Lock()
	defer s.mu.Unlock()
	s.Rules.Repositories[key] = rules
	if !relied || err != nil || !s.project.Git.Installed() {
		return
	}
	s.conversions.add(key, strings.Join(attributes, "\n"))
	s.conversions.lineEndings = s.conversions.lineEndings || hostgit.IsOn(settings, "core.autocrlf")
	repo := &repository{key: key, gitDir: gitDir, objects: hostgit.ObjectsOf(common, settings), writable: writable}
	if s.Root.Objects == nil {
		s.Root.Objects = map[string]hostgit.Objects{}
	}
	s.repositories, s.Root.Objects[key] = append(s.repositories, repo), repo.objects
}

// markTracked fills in the slots of a repository's files. Those that it does not reach are kept like untracked ones.
func (s *survey) markTracked(ctx context.Context, repo *repository) {
	staged := changes.PathSet{}
	if repo.writable { // one `git reset` takes what is only staged out of git's hands
		names, err := s.project.gitIn().Staged(ctx, repo.gitDir, repo.objects)
		if err != nil {
			return
		}
		for _, name := range names {
			staged[name] = true
		}
	}
	find, count, last := finder{survey: s}, 0, ""
	var level *finderLevel
	prefix := strings.TrimPrefix(s.Root.Prefix+"/", "./")
	_ = hostgit.ReadIndex(repo.gitDir, repo.objects, func(tracked *hostgit.IndexEntry) bool {
		if count++; count%4096 == 0 && ctx.Err() != nil {
			return false
		}
		cut := bytes.LastIndexByte(tracked.Path, '/') + 1
		if level == nil || string(tracked.Path[:cut]) != last {
			last, level = string(tracked.Path[:cut]), &finderLevel{}
			if dir, inRoot := strings.CutPrefix(changes.Join(repo.key, last), prefix); inRoot {
				level = find.enter(cmp.Or(strings.TrimSuffix(dir, "/"), "."))
			}
		}
		if level.slots == nil {
			return true
		}
		f, found := level.find(string(tracked.Path[cut:]))
		if !found || f.slot.isClean() {
			return true
		}
		f.slot[0] |= trackedFlag
		if !staged[string(tracked.Path)] && tracked.HasSize(f.Stamp) {
			copy(f.slot[1:], tracked.ID)
			if tracked.Unchanged(f.Stamp) {
				f.slot[0] |= cleanFlag
				f.slot.set(indexed)
			}
		}
		return true
	})
}

// markFiltered finds the clean files that their blobs may not give back.
func (s *survey) markFiltered() {
	rules := s.conversions.filtered()
	if len(rules.Files) == 0 {
		return
	}
	matcher := gitignore.NewMatcher(rules)
	for f := range s.files(func(s slot) bool { return s.source() == indexed }) {
		if matcher.Excluded(s.Root.key(f.path()), false) {
			f.slot.set(filtered)
		}
	}
}

// objectsOf lists the repositories around a path, the nearest first.
func (r root) objectsOf(path string) (around []hostgit.Objects) {
	for dir := r.key(path); dir != "."; {
		dir, _ = changes.Split(dir)
		if objects, found := r.Objects[dir]; found {
			around = append(around, objects)
		}
	}
	return around
}
