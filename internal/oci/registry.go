// Package oci fetches an image from a registry and flattens its layers into one tar stream.
package oci

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"runtime"
	"strings"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"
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
