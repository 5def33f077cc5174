package oci

import (
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"

	"github.com/agent-container/agent-container/internal/host"
)

func TestKeychainFindsWhatTheLibraryFinds(t *testing.T) {
	const (
		docker = ".docker/config.json"
		first  = `{"auths":{"r.example":{"auth":"YTox"}}}`
		second = `{"auths":{"https://r.example/v2/":{"auth":"Yjoy"}}}`
		helper = `#!/bin/sh
read -r server
case $server in r.example) echo '{"Username":"USER","Secret":"3"}' ;; *) echo credentials not found in native keychain; exit 1 ;; esac`
	)
	type files = map[string]string
	for title, c := range map[string]struct {
		files           files
		env, repo, want string
	}{
		"none":             {nil, "", "r.example/aa", ""},
		"Docker":           {files{docker: first, "run/containers/auth.json": second}, "", "r.example/aa", "a1"},
		"another registry": {files{docker: first}, "", "o.example/aa", ""},
		"Docker Hub":       {files{docker: `{"auths":{"https://index.docker.io/v1/":{"auth":"YTox"}}}`}, "", "node", "a1"},
		"one repository":   {files{docker: `{"auths":{"r.example":{"auth":"YTox"},"r.example/aa":{"auth":"Yjoy"}}}`}, "", "r.example/aa", "b2"},
		"DOCKER_CONFIG":    {files{docker: first, "d/config.json": second}, "DOCKER_CONFIG=~/d", "r.example/aa", "b2"},
		"inline":           {files{docker: `{"credsStore":"user"}`}, "DOCKER_AUTH_CONFIG=" + first, "r.example/aa", "a1"},
		"Podman":           {files{"run/containers/auth.json": first, ".config/containers/auth.json": second}, "", "r.example/aa", "a1"},
		"Podman's config":  {files{".config/containers/auth.json": second}, "", "r.example/aa", "b2"},
		"named file":       {files{"run/containers/auth.json": first, "f": second}, "REGISTRY_AUTH_FILE=~/f", "r.example/aa", "b2"},
		"store":            {files{docker: `{"credsStore":"user","auths":{"r.example":{}}}`}, "", "r.example/aa", "c3"},
		"not in the store": {files{docker: `{"credsStore":"user"}`}, "", "o.example/aa", ""},
		"helper":           {files{docker: `{"credsStore":"user","credHelpers":{"r.example":"token"}}`}, "", "r.example/aa", "3"},
	} {
		t.Run(title, func(t *testing.T) {
			home := t.TempDir()
			write(t, home+"/bin/docker-credential-user", strings.Replace(helper, "USER", "c", 1))
			write(t, home+"/bin/docker-credential-token", strings.Replace(helper, "USER", "<token>", 1))
			for file, content := range c.files {
				write(t, home+"/"+file, content)
			}
			facts := host.Facts{Env: map[string]string{}}
			for variable := range strings.FieldsSeq("HOME=~ PATH=~/bin XDG_RUNTIME_DIR=~/run XDG_CONFIG_HOME= REGISTRY_AUTH_FILE= DOCKER_AUTH_CONFIG= DOCKER_CONFIG=~/.docker " + c.env) {
				key, value, _ := strings.Cut(strings.Replace(variable, "~", home, 1), "=")
				facts.Env[key] = value
				t.Setenv(key, value)
			}
			repo, err := name.NewRepository(c.repo)
			must(t, err)
			ours, err := Keychain{Programs: facts.Programs(nil)}.Login(t.Context(), repo)
			must(t, err)
			library, err := authn.DefaultKeychain.Resolve(repo)
			must(t, err)
			theirs, err := library.Authorization()
			if ours != *theirs || ours.Username+ours.Password+ours.IdentityToken != c.want {
				t.Errorf("got %+v, and the library %+v, %v", ours, theirs, err)
			}
		})
	}
}

func TestApptainerLoginsAreForApptainerOnly(t *testing.T) {
	programs := host.Facts{Env: map[string]string{"HOME": t.TempDir(), "SINGULARITY_DOCKER_USERNAME": "me"}}.Programs(nil)
	repo, _ := name.NewRepository("node")
	for isApptainer, want := range map[bool]string{true: "me", false: ""} {
		if login, err := (Keychain{Programs: programs, Apptainer: isApptainer}).Login(t.Context(), repo); login.Username != want {
			t.Errorf("got %+v, %v", login, err)
		}
	}
}
