package apptainer

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"

	"github.com/agent-container/agent-container/backend"
	"github.com/agent-container/agent-container/config"
	"github.com/agent-container/agent-container/internal/cache"
	"github.com/agent-container/agent-container/internal/oci"
	"github.com/agent-container/agent-container/internal/paths"
)

const imageFile = "image.sif"

// cacheKey keeps apart the images of engines that cannot read each other's, since a site may offer both.
func (b *Backend) cacheKey(ref string, identity ...string) string {
	readable := strings.Map(func(r rune) rune {
		if config.IsName("x" + string(r)) {
			return r
		}
		return '-'
	}, filepath.Base(ref))
	return fmt.Sprintf("images/%.40s-%s-%s", readable, runtime.GOARCH, paths.Digest(append(identity, ref, strconv.FormatBool(b.knowsZstd()))...))
}

// uri gives a bare reference the scheme that the engine wants.
func uri(ref string) string {
	scheme, _, _ := strings.Cut(ref, ":")
	if strings.Contains(ref, "://") || slices.Contains([]string{"docker-archive", "docker-daemon", "oci", "oci-archive"}, scheme) {
		return ref
	}
	return "docker://" + ref
}

// expectedPath is where Prepare has put, or will put, the image.
func (b *Backend) expectedPath(image backend.Image) string {
	path := image.Ref
	cached := func(key string) string {
		if dir, ok := b.options.Cache.Lookup(key); ok {
			return filepath.Join(dir, imageFile)
		}
		return filepath.Join(b.options.Cache.Current(key), imageFile)
	}
	if path != backend.HostImage && !config.IsImageFile(path) {
		path = cached(b.cacheKey(uri(path)))
	}
	if image.Script != "" {
		path = cached(b.builtKey(path, image))
	}
	return path
}

// builtKey changes with the base image and the script.
func (b *Backend) builtKey(base string, image backend.Image) string {
	stamp := ""
	if info, err := os.Stat(base); err == nil {
		stamp = fmt.Sprint(info.Size(), info.ModTime().Unix())
	}
	return b.cacheKey(image.Ref+"-built", base, stamp, image.Script)
}

// Prepare implements backend.Backend.
func (b *Backend) Prepare(ctx context.Context, image backend.Image) (string, error) {
	if image.Ref == backend.HostImage {
		return image.Ref, nil
	}
	if config.IsDockerfile(image.Ref) {
		return "", fmt.Errorf("Apptainer cannot build %s; use --engine docker, or build it where there is Docker and give --image the result: a registry reference, or a SIF from `apptainer build FILE.sif docker-daemon:TAG`", image.Ref) //nolint:staticcheck // a name
	}
	if image.CachedOnly && !paths.Exists(b.expectedPath(image)) {
		return "", backend.ErrNotCached
	}
	path := image.Ref
	if !config.IsImageFile(path) {
		key := b.cacheKey(uri(path))
		dir, err := b.options.Cache.Ensure(ctx, key, image.Update, func(out, work string) (string, error) {
			return b.pull(ctx, image, key, filepath.Join(out, imageFile), work)
		})
		if err != nil {
			return "", err
		}
		path = filepath.Join(dir, imageFile)
	}
	if err := checkSIF(path); err != nil || image.Script == "" {
		return path, err
	}
	dir, err := b.options.Cache.Ensure(ctx, b.builtKey(path, image), image.Update, func(out, work string) (string, error) {
		return strings.ToLower(rand.Text()[:8]), b.build(ctx, image, path, filepath.Join(out, imageFile), work)
	})
	return filepath.Join(dir, imageFile), err
}

// errUnsuited means that this host or this image needs the engine's own, slower way.
var errUnsuited = errors.New("using the engine's slower way")

func (b *Backend) pull(ctx context.Context, image backend.Image, key, sif, work string) (version string, err error) {
	source := uri(image.Ref)
	scheme, _, _ := strings.Cut(source, ":")
	ref := strings.TrimPrefix(source, scheme+"://")
	registries := oci.NewClient(b.options.Host, b.options.Programs)
	args := []string{"--silent", "build", "--force", "--disable-cache"}
	switch scheme {
	case "docker":
		remote, err := registries.Find(ctx, ref)
		if err == nil {
			version, err = b.stream(ctx, image, remote, ref, key, sif, work)
		}
		if !errors.Is(err, errUnsuited) {
			return version, explainPull(source, err)
		}
		b.options.Console.Say("%v", err)
		// Not every engine reads registries.conf, so it gets the place that the file led to.
		source, args[1] = "docker://"+remote.Source, "pull"
		if remote.Insecure {
			args = append(args, "--no-https")
		}
	case "oras":
		if err := registries.CheckAllowed(ref); err != nil {
			return "", explainPull(source, err)
		}
		args[1] = "pull"
	case "library", "http", "https":
		args[1] = "pull"
	}
	b.options.Console.Say("pulling %s with %s", source, filepath.Base(b.program))
	defer b.options.Console.Activity("pulling").Close()
	_, err = b.output(ctx, b.pullEnvironment(work), append(args, sif, source)...)
	if err == nil {
		err = checkSIF(sif)
	}
	return strings.ToLower(rand.Text()[:8]), explainPull(source, err)
}

func explainPull(source string, err error) error {
	if err == nil {
		return nil
	}
	advice := "check the name and HTTPS_PROXY"
	switch {
	case errors.As(err, new(*oci.ConfigError)):
		advice = "correct that file or ask its owner, choose another --image"
	case oci.IsAboutAccess(err):
		advice = "check the name and your registry login"
	case errors.Is(err, oci.ErrStalled) || errors.Is(err, oci.ErrIncomplete) || errors.Is(err, oci.ErrBusy):
		advice = "try again, which fetches only what is missing"
	}
	return fmt.Errorf("cannot pull %s: %w\n%s, or use --image host, which needs no registry", source, err, advice)
}

