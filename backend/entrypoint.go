package backend

import (
	"github.com/agent-container/agent-container/internal/console"
	"github.com/agent-container/agent-container/internal/wire"
)

// EntrypointVariable tells the guest of an image's ENTRYPOINT, whose place it takes.
func EntrypointVariable(words []string) string {
	return wire.Entrypoint + "=" + console.QuoteSh(words...)
}
