package docker

import (
	"io"
	"strings"
	"testing"
	"time"

	"github.com/agent-container/agent-container/internal/console"
)

func TestOnlyNewsPutsOffTheStallLimit(t *testing.T) {
	const arriving = `{"id":"a","status":"Downloading","progressDetail":{"current":1,"total":2}}`
	layers, progress := pullState{}, console.Console{Err: io.Discard}.Progress("")
	for _, step := range []struct {
		line  string
		limit time.Duration // zero if it is no news
	}{
		{`{"id":"tag","status":"Pulling from a/b"}`, 0},
		{arriving, downloadStall},
		{arriving, 0},
		{`{"id":"b","status":"Pull complete"}`, downloadStall},
		{`{"id":"a","status":"Retrying in 5 seconds"}`, downloadStall},
		{`{"id":"a","status":"Extracting"}`, unpackStall},
	} {
		var limit time.Duration
		err := follow(io.NopCloser(strings.NewReader(step.line)), func(m message) {
			if layers.update(m, progress) {
				limit = layers.stallLimit()
			}
		})
		if limit != step.limit || err != nil {
			t.Errorf("%s gave %v, %v", step.line, limit, err)
		}
	}
}
