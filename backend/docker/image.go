package docker

import (
	"archive/tar"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/containerd/errdefs"
	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/image"
	"github.com/docker/docker/api/types/registry"
	"github.com/google/go-containerregistry/pkg/name"

	"github.com/agent-container/agent-container/backend"
	"github.com/agent-container/agent-container/config"
	"github.com/agent-container/agent-container/internal/cache"
	"github.com/agent-container/agent-container/internal/console"
	"github.com/agent-container/agent-container/internal/oci"
	"github.com/agent-container/agent-container/internal/paths"
)

const builtRepository = "agent-container/built"

func reference(ref string) string {
	if ref == backend.HostImage {
		return "agent-container/host:" + paths.Digest(fmt.Sprint(backend.HostRootLinks()))
	}
	if config.IsDockerfile(ref) {
		return dockerfileRepository + ":DIGEST"
	}
	return strings.TrimPrefix(ref, "docker://")
}

// Prepare implements backend.Backend. It returns the image's ID, which outlasts a change of its tag.
func (b *Backend) Prepare(ctx context.Context, wanted backend.Image) (string, error) {
	ref := reference(wanted.Ref)
	if config.IsImageFile(ref) || strings.Contains(ref, "://") {
		return "", fmt.Errorf("%s is an image for Apptainer; use --engine apptainer, or a registry reference", ref)
	}
	fetch := func() error { return b.fetch(ctx, ref) }
	if config.IsDockerfile(wanted.Ref) {
		if wanted.Dockerfile == nil {
			return "", fmt.Errorf("the build of %s was not approved; run `agent-container prepare`", wanted.Ref)
		}
		ref = dockerfileRepository + ":" + wanted.Dockerfile.Digest
		fetch = func() error { return b.buildDockerfile(ctx, ref, wanted) }
	}
	if wanted.CachedOnly {
		fetch = func() error { return backend.ErrNotCached }
	}
	if wanted.Ref == backend.HostImage {
		fetch, wanted.Update = func() error { return b.importHostRoot(ctx, ref) }, false
	}
	base, err := b.ensure(ctx, ref, wanted.Update, fetch)
	if err != nil || wanted.Script == "" {
		return base, err
	}
	tag := builtRepository + ":" + paths.Digest(append([]string{base, wanted.Script}, b.entrypoint(ctx, base)...)...)
	return b.ensure(ctx, tag, wanted.Update, func() error { return b.build(ctx, base, tag, wanted) })
}

// ensure returns the ID of ref. If it is missing or to be refreshed, one launcher calls obtain while the others wait.
func (b *Backend) ensure(ctx context.Context, ref string, refresh bool, obtain func() error) (string, error) {
	found, err := b.api.ImageInspect(ctx, ref)
	if err != nil || refresh {
		unlock, lockErr := b.lock(ctx, ref)
		if lockErr != nil {
			return "", lockErr
		}
		defer unlock()
		if found, err = b.api.ImageInspect(ctx, ref); err != nil || refresh {
			if err := obtain(); err != nil {
				return "", err
			}
			found, err = b.api.ImageInspect(ctx, ref)
		}
	}
	if err == nil && found.Architecture != "" && found.Architecture != runtime.GOARCH {
		return "", fmt.Errorf("%s is built for %s and this host is %s; choose another --image", ref, found.Architecture, runtime.GOARCH)
	}
	if err == nil {
		b.entrypoints.Store(found.ID, entrypointOf(found))
	}
	return found.ID, err
}

// entrypoint returns the variable that tells the guest of an image's ENTRYPOINT, if it needs one.
func (b *Backend) entrypoint(ctx context.Context, id string) []string {
	if known, isKnown := b.entrypoints.Load(id); isKnown {
		return known.([]string)
	}
	found, _ := b.api.ImageInspect(ctx, id) // if this fails, so does the start
	return entrypointOf(found)
}

func entrypointOf(found image.InspectResponse) []string {
	// An image with added packages has the guest as its ENTRYPOINT, and has kept the variable of its base.
	if found.Config == nil || len(found.Config.Entrypoint) == 0 || found.Config.Entrypoint[0] == backend.GuestPath {
		return nil
	}
	return []string{backend.EntrypointVariable(found.Config.Entrypoint)}
}

func (b *Backend) lock(ctx context.Context, ref string) (unlock func(), err error) {
	dir := filepath.Join(b.options.Host.Local, "image-"+paths.Digest(ref))
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	return cache.Lock(ctx, dir, func(owner string) { b.options.Console.Say("waiting for %s, which is preparing %s", owner, ref) })
}

// fetch pulls ref, unless it is an image that the user built and no registry has.
func (b *Backend) fetch(ctx context.Context, ref string) error {
	local, absent := b.api.ImageInspect(ctx, ref)
	if absent == nil && len(local.RepoDigests) == 0 {
		return nil
	}
	err := b.pull(ctx, ref)
	// With containerd's image store every image has a digest, so only the registry can tell.
	if absent == nil && isNotOffered(err) {
		b.options.Console.Say("no registry offers %s, so the image that is here stays", ref)
		return nil
	}
	return err
}

// isNotOffered reads the registry's own words too, since Podman passes on nothing else.
func isNotOffered(err error) bool {
	return err != nil && (errdefs.IsNotFound(err) || regexp.MustCompile(`(name|manifest) unknown|access to the resource is denied`).MatchString(err.Error()))
}

