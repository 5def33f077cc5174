package apptainer

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"runtime"
	"slices"
	"strconv"
	"strings"

	"github.com/sylabs/sif/v2/pkg/sif"

	"github.com/agent-container/agent-container/config"
	"github.com/agent-container/agent-container/internal/console"
	"github.com/agent-container/agent-container/internal/oci"
	"github.com/agent-container/agent-container/internal/paths"
)

// zstd packs and reads several times faster than the engine's gzip, at nearly the same size.
// Small blocks waste less on scattered reads, and the search for duplicates is quadratic in files of one size.
var zstd = []string{"-comp", "zstd", "-Xcompression-level", "2", "-b", "64K", "-no-duplicates", "-noI"}

// gzip is for the engines and kernels that know nothing else.
var gzip = []string{"-comp", "gzip", "-Xcompression-level", "4", "-no-duplicates"}

// checkSIF refuses an image that the engine would fail on with a less helpful message.
func checkSIF(path string) error {
	if paths.IsDir(path) {
		return nil // an unpacked image
	}
	image, err := sif.LoadContainerFromPath(path, sif.OptLoadWithFlag(os.O_RDONLY))
	if errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("the image %s does not exist; correct --image", path)
	} else if err != nil {
		return fmt.Errorf("%s is not a SIF image (%w); pull or build it again", path, err)
	}
	defer func() { _ = image.UnloadContainer() }()
	root, err := image.GetDescriptor(sif.WithPartitionType(sif.PartPrimSys))
	if err != nil {
		return fmt.Errorf("%s holds no root filesystem; pull or build it again, without --oci", path)
	}
	if info, err := os.Stat(path); err != nil || info.Size() < root.Offset()+root.Size() {
		return fmt.Errorf("%s is cut short; copy or pull it again", path)
	}
	if arch := image.PrimaryArch(); arch != runtime.GOARCH && arch != "unknown" {
		return fmt.Errorf("%s is built for %s and this host is %s; choose another --image", path, arch, runtime.GOARCH)
	}
	return nil
}

func writeSIF(path, squash, source string) error {
	filesystem, err := os.Open(squash)
	if err != nil {
		return err
	}
	defer filesystem.Close()
	origin, originErr := sif.NewDescriptorInput(sif.DataGeneric, strings.NewReader(source), sif.OptObjectName("source"))
	root, rootErr := sif.NewDescriptorInput(sif.DataPartition, filesystem, sif.OptPartitionMetadata(sif.FsSquash, sif.PartPrimSys, runtime.GOARCH))
	if err := errors.Join(originErr, rootErr); err != nil {
		return err
	}
	image, err := sif.CreateContainerAtPath(path, sif.OptCreateWithDescriptors(origin, root), sif.OptCreateWithLaunchScript("#!/usr/bin/env run-singularity\n"))
	if err != nil {
		return err
	}
	return image.UnloadContainer()
}

// extras are added to an image: the engine's mount points, and the image's
// variables where the engine reads them.
func extras(env []string) oci.Extras {
	var script strings.Builder
	for _, variable := range env {
		if name, value, _ := strings.Cut(variable, "="); config.IsVariableName(name) {
			fmt.Fprintf(&script, "export %s=%s\n", name, console.QuoteSh(value))
		}
	}
	files := map[string]string{".singularity.d/env/10-docker2singularity.sh": script.String()}
	for _, name := range standardFiles {
		files[name] = ""
	}
	// The engine's own images add this, and --nv puts the driver's libraries there.
	files[".singularity.d/env/99-base.sh"] = `export LD_LIBRARY_PATH="${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}/.singularity.d/libs"` + "\n"
	return oci.Extras{Dirs: append([]string{".singularity.d/libs"}, standardDirs...), Files: files}
}

// squashTar packs the tar stream that write produces.
func (b *Backend) squashTar(ctx context.Context, out string, compression []string, write func(io.Writer) error) error {
	reader, writer, err := os.Pipe()
	if err != nil {
		return err
	}
	widenPipe(writer)
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	written := make(chan struct{})
	go func() {
		defer close(written)
		if err := write(writer); err != nil {
			cancel(err)
		}
		_ = writer.Close()
	}()
	err = b.squash(ctx, reader, "-", out, slices.Concat([]string{"-tar", "-root-mode", "755"}, compression))
	if cause := context.Cause(ctx); cause != nil {
		err = cause
	}
	_ = reader.Close()
	<-written
	if err != nil {
		return err
	}
	return context.Cause(ctx)
}

func (b *Backend) squash(ctx context.Context, input io.Reader, source, out string, options []string) error {
	const maxProcessors = 8 // login nodes are shared
	program, err := b.helper("mksquashfs")
	if err != nil {
		return err
	}
	cmd := b.options.Programs.Command(ctx, program, append([]string{
		source, out, "-noappend", "-all-root", "-no-xattrs", "-no-progress", "-mem", "128M",
		"-processors", strconv.Itoa(min(runtime.GOMAXPROCS(0), maxProcessors)),
	}, options...)...)
	cmd.Stdin = input
	_, err = combinedOutput(cmd)
	return err
}
