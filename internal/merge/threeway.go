package merge

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"

	"github.com/agent-container/agent-container/internal/changes"
	"github.com/agent-container/agent-container/internal/console"
	"github.com/agent-container/agent-container/internal/hostgit"
)

// maxText bounds the files that are merged by line, since git holds all three in memory.
const maxText = 16 << 20

func isLink(v *changes.Version) bool { return v.Mode&fs.ModeSymlink != 0 }

func isExecutable(v *changes.Version) bool { return v.Mode&0o100 != 0 }

func sameContent(a, b *changes.Version) bool {
	return a == b || a != nil && b != nil && a.Hash == b.Hash && isLink(a) == isLink(b)
}

// sameForGit ignores the permission bits that git does not record.
func sameForGit(a, b *changes.Version) bool {
	return sameContent(a, b) && (a == nil || isExecutable(a) == isExecutable(b))
}

// mergeVersions adds an edit to what the step has so far. It returns the result, or the reason for a conflict.
func (b *planner) mergeVersions(ctx context.Context, s *step, e edit) (result *changes.Version, reason string, err error) {
	base, ours, theirs := e.Before, s.New, e.After
	if base != nil && ours != nil && theirs != nil && !isLink(base) && !isLink(ours) && !isLink(theirs) {
		return b.mergeFiles(ctx, s, e)
	}
	switch {
	case sameForGit(ours, theirs), sameForGit(base, theirs):
		return ours, "", nil
	case sameForGit(ours, base):
		if theirs != nil && !isLink(theirs) && theirs.Mode != theirs.Mode.Perm() {
			return &changes.Version{Mode: theirs.Mode.Perm(), Size: theirs.Size, Hash: theirs.Hash}, "", nil
		}
		return theirs, "", nil
	case base == nil:
		return nil, "both add it, differently", nil
	case ours == nil, theirs == nil:
		return nil, "one deletes it and the other changes it", nil
	}
	return nil, "both change it, and it is a link on one side", nil
}

// mergeFiles merges the content and the mode of a regular file separately.
func (b *planner) mergeFiles(ctx context.Context, s *step, e edit) (result *changes.Version, reason string, err error) {
	base, ours, theirs := e.Before, s.New, e.After
	content := ours
	switch {
	case sameContent(ours, theirs), sameContent(base, theirs):
	case sameContent(ours, base):
		content = theirs
	default:
		if content, reason, err = b.mergeText(ctx, s, ours, base, theirs); content == nil {
			return nil, reason, err
		}
	}
	changed := (base.Mode ^ theirs.Mode).Perm()
	mode := ours.Mode&^changed | theirs.Mode&changed
	if content.Hash != ours.Hash {
		mode = mode.Perm() // as the kernel does on a write, so that the agent's content is never setuid
	}
	if mode == content.Mode {
		return content, "", nil
	}
	return &changes.Version{Mode: mode, Size: content.Size, Hash: content.Hash}, "", nil
}

func (b *planner) mergeText(ctx context.Context, s *step, ours, base, theirs *changes.Version) (result *changes.Version, reason string, err error) {
	if max(ours.Size, base.Size, theirs.Size) > maxText {
		return nil, "both change it, and it is too large to merge by line", nil
	}
	cmd := hostgit.Git{Programs: b.options.Programs}.Unconfigured(ctx, os.DevNull, "merge-file", "--stdout", "/dev/fd/3", "/dev/fd/4", "/dev/fd/5")
	for _, v := range []*changes.Version{ours, base, theirs} {
		content, err := b.open(s, v)
		if errors.Is(err, changes.ErrUnavailable) {
			return nil, "both change it, and its earlier content was not kept", nil
		}
		if err != nil {
			return nil, "", err
		}
		defer content.Close()
		file, err := spool(content)
		if err != nil {
			return nil, "", err
		}
		defer file.Close()
		if isBinary(file) {
			return nil, "both change it, and it is binary", nil
		}
		cmd.ExtraFiles = append(cmd.ExtraFiles, file)
	}
	var merged bytes.Buffer
	var stderr console.Tail
	cmd.Stdout, cmd.Stderr = &merged, &stderr
	err = cmd.Run()
	switch code := cmd.ProcessState.ExitCode(); {
	case errors.Is(err, exec.ErrNotFound):
		return nil, "", errors.New("both sides changed it, and merging them needs git, which is not on PATH; install or load git, then apply again")
	case code > 0 && code < 128 && merged.Len() > 0: // the number of conflicts
		return nil, "both change the same lines", nil
	case err != nil:
		return nil, "", fmt.Errorf("git merge-file: %w: %s", err, stderr.String())
	}
	result, err = b.texts.add(merged.Bytes())
	return result, "", err
}

// isBinary is git's own test.
func isBinary(file *os.File) bool {
	var start [8000]byte
	n, _ := file.ReadAt(start[:], 0) // a shorter file ends early
	return bytes.IndexByte(start[:n], 0) >= 0
}

// open returns a content from wherever the plan has it.
func (p *Plan) open(s *step, v *changes.Version) (io.ReadCloser, error) {
	if offset, held := p.texts.offsets[v.Hash]; held {
		return io.NopCloser(io.NewSectionReader(p.texts.file, offset, v.Size)), nil
	}
	for _, source := range p.sources {
		if content, err := source.Set.Open(v); !errors.Is(err, changes.ErrUnavailable) {
			return content, err
		}
	}
	if sameContent(v, s.Old) {
		return p.tree.content(s.Path, v.Mode)
	}
	return nil, changes.ErrUnavailable
}

// texts holds the results of merges, one after another.
type texts struct {
	file    *os.File
	offsets map[changes.Hash]int64
}

func (t *texts) add(text []byte) (*changes.Version, error) {
	if t.file == nil {
		file, err := spool(bytes.NewReader(nil))
		if err != nil {
			return nil, err
		}
		t.file, t.offsets = file, map[changes.Hash]int64{}
	}
	offset, err := t.file.Seek(0, io.SeekEnd)
	if err != nil {
		return nil, err
	}
	v, err := changes.VersionOf(0, io.TeeReader(bytes.NewReader(text), t.file))
	if err != nil {
		return nil, err
	}
	t.offsets[v.Hash] = offset
	return v, nil
}

func (t *texts) close() {
	if t.file != nil {
		_ = t.file.Close()
	}
}

// spool copies content to a file without a name, which a kill cannot leave behind.
func spool(content io.Reader) (*os.File, error) {
	file, err := os.CreateTemp("", "agent-container-merge-")
	if err != nil {
		return nil, err
	}
	if err = os.Remove(file.Name()); err == nil {
		_, err = changes.CopySparse(file, content)
	}
	if err == nil {
		_, err = file.Seek(0, io.SeekStart)
	}
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}
