// Package oci fetches an image from a registry and flattens its layers into one tar stream.
package oci

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"strings"

	"github.com/docker/cli/cli/config"
	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/pelletier/go-toml/v2"
)

// Image is an image in a registry, for this architecture.
type Image struct {
	Digest v1.Hash
	Env    []string
	layers []v1.Layer
}

// Find resolves ref through the user's mirrors and logins. It fetches no layer.
func Find(ctx context.Context, ref string) (*Image, error) {
	parsed, err := name.ParseReference(ref)
	if err != nil {
		return nil, err
	}
	var problems []error
	for _, from := range append(mirrors(parsed), source{ref: parsed}) {
		image, err := from.find(ctx)
		if err == nil {
			return image, nil
		}
		problems = append(problems, err)
	}
	return nil, errors.Join(problems...)
}

type source struct {
	ref      name.Reference
	insecure bool
}

func (s source) find(ctx context.Context) (*Image, error) {
	image, err := remote.Image(s.ref, remote.WithContext(ctx), remote.WithTransport(s),
		remote.WithAuthFromKeychain(authn.NewMultiKeychain(apptainerLogins{}, authn.DefaultKeychain)),
		remote.WithPlatform(v1.Platform{OS: "linux", Architecture: runtime.GOARCH}))
	if err != nil {
		return nil, err
	}
	settings, err := image.ConfigFile()
	if err != nil {
		return nil, err
	}
	if settings.Architecture != "" && settings.Architecture != runtime.GOARCH {
		return nil, fmt.Errorf("it is built for %s and this host is %s", settings.Architecture, runtime.GOARCH)
	}
	digest, digestErr := image.Digest()
	layers, layersErr := image.Layers()
	return &Image{Digest: digest, Env: settings.Config.Env, layers: layers}, errors.Join(digestErr, layersErr)
}

// RoundTrip refuses plain HTTP, which the library would allow on any private network.
func (s source) RoundTrip(request *http.Request) (*http.Response, error) {
	if request.URL.Scheme == "http" && !s.insecure && !OnLoopback(request.URL.Host) {
		return nil, fmt.Errorf("%s does not use HTTPS; mark it insecure in registries.conf if that is meant", request.URL.Host)
	}
	return remote.DefaultTransport.RoundTrip(request)
}

// OnLoopback reports whether ref names a registry on this host.
func OnLoopback(ref string) bool {
	host, _, _ := strings.Cut(ref, "/")
	if bare, _, err := net.SplitHostPort(host); err == nil {
		host = bare
	}
	return host == "localhost" || net.ParseIP(host).IsLoopback()
}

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

// apptainerLogins finds what `apptainer registry login` stored, or its variables hold.
type apptainerLogins struct{}

func (apptainerLogins) Resolve(target authn.Resource) (authn.Authenticator, error) {
	for _, engine := range []string{"APPTAINER", "SINGULARITY"} {
		if user := os.Getenv(engine + "_DOCKER_USERNAME"); user != "" {
			return &authn.Basic{Username: user, Password: os.Getenv(engine + "_DOCKER_PASSWORD")}, nil
		}
		dir := cmp.Or(os.Getenv(engine+"_CONFIGDIR"), filepath.Join(os.Getenv("HOME"), "."+strings.ToLower(engine)))
		content, _ := os.ReadFile(filepath.Join(dir, "docker-config.json"))
		logins, err := config.LoadFromReader(strings.NewReader(string(content)))
		if err != nil {
			continue
		}
		for server, login := range logins.AuthConfigs {
			host, _, _ := strings.Cut(strings.TrimPrefix(server, "https://"), "/")
			if registry, err := name.NewRegistry(host); err == nil && registry.RegistryStr() == target.RegistryStr() {
				return authn.FromConfig(authn.AuthConfig{Username: login.Username, Password: login.Password, IdentityToken: login.IdentityToken}), nil
			}
		}
	}
	return authn.Anonymous, nil
}
