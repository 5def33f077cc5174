package plan

import (
	"fmt"
	"path/filepath"
	"slices"
	"sync"

	"github.com/agent-container/agent-container/config"
	"github.com/agent-container/agent-container/internal/dockerfile"
	"github.com/agent-container/agent-container/internal/paths"
)

// resolveDockerfile reads the image's Dockerfile when it is first needed, and only once, so that what is approved is what is built.
func (r *ResolvedPaths) resolveDockerfile(cfg *config.Config, links paths.Links) {
	r.Dockerfile = func() (*dockerfile.Build, error) { return nil, nil }
	if ref := Image(cfg.Settings, false).Ref; config.IsDockerfile(ref) {
		r.Dockerfile = sync.OnceValues(func() (*dockerfile.Build, error) { return dockerfile.Read(ref) })
		r.buildIsForeign = slices.Contains([]string{cfg.FromFiles().Image, cfg.FromFiles().ToolboxBase}, ref) || paths.WithinAny(links.Real(ref), r.agentWritten) ||
			r.Home.Store.WasWritable(links.Real(filepath.Dir(ref)))
	}
}

// Grants are the Escapes, and the build of a Dockerfile that someone else could have written. A build runs outside
// the sandbox's network rules, so its approval is for that very content. A stored run builds nothing, and needs only Escapes.
func (r *ResolvedPaths) Grants() []config.Grant {
	build, _ := r.Dockerfile() // whoever builds it reports the error
	if build == nil {
		return r.Escapes
	}
	files := contextFiles(build)
	if !r.buildIsForeign && !anyWithin(files, r.agentWritten) {
		return r.Escapes
	}
	text := "build " + build.Path + " as it is now, as root and with Docker's own network"
	if len(files) > 0 {
		text += ", from " + shortList(build.Files)
	}
	return append(slices.Clip(r.Escapes), config.LinkGrant(text, "build "+build.Digest, true))
}

func contextFiles(build *dockerfile.Build) (files []string) {
	for _, name := range build.Files {
		files = append(files, filepath.Join(build.Dir, name))
	}
	return files
}

// checkDockerfile keeps a hidden file from reaching the agent as part of the image.
func checkDockerfile(resolved *ResolvedPaths, rules []rule) error {
	build, _ := resolved.Dockerfile()
	if build == nil {
		return nil
	}
	files := contextFiles(build)
	for _, r := range rules {
		if r.effect >= covered && anyWithin(files, []string{r.path}) {
			return fmt.Errorf("%s copies %s into the image, though it is covered by %s; list it in .dockerignore", build.Path, r.path, r.reason)
		}
	}
	return nil
}