// pullEnvironment passes on registry logins, proxies and certificates, and keeps all files in work.
func (b *Backend) pullEnvironment(work string) []string {
	env := []string{"TMPDIR=" + work}
	for _, prefix := range []string{"APPTAINER_", "SINGULARITY_"} {
		env = append(env, prefix+"TMPDIR="+work, prefix+"CACHEDIR="+work)
	}
	for _, variable := range b.options.Programs.Environ() {
		name, _, _ := strings.Cut(strings.ToUpper(variable), "=")
		for _, part := range []string{"DOCKER_", "_PROXY", "SSL_CERT_DIR", "AUTH_FILE", "CONFIGDIR", "NOHTTPS", "NO_HTTPS"} {
			if strings.Contains(name, part) {
				env = append(env, variable)
			}
		}
	}
	if bundle := b.options.Host.CABundle(); bundle != "" {
		env = append(env, "SSL_CERT_FILE="+bundle)
	}
	return env
}

// stream builds the SIF straight from the layers, with no root filesystem on disk.
func (b *Backend) stream(ctx context.Context, image backend.Image, remote *oci.Image, ref, key, sif, work string) (version string, err error) {
	squash := filepath.Join(work, "root.squashfs")
	compression, err := b.compression(ctx, image, work)
	if err != nil {
		return "", err
	}
	version, env := remote.Digest.Hex[:16], remote.Env
	if len(remote.Entrypoint) > 0 { // the version differs, so that an update replaces a SIF made without it
		version, env = version+"e", append(slices.Clip(env), backend.EntrypointVariable(remote.Entrypoint))
	}
	if dir, ok := b.options.Cache.Lookup(key); ok && cache.Version(dir) == version {
		return version, nil // an update that found nothing new
	}
	progress := b.options.Console.Progress("pulling " + ref)
	err = b.squashTar(ctx, squash, compression, func(out io.Writer) error {
		return remote.Flatten(ctx, out, extras(env), b.options.Cache.Downloads(key), progress)
	})
	progress.Close()
	if errors.Is(err, oci.ErrIrregular) {
		return "", fmt.Errorf("%w: %w", errUnsuited, err)
	} else if err != nil {
		return "", err
	}
	if err := writeSIF(sif, squash, ref+"@"+remote.Digest.String()); err != nil {
		return "", err
	}
	return version, b.checkRuns(ctx, image, sif)
}

// compression picks zstd if mksquashfs, the engine and whatever mounts for it all know it, which an empty image shows.
func (b *Backend) compression(ctx context.Context, image backend.Image, work string) ([]string, error) {
	squash, sif := filepath.Join(work, "empty.squashfs"), filepath.Join(work, "empty.sif")
	choice, err := b.options.Recall(b.program, "compression", func() (string, error) {
		if b.knowsZstd() && b.squashTar(ctx, squash, zstd, extras(nil).Write) == nil && writeSIF(sif, squash, "") == nil && b.checkRuns(ctx, image, sif) == nil {
			return "zstd", nil
		}
		return "gzip", b.squashTar(ctx, squash, gzip, extras(nil).Write)
	})
	if err != nil {
		return gzip, cmp.Or(context.Cause(ctx), cache.TryWriting(work), fmt.Errorf("%w: mksquashfs is missing, or older than 4.5", errUnsuited))
	}
	return map[string][]string{"zstd": zstd, "gzip": gzip}[choice], nil
}

// checkRuns starts the guest in a new image.
func (b *Backend) checkRuns(ctx context.Context, image backend.Image, sif string) error {
	err := image.Run(ctx, func(ctx context.Context, spec backend.Spec) (backend.Container, error) {
		spec.Image = sif
		return b.Start(ctx, spec)
	}, "")
	if err == nil || errors.Is(err, backend.ErrImageHangs) { // any SIF would hang, and the run says so
		return nil
	}
	if ctx.Err() != nil {
		return err
	}
	return fmt.Errorf("%w: the streamed image does not run (%w)", errUnsuited, err)
}

// build runs the image's script in an unpacked copy of base, and packs the result.
func (b *Backend) build(ctx context.Context, image backend.Image, base, sif, work string) error {
	root, squash := filepath.Join(work, "root"), filepath.Join(work, "root.squashfs")
	unpacking := b.options.Console.Activity("unpacking the image")
	_, err := b.output(ctx, b.pullEnvironment(work), "--silent", "build", "--sandbox", "--fix-perms", root, base)
	if unpacking.Close(); err != nil {
		return fmt.Errorf("cannot unpack %s: %w", base, err)
	}
	var builder *container
	err = image.Run(ctx, func(ctx context.Context, spec backend.Spec) (started backend.Container, err error) {
		spec.Image = root
		if err := makeMountPoints(root, spec.Mounts); err != nil {
			return nil, err
		}
		if builder, err = b.start(ctx, spec, true); err != nil {
			return nil, err
		}
		return builder, nil
	}, image.Script)
	if err != nil {
		return err
	}
	<-builder.ended
	defer b.options.Console.Activity("packing the image").Close()
	compression, err := b.compression(ctx, image, work)
	if err == nil || errors.Is(err, errUnsuited) { // any mksquashfs can pack a directory
		err = b.squash(ctx, nil, root, squash, compression)
	}
	if err != nil {
		return err
	}
	return writeSIF(sif, squash, image.Ref)
}
