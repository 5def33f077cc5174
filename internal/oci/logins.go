package oci

import (
	"cmp"
	"os"
	"path/filepath"
	"strings"

	"github.com/docker/cli/cli/config"
	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
)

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
