package oci

import (
	"archive/tar"
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	"golang.org/x/sync/errgroup"

	"github.com/agent-container/agent-container/internal/console"
)

const parallelDownloads = 4

// Flatten writes the image's filesystem to out as a tar stream. Layers are
// fetched in parallel into work, and each is used only once its digest is verified.
func (i *Image) Flatten(ctx context.Context, out io.Writer, extras Extras, work string, progress *console.Progress) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallelDownloads + 1)
	blobs := make([]*blob, len(i.layers))
	layers := make([]Layer, len(i.layers))
	for n, layer := range i.layers {
		size, _ := layer.Size()
		progress.Add(0, 2*size) // once to fetch, once to unpack
		blobs[n] = &blob{layer: layer, path: filepath.Join(work, "layer-"+strconv.Itoa(n)), ready: make(chan struct{}), progress: progress}
		layers[n] = func(visit Visitor) error { return blobs[n].read(ctx, visit) }
	}
	group.Go(func() error { return flatten(out, layers, extras) })
	for _, b := range slices.Backward(blobs) {
		group.Go(func() error { return b.download(ctx) })
	}
	return group.Wait()
}

type blob struct {
	layer    v1.Layer
	path     string
	ready    chan struct{}
	progress *console.Progress
}

func (b *blob) download(ctx context.Context) error {
	body, err := b.layer.Compressed() // its last read fails if the digest is wrong
	if err != nil {
		return err
	}
	defer body.Close()
	defer context.AfterFunc(ctx, func() { _ = body.Close() })()
	file, err := os.Create(b.path)
	if err != nil {
		return err
	}
	_, err = io.CopyBuffer(io.MultiWriter(file, b.progress), body, make([]byte, 256<<10))
	if err = errors.Join(err, file.Close()); err != nil {
		digest, _ := b.layer.Digest()
		return fmt.Errorf("layer %.19s did not arrive intact: %w", digest, err)
	}
	close(b.ready)
	return nil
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
