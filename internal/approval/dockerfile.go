package approval

import "github.com/agent-container/agent-container/internal/dockerfile"

// Dockerfile is the build that was approved, or nil if the image is not built from one.
func (a *Approved) Dockerfile() (*dockerfile.Build, error) { return a.paths.Dockerfile() }
