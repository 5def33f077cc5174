package plan

import (
	_ "embed"
	"errors"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"github.com/agent-container/agent-container/backend"
	"github.com/agent-container/agent-container/config"
	"github.com/agent-container/agent-container/internal/console"
	"github.com/agent-container/agent-container/internal/paths"
)

const (
	toolbox = "toolbox"
	// The slim image is a quarter of the size, and lacks git, curl and certificates.
	fullImage = "docker://node:24-bookworm"
	slimImage = "node:24-bookworm-slim"
)

var (
	//go:embed recipes/packages.sh
	packagesRecipe string
	//go:embed recipes/toolbox.sh
	toolboxRecipe string
)

// RecipeVariables are the host variables that a recipe may see.
var RecipeVariables = []string{"TOOLBOX_PKGX_URL", "TOOLBOX_RTK_URL"}

// imageName is the image setting, with the default that inherit_tools implies: modules need the host's libraries.
func imageName(s config.Settings) string {
	if s.Image == "" && config.On(s.InheritTools) {
		return backend.HostImage
	}
	return s.Image
}

// Image returns the image that the settings mean. slim prefers a default that is smaller, but has to be built on.
func Image(s config.Settings, slim bool) backend.Image {
	image := backend.Image{Ref: imageName(s)}
	packages := slices.Clone(s.Packages)
	switch {
	case image.Ref == toolbox:
		image.Ref, image.Script = strings.TrimSpace(s.ToolboxBase), toolboxRecipe
		if image.Ref == "" {
			image.Ref = slimImage
		}
	case image.Ref == "" && slim:
		image.Ref, packages = slimImage, append(packages, "git", "curl", "ca-certificates")
	case image.Ref == "":
		image.Ref = fullImage
	}
	if len(packages) > 0 {
		image.Script += "install_packages " + console.QuoteSh(slices.Compact(slices.Sorted(slices.Values(packages)))...) + "\n"
	}
	if image.Script != "" {
		image.Script = packagesRecipe + image.Script
	}
	return image
}

func usesHostImage(s config.Settings) bool { return imageName(s) == backend.HostImage }

// planImage checks the image settings. Only the host image needs mounts.
func planImage(s config.Settings, links paths.Links) (additions, error) {
	switch {
	case s.ToolboxBase == backend.HostImage || s.ToolboxBase == toolbox:
		return additions{}, errors.New("toolbox_base must be a registry reference or a .sif file")
	case !usesHostImage(s):
		return additions{}, nil
	case runtime.GOOS != "linux":
		return additions{}, errors.New("--image host needs Linux; name an image")
	case len(s.Packages) > 0:
		return additions{}, errors.New("packages cannot be added to --image host; name an image, or drop --package")
	}
	return hostImageMounts(links), nil
}

// hostSettings are the parts of /etc that programs in /usr need. None is secret.
var hostSettings = []string{
	"alternatives", "ld.so.cache", "os-release", "protocols", "services", "mime.types", "fonts", "R", "java*", "chromium.d",
	"ssl/certs", "ssl/cert.pem", "ssl/ca-bundle.pem", "ssl/openssl.cnf",
	"pki/tls/certs", "pki/tls/cert.pem", "pki/tls/openssl.cnf", "pki/ca-trust", "pki/java", "crypto-policies",
}

// hostImageMounts shows the host's own programs.
func hostImageMounts(links paths.Links) (out additions) {
	add := func(source, target string) {
		out.views = append(out.views, view{Mount: backend.Mount{Source: source, Target: target, ReadOnly: true, Reason: "image host"}, kind: systemView})
	}
	for _, dir := range backend.HostProgramDirs {
		if info, err := os.Lstat(dir); err == nil && info.IsDir() {
			add(dir, dir)
		}
	}
	for _, pattern := range hostSettings {
		matches, _ := filepath.Glob("/etc/" + pattern)
		for _, path := range matches {
			if resolved := links.Real(path); paths.Exists(resolved) {
				add(resolved, path)
			}
		}
	}
	return out
}
