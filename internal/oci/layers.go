package oci

import (
	"archive/tar"
	"bufio"
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	"golang.org/x/sync/errgroup"

	"github.com/agent-container/agent-container/internal/console"
)

const parallelDownloads = 4

// Flatten writes the image's filesystem to out as a tar stream. Layers are fetched in parallel
// into dir, where a later call finds them, and each is used only once its digest is verified.
func (i *Image) Flatten(ctx context.Context, out io.Writer, extras Extras, dir string, progress *console.Progress) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallelDownloads + 1)
	var blobs []*blob
	byName := map[string]*blob{} // an image may have one layer twice
	layers := make([]Layer, len(i.layers))
	for n, layer := range i.layers {
		name := layer.Digest.Hex
		if byName[name] == nil {
			byName[name] = &blob{Descriptor: layer, from: i.from, path: filepath.Join(dir, name), ready: make(chan struct{}), progress: progress}
			blobs = append(blobs, byName[name])
			progress.Add(0, layer.Size) // to fetch
		}
		progress.Add(0, layer.Size) // to unpack
		layers[n] = func(visit Visitor) error { return byName[name].read(ctx, visit) }
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	kept, _ := os.ReadDir(dir)
	for _, file := range kept {
		if byName[file.Name()] == nil { // the tag has moved since
			_ = os.Remove(filepath.Join(dir, file.Name()))
		}
	}
	group.Go(func() error { return flatten(out, layers, extras) })
	for _, b := range slices.Backward(blobs) {
		group.Go(func() error { return b.download(ctx) })
	}
	return group.Wait()
}

func (b *blob) read(ctx context.Context, visit Visitor) error {
	select {
	case <-b.ready:
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	file, err := os.Open(b.path)
	if err != nil {
		return err
	}
	defer file.Close()
	content, err := decompress(bufio.NewReaderSize(io.TeeReader(file, b.progress), 256<<10))
	if err != nil {
		return err
	}
	defer content.Close()
	return readTar(content, visit)
}

// decompress goes by content, since registries often mislabel a layer.
func decompress(in *bufio.Reader) (io.ReadCloser, error) {
	switch magic, _ := in.Peek(4); {
	case strings.HasPrefix(string(magic), "\x1f\x8b"):
		return gzip.NewReader(in)
	case string(magic) == "\x28\xb5\x2f\xfd":
		decoder, err := zstd.NewReader(in)
		if err != nil {
			return nil, err
		}
		return decoder.IOReadCloser(), nil
	}
	return io.NopCloser(in), nil
}

func readTar(in io.Reader, visit Visitor) error {
	for archive := tar.NewReader(in); ; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err == nil {
			err = visit(header, archive)
		}
		if err != nil {
			return err
		}
	}
}
