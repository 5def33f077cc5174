package oci

import (
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"io"
	"io/fs"
	"net/http"
	"net/url"
	"os"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"

	"github.com/agent-container/agent-container/internal/console"
)

var errCorrupt = errors.New("its content does not match its digest")

// blob is a layer, and the file that holds all of it or its start.
type blob struct {
	v1.Descriptor
	from     repository
	path     string
	ready    chan struct{}
	progress *console.Progress
}

// download completes the file and verifies all of it, whatever an earlier pull left there.
func (b *blob) download(ctx context.Context) error {
	err := b.complete(ctx)
	if errors.Is(err, errCorrupt) { // the fault may have been in the part that was kept
		err = b.complete(ctx)
	}
	if err != nil {
		return fmt.Errorf("layer %.19s %w: %w", b.Digest, ErrIncomplete, err)
	}
	close(b.ready)
	return nil
}

func (b *blob) complete(ctx context.Context) error {
	digest, err := v1.Hasher(b.Digest.Algorithm)
	if err != nil {
		return err
	}
	file, err := os.OpenFile(b.path, os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	t := &transfer{blob: b, file: file, digest: digest, retries: b.from.limits.newBackoff(), buffer: make([]byte, 256<<10)}
	if err := errors.Join(t.run(ctx), file.Close()); err != nil {
		return err
	}
	if t.have != b.Size || hex.EncodeToString(digest.Sum(nil)) != b.Digest.Hex {
		b.progress.Add(-t.have, 0)
		return errors.Join(errCorrupt, os.Remove(b.path))
	}
	return nil
}

// transfer fills a blob's file through as many requests as that takes.
type transfer struct {
	*blob
	file   *os.File
	digest hash.Hash
	have   int64
	// noRanges means that the registry gave a useless answer to a request for a range.
	noRanges bool
	retries  *backoff
	buffer   []byte
}

func (t *transfer) run(ctx context.Context) (err error) {
	if t.have, err = io.Copy(io.MultiWriter(t.digest, t.progress), t.file); err != nil {
		return err
	}
	t.retries.progressed()
	for t.have < t.Size {
		before := t.have
		err := t.request(ctx)
		switch {
		case t.have == t.Size:
		case errors.As(err, new(*fs.PathError)) || errors.As(err, new(*transport.Error)): // our disk, or a refusal
			return err
		case t.have > before && ctx.Err() == nil: // no reason to wait
		case !t.retries.wait(ctx, err):
			return err
		}
	}
	return nil
}

// request asks for what is missing. It goes to the registry each time, since a blob store's addresses expire.
func (t *transfer) request(ctx context.Context) error {
	repo := t.from.name
	address := url.URL{Scheme: repo.Scheme(), Host: repo.RegistryStr(), Path: "/v2/" + repo.RepositoryStr() + "/blobs/" + t.Digest.String()}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address.String(), nil)
	if err != nil {
		return err
	}
	ranged := t.have > 0 && !t.noRanges
	if ranged {
		request.Header.Set("Range", fmt.Sprintf("bytes=%d-%d", t.have, t.Size-1)) // some registries need both ends
	}
	response, err := t.from.client.Do(request)
	if failure := (*url.Error)(nil); errors.As(err, &failure) {
		return failure.Err // the address may be signed
	} else if err != nil {
		return err
	}
	defer response.Body.Close()
	start, usable := t.startOf(response)
	if ranged && !usable {
		t.noRanges = true
		return fmt.Errorf("the registry answered %s to a request for the rest", response.Status)
	}
	if err := transport.CheckError(response, http.StatusOK, http.StatusPartialContent); err != nil {
		return err
	}
	if _, err := io.CopyN(io.Discard, response.Body, t.have-start); err != nil {
		return err
	}
	if _, err := io.CopyBuffer(t, io.LimitReader(response.Body, t.Size-t.have), t.buffer); err != nil || t.have == t.Size {
		return err
	}
	return io.ErrUnexpectedEOF
}

// startOf says where in the layer a response starts. It is not usable if the registry mistook a range.
func (t *transfer) startOf(response *http.Response) (start int64, usable bool) {
	switch response.StatusCode {
	case http.StatusOK:
		return 0, response.ContentLength < 0 || response.ContentLength == t.Size
	case http.StatusPartialContent:
		_, err := fmt.Sscanf(response.Header.Get("Content-Range"), "bytes %d-", &start)
		return start, err == nil && start <= t.have
	case http.StatusBadRequest, http.StatusRequestedRangeNotSatisfiable, http.StatusNotImplemented:
		return 0, false
	}
	return 0, true
}

// Write adds to the file.
func (t *transfer) Write(data []byte) (int, error) {
	n, err := t.file.Write(data)
	t.digest.Write(data[:n])
	t.have += int64(n)
	t.progress.Add(int64(n), 0)
	t.retries.progressed()
	return n, err
}
