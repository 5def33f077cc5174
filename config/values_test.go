package config

import (
	"encoding/json"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/alecthomas/kong"

	"github.com/agent-container/agent-container/internal/paths"
)

func parseFlags(t *testing.T, args ...string) (flags Settings) {
	if _, err := kong.Must(&flags).Parse(args); err != nil {
		t.Fatal(err)
	}
	return flags
}

func TestMountsAndPortsAreTypedInEveryLayer(t *testing.T) {
	dirs := scratchDirs(t)
	c := load(t, dirs, "mounts = ['a:/a:ro']\npublish = [3000]", parseFlags(t, "--mount", "b,c:/b/:rw", "--mount=", "--publish", " 80:81", "--publish=", "--host-port", "1"))
	got := []any{c.Mounts, c.Publish, c.HostPorts}
	want := []any{
		MountList{{Source: dirs.Cwd + "/a", Target: "/a", ReadOnly: true}, {Source: dirs.Cwd + "/b,c", Target: "/b"}},
		PortList{{Host: 3000, Inside: 3000}, {Host: 80, Inside: 81}}, PortList{{Host: 1, Inside: 1}},
	}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestBadFlagsAreReportedTogetherAsTyped(t *testing.T) {
	_, err := Load(scratchDirs(t), parseFlags(t, "--mount", "a:b:ro", "--publish", "0", "--host-port", "1:70000", "--git", "x"), "", anyAgent)
	const want = `mounts: "a:b:ro" is not SRC:DST or SRC:DST:ro with an absolute DST
git: "x" is not one of hidden, read-only, write
publish: "0" is not PORT or HOST_PORT:INSIDE_PORT, each from 1 to 65535
host_ports: "1:70000" is not PORT or HOST_PORT:INSIDE_PORT, each from 1 to 65535`
	if err == nil || err.Error() != want {
		t.Errorf("got %v", err)
	}
}

func TestSpellingOfPortsIsKept(t *testing.T) {
	for _, spelling := range []string{"3000", "3000:3000", "03000"} {
		c := load(t, scratchDirs(t), "publish = '"+spelling+"'", Settings{})
		if pending := c.Approvals().Pending(nil); len(pending) != 1 || pending[0].ID != paths.Digest("publish", spelling) {
			t.Errorf("%s asks %v", spelling, pending)
		}
		stored, _ := json.Marshal(c)
		var again Config
		if err := json.Unmarshal(stored, &again); err != nil || !strings.Contains(string(stored), `"publish":["`+spelling+`"]`) ||
			!slices.Equal(again.Publish, c.Publish) || again.Publish[0].Canonical() != (Ports{Host: 3000, Inside: 3000}) {
			t.Errorf("%s is stored as %s (%v)", spelling, stored, err)
		}
	}
}
