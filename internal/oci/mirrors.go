package oci

import (
	"cmp"
	"os"
	"path/filepath"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/pelletier/go-toml/v2"
)

// mirrors reads the file in which Apptainer and Podman users name theirs.
func mirrors(ref name.Reference) (sources []source) {
	type location struct {
		Location string
		Insecure bool
	}
	var file struct {
		Registry []struct {
			location
			Prefix string
			Mirror []location
		}
	}
	content, err := os.ReadFile(filepath.Join(os.Getenv("HOME"), ".config/containers/registries.conf"))
	if err != nil {
		content, _ = os.ReadFile("/etc/containers/registries.conf")
	}
	if toml.Unmarshal(content, &file) != nil {
		return nil
	}
	full := strings.Replace(ref.Name(), name.DefaultRegistry+"/", "docker.io/", 1)
	for _, registry := range file.Registry {
		rest, matches := strings.CutPrefix(full, cmp.Or(registry.Prefix, registry.Location))
		if !matches || strings.IndexAny(rest, "/:@") != 0 {
			continue
		}
		for _, mirror := range append(registry.Mirror, registry.location) {
			var options []name.Option
			if mirror.Insecure {
				options = append(options, name.Insecure)
			}
			if moved, err := name.ParseReference(mirror.Location+rest, options...); err == nil {
				sources = append(sources, source{ref: moved, insecure: mirror.Insecure})
			}
		}
	}
	return sources
}
