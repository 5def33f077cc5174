package oci

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/docker/cli/cli/config"
	"github.com/docker/cli/cli/config/configfile"
	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"

	"github.com/agent-container/agent-container/internal/console"
	"github.com/agent-container/agent-container/internal/host"
	"github.com/agent-container/agent-container/internal/paths"
)

// Keychain finds the user's registry logins. The library's own would run a credential
// helper from this process's PATH, where an agent may have put one.
type Keychain struct {
	Programs host.Programs
	// Apptainer puts that engine's logins before Docker's or Podman's.
	Apptainer bool
}

// Login returns the login for a repository, which is empty if there is none.
func (k Keychain) Login(ctx context.Context, repo name.Repository) (authn.AuthConfig, error) {
	if k.Apptainer {
		if login, found := k.apptainerLogin(repo.RegistryStr()); found {
			return login, nil
		}
	}
	path := k.dockerFile()
	if path == "" {
		return authn.AuthConfig{}, nil
	}
	file, err := readLogins(path)
	if err != nil {
		return authn.AuthConfig{}, fmt.Errorf("cannot read the logins in %s: %w", path, err)
	}
	for _, server := range []string{repo.Name(), repo.RegistryStr()} {
		if server == name.DefaultRegistry {
			server = authn.DefaultAuthKey
		}
		if login, err := k.dockerLogin(ctx, file, server); err != nil || login != (authn.AuthConfig{}) {
			return login, err
		}
	}
	return authn.AuthConfig{}, nil
}

func readLogins(path string) (*configfile.ConfigFile, error) {
	content, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	return config.LoadFromReader(bytes.NewReader(content))
}

// apptainerLogin finds what `apptainer registry login` stored, or its variables hold.
func (k Keychain) apptainerLogin(registry string) (login authn.AuthConfig, found bool) {
	getenv := k.Programs.Getenv
	for _, engine := range []string{"APPTAINER", "SINGULARITY"} {
		if user := getenv(engine + "_DOCKER_USERNAME"); user != "" {
			return authn.AuthConfig{Username: user, Password: getenv(engine + "_DOCKER_PASSWORD")}, true
		}
		dir := cmp.Or(getenv(engine+"_CONFIGDIR"), getenv("HOME")+"/."+strings.ToLower(engine))
		file, err := readLogins(filepath.Join(dir, "docker-config.json"))
		if err != nil {
			continue
		}
		for server, stored := range file.AuthConfigs {
			address, _, _ := strings.Cut(strings.TrimPrefix(server, "https://"), "/")
			if parsed, err := name.NewRegistry(address); err == nil && parsed.RegistryStr() == registry {
				return authn.AuthConfig{Username: stored.Username, Password: stored.Password, IdentityToken: stored.IdentityToken}, true
			}
		}
	}
	return login, false
}

// dockerFile is Docker's file or, if there is none, Podman's.
func (k Keychain) dockerFile() string {
	getenv := k.Programs.Getenv
	files := []string{cmp.Or(getenv("DOCKER_CONFIG"), getenv("HOME")+"/.docker") + "/config.json", getenv("REGISTRY_AUTH_FILE")}
	if dir := getenv("XDG_RUNTIME_DIR"); dir != "" {
		files = append(files, dir+"/containers/auth.json")
	}
	files = append(files, cmp.Or(getenv("XDG_CONFIG_HOME"), getenv("HOME")+"/.config")+"/containers/auth.json")
	for _, file := range files {
		if path, err := filepath.Abs(file); err == nil && paths.IsFile(path) {
			return path
		}
	}
	return ""
}

func (k Keychain) dockerLogin(ctx context.Context, file *configfile.ConfigFile, server string) (authn.AuthConfig, error) {
	helper, isListed := file.CredentialHelpers[server]
	if !isListed {
		helper = file.CredentialsStore
	}
	// The library gets a file that names no helper. It also reads DOCKER_AUTH_CONFIG, which comes first.
	withoutHelpers := configfile.New("")
	if helper == "" {
		withoutHelpers.AuthConfigs = file.AuthConfigs
	}
	stored, err := withoutHelpers.GetAuthConfig(server)
	login := authn.AuthConfig{Username: stored.Username, Password: stored.Password, IdentityToken: stored.IdentityToken, RegistryToken: stored.RegistryToken}
	if helper == "" || err != nil || login != (authn.AuthConfig{}) {
		return login, err
	}
	return k.askHelper(ctx, "docker-credential-"+helper, server)
}

func (k Keychain) askHelper(ctx context.Context, program, server string) (authn.AuthConfig, error) {
	if strings.Contains(program, "/") {
		return authn.AuthConfig{}, fmt.Errorf("the credential helper %q is not a plain name", program)
	}
	ctx, cancel := context.WithTimeout(ctx, time.Minute) // it may ask for a passphrase
	defer cancel()
	var complaint console.Tail
	cmd := k.Programs.Command(ctx, program, "get")
	cmd.Dir, cmd.Stdin, cmd.Stderr, cmd.WaitDelay = "/", strings.NewReader(server), &complaint, time.Second
	output, err := cmd.Output()
	var answer struct{ Username, Secret string }
	switch {
	case bytes.Contains(output, []byte("credentials not found")):
		return authn.AuthConfig{}, nil
	case json.Unmarshal(output, &answer) != nil:
		reason := cmp.Or(err, errors.New("its answer is not JSON"))
		return authn.AuthConfig{}, fmt.Errorf("%s gave no login: %w %s", program, reason, console.Line(complaint.String()))
	case answer.Username == "<token>":
		return authn.AuthConfig{IdentityToken: answer.Secret}, nil
	}
	return authn.AuthConfig{Username: answer.Username, Password: answer.Secret}, nil
}
