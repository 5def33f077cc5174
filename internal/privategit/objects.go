package privategit

import (
	"bytes"
	"cmp"
	"context"
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/agent-container/agent-container/internal/hostgit"
	"github.com/agent-container/agent-container/internal/textfile"
)

// incoming holds copies of the agent's objects, which the host's git may read since the agent cannot change them.
const incoming = "incoming"

// withObjectsIn has git keep new objects in dir, and still find the user's.
func (s *Sync) withObjectsIn(git hostgit.Repository, dir string) hostgit.Repository {
	quoted := `"` + strings.NewReplacer(`\`, `\\`, `"`, `\"`).Replace(s.objects().Dir) + `"`
	return git.With("GIT_OBJECT_DIRECTORY="+dir, "GIT_ALTERNATE_OBJECT_DIRECTORIES="+quoted, "GIT_NO_REPLACE_OBJECTS=1")
}

// objectFiles calls visit for each loose object and each finished pack. Loose ones come first, since git packs one before it removes it.
func objectFiles(d dir, visit func(name string) error) error {
	var packs []string
	err := d.walk(objectsDir, func(name string, entry fs.DirEntry) error {
		parent, file := path.Split(strings.TrimPrefix(name, objectsDir+"/"))
		if entry.Type().IsRegular() && len(parent) == len("ab/") && isHex(parent[:2]+file) {
			if err := visit(name); !isAbsent(err) {
				return err
			}
		}
		return nil
	})
	entries, unlisted := d.list("objects/pack")
	for _, entry := range entries {
		if name, isPack := strings.CutSuffix("objects/pack/"+entry.Name(), ".pack"); isPack && d.has(name+".idx") {
			packs = append(packs, name+".pack")
		}
	}
	for _, name := range packs {
		if err == nil {
			err = visit(name)
		}
	}
	return cmp.Or(err, unlisted)
}

// stageObjects copies the agent's new objects. Git makes the index of each pack afresh, so that none can lie.
func (s *Sync) stageObjects() error {
	git := s.withObjectsIn(s.git(mainWorktree), filepath.Join(s.own.Name(), incoming))
	if err := s.own.MkdirAll(incoming, 0o700); err != nil {
		return err
	}
	return objectFiles(s.agent.dir, func(name string) error {
		pack, isPack := strings.CutSuffix(name, ".pack")
		if s.staged[name] {
			return nil
		} else if !isPack {
			err := s.own.copyFrom(s.agent.dir, name, incoming+strings.TrimPrefix(name, objectsDir))
			s.staged[name] = err == nil
			return err
		}
		file, err := s.agent.open(name)
		if err != nil {
			return errBusy // git has repacked it
		}
		defer file.Close()
		cmd := git.Command(context.Background(), "index-pack", "--stdin")
		if s.isPartial() && s.agent.has(pack+".promisor") { // what it lacks can be fetched only if the user's git knows that
			cmd = s.git(mainWorktree).Command(context.Background(), "index-pack", "--stdin", "--fsck-objects", "--promisor")
		}
		cmd.Stdin = file
		s.staged[name] = hostgit.Run(cmd) == nil // if not, whatever needs it is refused
		return nil
	})
}

// deliverObjects stores in the user's repository all that each group of ids needs, and says why for the groups where it cannot.
func (s *Sync) deliverObjects(groups map[string][]string) (refused map[string]error, err error) {
	if len(groups) == 0 {
		return nil, nil
	}
	if err := cmp.Or(s.stageObjects(), s.deliverLargeFiles()); err != nil {
		return nil, err
	}
	refused = map[string]error{}
	if err := s.extendShallow(); err != nil {
		return nil, err
	}
	var try func(names []string)
	try = func(names []string) {
		var ids []string
		for _, name := range names {
			ids = append(ids, groups[name]...)
		}
		if err := s.transfer(ids); err != nil && len(names) == 1 {
			refused[names[0]] = err
		} else if err != nil {
			try(names[:len(names)/2])
			try(names[len(names)/2:])
		}
	}
	try(slices.Sorted(maps.Keys(groups)))
	return refused, nil
}

// transfer packs what the user's repository lacks, and has git check it as it checks a push.
func (s *Sync) transfer(ids []string) error {
	ctx, user := context.Background(), s.git(mainWorktree).With("GIT_NO_REPLACE_OBJECTS=1")
	staged := s.withObjectsIn(user, filepath.Join(s.own.Name(), incoming))
	input, missing, check := strings.Join(ids, "\n")+"\n", "--missing=error", "--strict"
	if s.isPartial() {
		missing, check = "--missing=allow-promisor", "--fsck-objects"
	}
	list := []string{"rev-list", "--objects", missing, "--stdin", "--not", "--all"}
	needed, err := ask(staged, input, list...)
	if err != nil || needed == "" {
		return err
	}
	pack, err := os.CreateTemp(s.own.Name(), "pack")
	if err != nil {
		return err
	}
	defer pack.Close()
	defer os.Remove(pack.Name())
	cmd := staged.Command(ctx, "pack-objects", "--quiet", "--local", "--non-empty", "--delta-base-offset", "--stdout")
	cmd.Stdin, cmd.Stdout = strings.NewReader(needed+"\n"), pack
	if err := hostgit.Run(cmd); err != nil {
		return err
	}
	if size, _ := pack.Seek(0, io.SeekEnd); size > 0 {
		cmd = user.Command(ctx, "index-pack", "--stdin", check)
		cmd.Stdin = io.NewSectionReader(pack, 0, size)
		if err := hostgit.Run(cmd); err != nil {
			return err
		}
	}
	// An object under a false name has arrived under its true one, and so is missing now.
	_, err = ask(user, input, append(list, "--quiet")...)
	return err
}

// extendShallow adds the ends of the history that the agent has fetched. The user's own history stays as deep as it is.
func (s *Sync) extendShallow() error {
	theirs, _ := s.agent.read("shallow", 16*textfile.MiB)
	ours, err := s.user.read("shallow", 16*textfile.MiB)
	added := slices.DeleteFunc(strings.Fields(theirs), func(id string) bool { return !s.isID(id) || strings.Contains(ours, id) })
	if err != nil || len(added) == 0 {
		return err
	}
	answers, err := ask(s.git(mainWorktree), strings.Join(added, "\n"), "cat-file", "--batch-check")
	var lines bytes.Buffer
	for answer := range strings.Lines(answers) {
		if id, isNew := strings.CutSuffix(strings.TrimSpace(answer), " missing"); isNew {
			lines.WriteString(id + "\n")
		}
	}
	if err != nil || lines.Len() == 0 {
		return err
	}
	return s.user.write("shallow", ours+lines.String())
}

// needsObject is false for an entry whose id is not of an object in this repository.
func needsObject(entry hostgit.Entry) bool {
	return entry.Mode() != hostgit.ModeSubmodule && entry.Flags&hostgit.IntentToAdd == 0
}
