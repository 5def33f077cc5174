package merge

import (
	"bufio"
	"crypto/rand"
	"encoding/gob"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/agent-container/agent-container/internal/host"
	"github.com/agent-container/agent-container/internal/paths"
)

// phase is the name of the journal's file. Changing it by rename needs no free space.
type phase string

const (
	// drafting: the journal is not whole, and the workspace is untouched.
	drafting phase = "drafting"
	// staging: the workspace is as it was, but for the staging directories.
	staging phase = "staging"
	// replacing: any of the steps may have been taken.
	replacing phase = "replacing"
	// committed: every step has been taken.
	committed phase = "committed"
)

const journalFormat = 1

type journalHeader struct {
	Format    int
	Owner     host.Process
	Workspace string
	Sources   []string
	// ID makes the names of this apply's own files unique.
	ID    string
	Steps int
	// KeepDirs spares the directories that the apply empties.
	KeepDirs bool
}

// journal is an apply under way. Its file holds the header and the steps, as gob values.
type journal struct {
	journalHeader
	dir   string
	phase phase
	steps []*step
	tree  *tree
	// dirMode is Options.DirMode.
	dirMode func(string) fs.FileMode
	// left and saved become those of Recovered.
	left, saved []string
}

// journalDir holds the journal and the lock of one workspace.
func journalDir(options Options) string {
	return filepath.Join(options.JournalDir, paths.Digest(options.Workspace))
}

func (j *journal) file() string { return filepath.Join(j.dir, string(j.phase)) }

func phaseIn(dir string) phase {
	entries, _ := os.ReadDir(dir) // one listing, which a rename cannot slip between
	for _, entry := range entries {
		if p := phase(entry.Name()); slices.Contains([]phase{drafting, staging, replacing, committed}, p) {
			return p
		}
	}
	return ""
}

func hasJournal(dir string) bool { return phaseIn(dir) != "" }

func newJournal(p *Plan) *journal {
	steps := p.steps
	for len(steps) > 0 && steps[0].Action == keep {
		steps = steps[1:]
	}
	header := journalHeader{Format: journalFormat, Owner: host.Self(), Workspace: p.options.Workspace, ID: strings.ToLower(rand.Text()[:10]), Steps: len(steps)}
	header.KeepDirs = p.options.DirMode != nil
	for _, source := range p.sources {
		header.Sources = append(header.Sources, source.Name)
	}
	return &journal{journalHeader: header, dir: journalDir(p.options), phase: drafting, steps: steps, tree: p.tree, dirMode: p.options.DirMode}
}

func (j *journal) write() error {
	if err := beforeWrite(); err != nil {
		return err
	}
	file, err := os.OpenFile(j.file(), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	out := bufio.NewWriter(file)
	encoder := gob.NewEncoder(out)
	err = encoder.Encode(j.journalHeader)
	for i := 0; i < len(j.steps) && err == nil; i++ {
		err = encoder.Encode(j.steps[i])
	}
	if err := errors.Join(err, out.Flush(), file.Sync(), file.Close()); err != nil {
		return err
	}
	return j.enter(staging)
}

// readJournal returns nil if dir has none. Without steps, it reads only the header.
func readJournal(dir string, withSteps bool) (*journal, error) {
	j := &journal{dir: dir, phase: phaseIn(dir)}
	switch j.phase {
	case "":
		return nil, nil
	case drafting:
		return j, nil
	default:
	}
	file, err := os.Open(j.file())
	if err != nil {
		return nil, err
	}
	defer file.Close()
	decoder := gob.NewDecoder(file)
	if err = decoder.Decode(&j.journalHeader); err == nil && j.Format != journalFormat {
		return nil, fmt.Errorf("%s is from an interrupted apply of another version of agent-container; run any command of that version", j.file())
	}
	for withSteps && err == nil && len(j.steps) < j.Steps {
		s := new(step)
		err = decoder.Decode(s)
		j.steps = append(j.steps, s)
	}
	if err != nil {
		return nil, fmt.Errorf("the journal of an interrupted apply cannot be read: %w; check the workspace for %s* directories, then remove %s", err, stagingPrefix, dir)
	}
	return j, nil
}

// enter makes the next phase the one that a recovery would find, also after a power failure.
func (j *journal) enter(next phase) error {
	if err := beforeWrite(); err != nil {
		return err
	}
	if err := os.Rename(j.file(), filepath.Join(j.dir, string(next))); err != nil {
		return err
	}
	j.phase = next
	dir, err := openTree(j.dir)
	if err != nil {
		return err
	}
	defer dir.close()
	return dir.syncDir(".")
}

const stagingPrefix = ".agent-container-apply-"

// stagingDir lies in a step's anchor. So it is on the right filesystem, and its files inherit the right group and ACL.
func (j *journal) stagingDir(s *step) string { return path.Join(s.anchor(), stagingPrefix+j.ID) }

// staged names the files that hold a step's Old and New.
func (j *journal) staged(i int) (oldFile, newFile string) {
	name := path.Join(j.stagingDir(j.steps[i]), strconv.Itoa(i))
	return name + ".old", name + ".new"
}

// eachDir calls do once for each directory that name gives. A mode changes without any directory.
func (j *journal) eachDir(name func(*step) string, do func(string) error) error {
	done := map[string]bool{}
	for _, s := range j.steps {
		if dir := name(s); s.Action != changeMode && !done[dir] {
			done[dir] = true
			if err := do(dir); err != nil {
				return err
			}
		}
	}
	return nil
}

// syncDirs writes the renames to disk.
func (j *journal) syncDirs() error {
	return errors.Join(j.eachDir(j.stagingDir, j.tree.syncDir), j.eachDir(func(s *step) string { return path.Dir(s.Path) }, j.tree.syncDir))
}
