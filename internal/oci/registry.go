// Package oci fetches an image from a registry and flattens its layers into one tar stream.
package oci

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"

	"github.com/agent-container/agent-container/internal/host"
)

// Client reaches registries with the user's mirrors, logins and certificates.
type Client struct {
	keychain Keychain
	rootCAs  *x509.CertPool
	// userConf and systemConf are the directories that may hold registries.conf.
	userConf, systemConf string
	limits               limits
}

// NewClient returns a client for this host. It contacts nothing.
func NewClient(facts host.Facts, programs host.Programs) *Client {
	return &Client{
		keychain: Keychain{Programs: programs, Apptainer: true}, rootCAs: facts.RootCAs(),
		userConf: facts.Env["HOME"] + "/.config/containers", systemConf: "/etc/containers", limits: defaultLimits,
	}
}

// Image is an image in a registry, for this architecture.
type Image struct {
	Digest          v1.Hash
	Env, Entrypoint []string
	// Source is the reference at which it was found, and Insecure whether that may use plain HTTP.
	Source   string
	Insecure bool

	layers []v1.Descriptor
	from   repository
}

// repository is where an image's layers are.
type repository struct {
	name   name.Repository
	client *http.Client
	limits limits
}

// Find resolves ref at the first of its sources that has it. It fetches no layer.
func (c *Client) Find(ctx context.Context, ref string) (*Image, error) {
	sources, err := c.sources(ref)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeoutCause(ctx, c.limits.find, stalledFor(c.limits.find))
	defer cancel()
	// However many mirrors stall, the last source gets its turn.
	stall := min(c.limits.stall, c.limits.find/time.Duration(len(sources)+1))
	logins := make([]func() (authn.AuthConfig, error), len(sources))
	for n, from := range sources {
		logins[n] = sync.OnceValues(func() (authn.AuthConfig, error) { return c.keychain.Login(ctx, from.ref.Context()) })
	}
	problems := make([]error, len(sources))
	for retries := c.limits.newBackoff(); ; {
		for n, from := range sources {
			if problems[n] != nil && !isTransient(problems[n]) {
				continue
			}
			login, loginErr := logins[n]() // a public image needs none
			image, err := c.findAt(ctx, from, login, stall)
			if err == nil {
				return image, nil
			}
			if problems[n] = err; IsAboutAccess(err) {
				problems[n] = errors.Join(err, loginErr)
			}
		}
		if err := errors.Join(problems...); !slices.ContainsFunc(problems, isTransient) || !retries.wait(ctx, err) {
			return nil, errors.Join(err, c.CheckAllowed(ref)) // a block explains why only mirrors were tried
		}
	}
}

func (c *Client) findAt(ctx context.Context, from source, login authn.AuthConfig, stall time.Duration) (*Image, error) {
	repo, auth := from.ref.Context(), authn.Anonymous
	if login != (authn.AuthConfig{}) {
		auth = authn.FromConfig(login)
	}
	guard := newGuard(c.rootCAs, from.insecure, stall)
	// The library adds no retries of its own to a transport made this way. It renews expired tokens.
	authorized, err := transport.NewWithContext(ctx, repo.Registry, auth, guard, []string{repo.Scope(transport.PullScope)})
	if err != nil {
		return nil, err
	}
	image, err := remote.Image(from.ref, remote.WithContext(ctx), remote.WithTransport(authorized), remote.WithPlatform(v1.Platform{OS: "linux", Architecture: runtime.GOARCH}))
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
	manifest, manifestErr := image.Manifest()
	if err := errors.Join(digestErr, manifestErr); err != nil {
		return nil, err
	}
	guard.stall.Store(int64(c.limits.stall))
	return &Image{
		Digest: digest, Env: settings.Config.Env, Entrypoint: settings.Config.Entrypoint, Source: fullName(from.ref), Insecure: from.insecure || onLoopback(repo.RegistryStr()), layers: manifest.Layers,
		from: repository{name: repo, client: &http.Client{Transport: authorized, CheckRedirect: checkRedirect}, limits: c.limits},
	}, nil
}

// IsAboutAccess reports whether a login could help. It reads the text, since the error may be an engine's.
func IsAboutAccess(err error) bool {
	text := strings.ReplaceAll(strings.ToLower(err.Error()), "permission denied", "")
	return regexp.MustCompile(`unauthori[sz]ed|403 forbidden|denied|no basic auth|incorrect username|invalid username`).MatchString(text)
}
