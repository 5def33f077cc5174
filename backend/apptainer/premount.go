package apptainer

import (
	"context"
	"debug/elf"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/sylabs/sif/v2/pkg/sif"

	"github.com/agent-container/agent-container/backend"
	"github.com/agent-container/agent-container/internal/cache"
	"github.com/agent-container/agent-container/internal/paths"
)

// imageMount is a SIF that we mount for the engine. Without setuid, it would start squashfuse and then sleep for 25 ms.
type imageMount struct {
	squashfuse, sif string
	offset          int64
}

// premountQuestion is answered by the engine's directories, or by nothing if it must mount its own images.
const premountQuestion = "premount"

// premount returns nil unless the sandbox would be the same, and the site would allow the same, as when the engine mounts the image.
func (b *Backend) premount(ctx context.Context, spec backend.Spec) *imageMount {
	// Root's squashfuse would be outside any user namespace, and a raw option may need the SIF itself, or name another config.
	if !b.version.isApptainer || spec.User.UID == 0 || len(spec.RawArgs) > 0 || !b.isPublished(spec.Image) || b.lacksFUSE() {
		return nil
	}
	answer, _ := b.options.Recall(b.program, premountQuestion, func() (string, error) { return b.askDirectories(ctx) })
	configs, helpers, _ := strings.Cut(answer, "\n")
	if helpers == "" || paths.Exists(filepath.Join(helpers, "starter-suid")) || limitsImages(configs) {
		return nil
	}
	squashfuse, err := b.helper("squashfuse_ll")
	offset, isPlain := rootOffset(spec.Image)
	if err != nil || !isPlain {
		return nil
	}
	return &imageMount{squashfuse: squashfuse, sif: spec.Image, offset: offset}
}

// isPublished is true of the finished images in our cache. One that is still being checked must show that the engine can mount it.
func (b *Backend) isPublished(image string) bool {
	dir := filepath.Dir(image)
	return filepath.Base(image) == imageFile && paths.Within(dir, b.options.Cache.Dir) && cache.Version(dir) != filepath.Base(dir)
}

// askDirectories returns those of the engine's configs and of its helpers, one on a line.
func (b *Backend) askDirectories(ctx context.Context) (string, error) {
	program, err := elf.Open(b.program)
	if err != nil {
		return "", nil // a site's wrapper may pass a config that the engine would not name here
	}
	defer program.Close()
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	said, err := b.command(ctx, nil, "buildcfg").Output()
	values := map[string]string{}
	for line := range strings.Lines(string(said)) {
		name, value, _ := strings.Cut(strings.TrimSpace(line), "=")
		values[name] = value
	}
	configs, libexec := values["APPTAINER_CONFDIR"], values["LIBEXECDIR"]
	if !filepath.IsAbs(configs) || !filepath.IsAbs(libexec) {
		return "", err
	}
	return configs + "\n" + filepath.Join(libexec, "apptainer/bin"), err
}

// unlimited has the beginning of each setting about which images may run or how they are mounted, and its value where it does nothing.
var unlimited = map[string]string{
	"allow container": "yes", "limit container": "", "allow user ns": "yes", "enable fusemount": "yes",
	"image driver": "", "binary path": "", "allow monitoring": "no",
}

// limitsImages reports whether the configs in dir may have a rule that the engine applies to a SIF and not to a directory, or the reverse.
// They are read on every run, so that a new rule holds at once.
func limitsImages(dir string) bool {
	config, err := os.ReadFile(filepath.Join(dir, "apptainer.conf"))
	list, listErr := os.ReadFile(filepath.Join(dir, "ecl.toml"))
	if err != nil || listErr != nil && !errors.Is(listErr, fs.ErrNotExist) {
		return true
	}
	for line := range strings.Lines(string(config)) {
		name, value, _ := strings.Cut(strings.TrimSpace(line), "=")
		for prefix, usual := range unlimited {
			if strings.HasPrefix(name, prefix) && strings.TrimSpace(value) != usual {
				return true
			}
		}
	}
	for line := range strings.Lines(string(list)) {
		setting, _, _ := strings.Cut(line, "#")
		if setting = strings.Join(strings.Fields(setting), ""); setting != "" && setting != "activated=false" {
			return true
		}
	}
	return false
}

// rootOffset finds the filesystem of a SIF that has only one, and in squashfs. A pulled one may be encrypted, or have an overlay.
func rootOffset(path string) (offset int64, isPlain bool) {
	image, err := sif.LoadContainerFromPath(path, sif.OptLoadWithFlag(os.O_RDONLY))
	if err != nil {
		return 0, false
	}
	defer func() { _ = image.UnloadContainer() }()
	root, err := image.GetDescriptor(sif.WithDataType(sif.DataPartition)) // fails if there are several
	if err != nil {
		return 0, false
	}
	format, role, _, err := root.PartitionMetadata()
	return root.Offset(), err == nil && format == sif.FsSquash && role == sif.PartPrimSys
}
