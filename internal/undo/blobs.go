package undo

import (
	"bytes"
	"context"
	"encoding/hex"
	"errors"
	"io"
	"io/fs"
	"path/filepath"
	"regexp"

	"github.com/agent-container/agent-container/internal/changes"
	"github.com/agent-container/agent-container/internal/hostgit"
	"github.com/agent-container/agent-container/internal/textfile"
)

// isBlob reports whether content has an id in one of the repositories around path.
func (r root) isBlob(path string, id changes.Hash, content *io.SectionReader) bool {
	if id == (changes.Hash{}) {
		return false
	}
	for _, objects := range r.objectsOf(path) {
		sum := objects.NewBlobHash(content.Size())
		// The limit lets Copy take a small buffer.
		_, err := io.Copy(sum, io.LimitReader(io.NewSectionReader(content, 0, content.Size()), content.Size()+1))
		if err == nil && bytes.Equal(sum.Sum(nil), id[:objects.IDLength()]) {
			return true
		}
	}
	return false
}

// comesFromBlob reports whether blobReader would give back exactly content.
func (r root) comesFromBlob(path string, id changes.Hash, content []byte) bool {
	is := func(data []byte) bool {
		return r.isBlob(path, id, io.NewSectionReader(bytes.NewReader(data), 0, int64(len(data))))
	}
	if id == (changes.Hash{}) {
		return false
	}
	if is(content) {
		return true
	}
	lines := bytes.Count(content, []byte("\r\n"))
	return lines > 0 && lines == bytes.Count(content, []byte("\n")) && is(bytes.ReplaceAll(content, []byte("\r\n"), []byte("\n")))
}

// storer is a set that takes contents.
type storer interface {
	Store(fs.FileMode, io.Reader) (*changes.Version, error)
}

// blobReader gets files back from git, as they were on disk. It runs no filter.
type blobReader struct {
	git  hostgit.Git
	open map[hostgit.Objects]*hostgit.Blobs
}

func (b *blobReader) close() {
	for _, blobs := range b.open {
		blobs.Close()
	}
}

// copyTo stores a file's content. The error is hostgit.ErrNoBlob if git cannot give it.
func (b *blobReader) copyTo(ctx context.Context, to storer, r root, path string, file *state) (*changes.Version, error) {
	for _, objects := range r.objectsOf(path) {
		if version, err := b.copyFrom(ctx, to, objects, file); !errors.Is(err, hostgit.ErrNoBlob) {
			return version, err
		}
	}
	return nil, hostgit.ErrNoBlob
}

func (b *blobReader) copyFrom(ctx context.Context, to storer, objects hostgit.Objects, file *state) (version *changes.Version, err error) {
	const largestConverted = 32 << 20
	if b.open[objects] == nil {
		blobs, err := b.git.OpenBlobs(ctx, objects)
		if err != nil {
			return nil, err
		}
		if b.open == nil {
			b.open = map[hostgit.Objects]*hostgit.Blobs{}
		}
		b.open[objects] = blobs
	}
	var blob []byte
	readErr := b.open[objects].Read(file.Blob[:objects.IDLength()], func(size int64, content io.Reader) {
		if size == file.Size && file.Source != filtered {
			version, err = to.Store(file.Mode, content)
		} else if size <= largestConverted {
			blob, _ = io.ReadAll(content) // Read checks it
		}
	})
	if readErr != nil && !errors.Is(readErr, hostgit.ErrNoBlob) { // git dies of a damaged object, and is started again for the next
		b.open[objects].Close()
		delete(b.open, objects)
		if errors.Is(readErr, io.EOF) && ctx.Err() == nil {
			readErr = hostgit.ErrNoBlob
		}
	}
	switch {
	case err != nil, readErr != nil, version != nil:
		return version, errors.Join(err, readErr)
	case lfsPointer.Match(blob):
		return copyFromLFS(to, objects, string(lfsPointer.FindSubmatch(blob)[1]), file)
	case file.Source != filtered && int64(len(blob)+bytes.Count(blob, []byte("\n"))) == file.Size:
		return to.Store(file.Mode, bytes.NewReader(bytes.ReplaceAll(blob, []byte("\n"), []byte("\r\n"))))
	}
	return nil, hostgit.ErrNoBlob
}

var lfsPointer = regexp.MustCompile(`^version \S+\noid sha256:([0-9a-f]{64})\n`)

func copyFromLFS(to storer, objects hostgit.Objects, oid string, file *state) (*changes.Version, error) {
	content, err := textfile.OpenIn(filepath.Dir(objects.Dir), filepath.Join("lfs/objects", oid[:2], oid[2:4], oid))
	if err != nil {
		return nil, hostgit.ErrNoBlob
	}
	defer content.Close()
	version, err := to.Store(file.Mode, io.LimitReader(content, file.Size))
	if err == nil && (hex.EncodeToString(version.Hash[:]) != oid || version.Size != file.Size) {
		return nil, hostgit.ErrNoBlob
	}
	return version, err
}
