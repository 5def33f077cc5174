package config

import (
	"path/filepath"
	"slices"
	"strings"
)

// IsDockerfile tells a Dockerfile from an image by its name: Dockerfile, Dockerfile.dev, gpu.dockerfile, or the same with Containerfile.
func IsDockerfile(image string) bool {
	name := filepath.Base(image)
	if strings.ContainsAny(name, ":@") || strings.Contains(image, "://") || strings.HasSuffix(strings.ToLower(name), ".sif") {
		return false
	}
	// A reference has no capital letter, so only a path may be in lower case.
	if name == strings.ToLower(name) && strings.IndexAny(image, "/.~$") != 0 {
		return false
	}
	return slices.ContainsFunc(strings.FieldsFunc(strings.ToLower(name), func(r rune) bool { return strings.ContainsRune(".-_", r) }),
		func(part string) bool { return part == "dockerfile" || part == "containerfile" })
}