// The daemon waits for a stalled registry without end, so the client has limits on a pull without progress.
const (
	downloadStall = 75 * time.Second
	unpackStall   = 15 * time.Minute // it says nothing while it registers a large layer
)

func (b *Backend) pull(ctx context.Context, ref string) error {
	progress := b.options.Console.Progress("pulling " + ref)
	defer progress.Close()
	login, loginErr := b.registryLogin(ctx, ref)
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	watchdog := time.AfterFunc(downloadStall, func() { cancel(oci.ErrStalled) })
	defer watchdog.Stop()
	messages, err := b.api.ImagePull(ctx, ref, image.PullOptions{RegistryAuth: login})
	if err == nil {
		layers := pullState{}
		err = follow(messages, func(m message) {
			if layers.update(m, progress) {
				watchdog.Reset(layers.stallLimit())
			}
		})
	}
	advice := "check the name, and the daemon's disk and proxy"
	switch {
	case err == nil:
		return nil
	case errors.Is(context.Cause(ctx), oci.ErrStalled):
		err, advice = fmt.Errorf("%w: the daemon reported no more progress", oci.ErrStalled), "try again, or check the daemon's proxy"
	case oci.IsAboutAccess(err):
		err, advice = errors.Join(err, loginErr), "check the name and `docker login`"
	}
	return fmt.Errorf("cannot pull %s: %w\n%s; --image host needs no registry", ref, err, advice)
}

func (b *Backend) registryLogin(ctx context.Context, ref string) (string, error) {
	parsed, err := name.ParseReference(ref)
	if err != nil {
		return "", err
	}
	login, err := oci.Keychain{Programs: b.options.Programs}.Login(ctx, parsed.Context())
	encoded, _ := registry.EncodeAuthConfig(registry.AuthConfig{
		Username: login.Username, Password: login.Password, IdentityToken: login.IdentityToken, RegistryToken: login.RegistryToken,
	})
	return encoded, err
}

// message is one line of the daemon's account of a pull or an import.
type message struct {
	ID, Status     string
	ErrorDetail    *struct{ Message string }
	ProgressDetail struct{ Current, Total int64 }
}

// pullState is the latest message about each layer.
type pullState map[string]message

// update reports whether a message is news. Some daemons repeat the last one while they wait.
func (s pullState) update(now message, progress *console.Progress) bool {
	before := s[now.ID]
	if now == before || strings.HasPrefix(now.Status, "Pulling from") { // its ID is the tag
		return false
	}
	if now.Status == "Downloading" {
		progress.Add(now.ProgressDetail.Current-before.ProgressDetail.Current, now.ProgressDetail.Total-before.ProgressDetail.Total)
	} else if strings.HasPrefix(now.Status, "Retrying") { // it will be counted anew
		progress.Add(-before.ProgressDetail.Current, -before.ProgressDetail.Total)
	}
	s[now.ID] = now
	return true
}

func (s pullState) stallLimit() time.Duration {
	for _, m := range s {
		if slices.Contains([]string{"Pulling fs layer", "Waiting", "Downloading"}, m.Status) || strings.HasPrefix(m.Status, "Retrying") {
			return downloadStall
		}
	}
	return unpackStall
}

// follow reads the daemon's messages to their end, where it reports failure.
func follow(messages io.ReadCloser, each func(message)) error {
	defer messages.Close()
	for decoder := json.NewDecoder(messages); ; {
		var m message
		if err := decoder.Decode(&m); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if m.ErrorDetail != nil {
			return errors.New(m.ErrorDetail.Message)
		}
		each(m)
	}
}

func (b *Backend) importHostRoot(ctx context.Context, ref string) error {
	var root bytes.Buffer
	archive := tar.NewWriter(&root)
	problems := []error{archive.WriteHeader(&tar.Header{Typeflag: tar.TypeDir, Name: "etc/", Mode: 0o755})}
	for link, target := range backend.HostRootLinks() {
		problems = append(problems, archive.WriteHeader(&tar.Header{Typeflag: tar.TypeSymlink, Name: link, Linkname: target, Mode: 0o777}))
	}
	if err := errors.Join(append(problems, archive.Close())...); err != nil {
		return err
	}
	messages, err := b.api.ImageImport(ctx, image.ImportSource{Source: &root, SourceName: "-"}, ref, image.ImportOptions{})
	if err != nil {
		return err
	}
	return follow(messages, func(message) {})
}

func (b *Backend) build(ctx context.Context, base, tag string, wanted backend.Image) error {
	if wanted.CachedOnly {
		return backend.ErrNotCached
	}
	var builder string
	err := wanted.Run(ctx, func(ctx context.Context, spec backend.Spec) (backend.Container, error) {
		spec.Image, builder = base, containerName(spec.Scratch)
		return b.start(ctx, spec, true)
	}, wanted.Script)
	if builder != "" {
		defer b.remove(builder)
	}
	if err != nil {
		return err
	}
	defer b.options.Console.Activity("saving the image").Close()
	stopped, failed := b.api.ContainerWait(ctx, builder, container.WaitConditionNotRunning)
	select {
	case <-stopped:
		_, err = b.api.ContainerCommit(ctx, builder, container.CommitOptions{Reference: tag, Config: &container.Config{}}) // Podman needs a body
	case err = <-failed:
	}
	return err
}
