package docker

import (
	"slices"
	"strings"
	"testing"

	"github.com/agent-container/agent-container/backend"
	"github.com/agent-container/agent-container/internal/host"
)

func TestOptionsFollowDaemonAndDevices(t *testing.T) {
	user := host.User{Name: "ldap-user", UID: 54321, GID: 100, Groups: []int{7}}
	for _, c := range []struct {
		daemon traits
		gpu    backend.GPU
		want   string
	}{
		{traits{}, backend.GPU{}, "--user 54321:100"},
		{traits{}, backend.GPU{}, "--security-opt label=disable --group-add 7"},
		{traits{Rootless: true}, backend.GPU{}, "--user 0:0"},
		{traits{Remapped: true}, backend.GPU{}, "--userns host"},
		{traits{}, backend.GPU{NVIDIA: true}, "--gpus all"},
		{traits{}, backend.GPU{NVIDIA: true, Devices: []string{"2", "3"}}, `--gpus "device=2,3"`},
		{traits{}, backend.GPU{AMD: true}, "--device /dev/kfd --device /dev/dri"},
		{traits{}, backend.GPU{AMD: true, Selection: []string{"ROCR_VISIBLE_DEVICES=1"}}, "--env ROCR_VISIBLE_DEVICES=1"},
	} {
		b := &Backend{daemon: c.daemon}
		if command := strings.Join(b.Describe(backend.Image{Ref: "i"}, backend.Spec{User: user, GPU: c.gpu}), " "); !strings.Contains(command, c.want) {
			t.Errorf("want %q in %s", c.want, command)
		}
	}
	passwd := (&Backend{}).etcFiles(backend.Spec{User: user, Home: "/home/agent"})["passwd"]
	if !slices.Contains(strings.Fields(passwd), "ldap-user:x:54321:100::/home/agent:/bin/bash") {
		t.Errorf("passwd is %q", passwd)
	}
}
