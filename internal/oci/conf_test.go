package oci

import (
	"errors"
	"strings"
	"testing"
)

func TestRegistriesConf(t *testing.T) {
	const (
		system, systemDropIn = "etc/registries.conf", "etc/registries.conf.d/"
		user, userDropIn     = "home/registries.conf", "home/registries.conf.d/"
		image                = "r.example/a/b:1"
		digest               = "@sha256:0000000000000000000000000000000000000000000000000000000000000000"
		block                = `registry = [{location = "r.example", blocked = true}]`
		allow                = `registry = [{location = "r.example"}]`
		choosy               = `registry = [{location = "r.example", mirror = [{location = "d.example", pull-from-mirror = "digest-only"}, {location = "t.example", pull-from-mirror = "tag-only"}]}]`
		byDigest             = `registry = [{location = "r.example", mirror-by-digest-only = true, mirror = [{location = "m.example"}]}]`
	)
	type files = map[string]string
	// want is the sources in order, or the file that the error names.
	for name, c := range map[string]struct {
		files     files
		ref, want string
	}{
		"no file":                  {nil, "node", "docker.io/library/node:latest"},
		"Docker Hub":               {files{system: `registry = [{prefix = "docker.io/library", location = "m.example/hub/"}]`}, "node:24", "m.example/hub/node:24"},
		"blocked":                  {files{system: block}, image, system},
		"blocked, with a mirror":   {files{system: `registry = [{location = "r.example", blocked = true, mirror = [{location = "m.example"}]}]`}, image, "m.example/a/b:1"},
		"blocked and rewritten":    {files{system: `registry = [{prefix = "r.example", location = "l.example", blocked = true}]`}, image, system},
		"blocked in capitals":      {files{system: block}, "R.example/a/b", system},
		"whole names only":         {files{system: `registry = [{prefix = "r.example/a/b", blocked = true}]`}, "r.example/a/bc:1", "r.example/a/bc:1"},
		"one tag":                  {files{system: `registry = [{prefix = "r.example/a/b:1", blocked = true}]`}, image, system},
		"longest prefix":           {files{system: `registry = [{location = "r.example/a"}, {location = "r.example", blocked = true}]`}, image, image},
		"wildcard":                 {files{system: `registry = [{prefix = "*.example", blocked = true}]`}, "x.r.example:5000/aa", system},
		"wildcard is of hosts":     {files{system: `registry = [{prefix = "*.r.example", blocked = true}]`}, "r.example/x.r.example:1", "r.example/x.r.example:1"},
		"exact beats wildcard":     {files{system: `registry = [{prefix = "*.example", blocked = true}, {location = "r.example"}]`}, image, image},
		"wildcard with a mirror":   {files{system: `registry = [{prefix = "*.example", mirror = [{location = "m.test/x"}]}]`}, image, "m.test/x/a/b:1 " + image},
		"rewrite":                  {files{system: `registry = [{prefix = "r.example/a", location = "l.example", mirror = [{location = "m.example"}]}]`}, "r.example/a/bb:1", "m.example/bb:1 l.example/bb:1"},
		"rewrite to a blocked one": {files{system: block, userDropIn + "a.conf": `registry = [{prefix = "o.example", location = "r.example"}]`}, "o.example/aa", system},
		"blocked mirror":           {files{system: block, userDropIn + "a.conf": `registry = [{prefix = "o.example", mirror = [{location = "r.example"}]}]`}, "o.example/aa:1", "o.example/aa:1"},
		"digest only, by tag":      {files{system: byDigest}, image, image},
		"digest only, by digest":   {files{system: byDigest}, image + digest, "m.example/a/b" + digest + " r.example/a/b" + digest},
		"each mirror, by tag":      {files{system: choosy}, image, "t.example/a/b:1 " + image},
		"each mirror, by digest":   {files{system: choosy}, image + digest, "d.example/a/b" + digest + " r.example/a/b" + digest},
		"version 1":                {files{system: "[registries.block]\nregistries = ['r.example']"}, image, system},
		"drop-ins in order":        {files{system: allow, systemDropIn + "1.conf": allow, systemDropIn + "2.conf": block}, image, systemDropIn + "2.conf"},
		"user's drop-in last":      {files{systemDropIn + "9.conf": block, userDropIn + "1.conf": allow}, image, image},
		"other names are ignored":  {files{systemDropIn + "a.conf.old": block, systemDropIn + "d.conf/a.conf": block}, image, image},
		"user's file alone":        {files{system: block, systemDropIn + "a.conf": block, user: ""}, image, image},
		"with its drop-ins":        {files{user: allow, userDropIn + "a.conf": block}, image, userDropIn + "a.conf"},
		"not TOML":                 {files{systemDropIn + "a.conf": "[[registry"}, image, systemDropIn + "a.conf"},
		"wrong type":               {files{user: `registry = [{location = "x.example", blocked = "true"}]`}, image, user},
		"scheme":                   {files{user: `registry = [{location = "https://r.example", blocked = true}]`}, image, user},
		"no prefix":                {files{user: `registry = [{blocked = true}]`}, image, user},
		"bad wildcard":             {files{user: `registry = [{prefix = "*.example/a", blocked = true}]`}, image, user},
		"unrelated settings":       {files{system: "unqualified-search-registries = ['x']\n[aliases]\na = 'b'"}, image, image},
	} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir() + "/"
			for file, content := range c.files {
				write(t, dir+file, content)
			}
			sources, err := (&Client{systemConf: dir + "etc", userConf: dir + "home"}).sources(c.ref)
			var got []string
			for _, from := range sources {
				got = append(got, fullName(from.ref))
			}
			if refusal := (*ConfigError)(nil); errors.As(err, &refusal) {
				got = append(got, strings.TrimPrefix(refusal.Path, dir))
			}
			if strings.Join(got, " ") != c.want {
				t.Errorf("got %v, %v; want %s", got, err, c.want)
			}
		})
	}
}
