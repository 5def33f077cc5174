package guest

import (
	"os"
	"strings"
	"testing"

	"github.com/agent-container/agent-container/internal/wire"
)

// In a virtual machine, a path that is not shared is mounted all the same, and empty.
func TestUnsharedPathIsNamed(t *testing.T) {
	mount := wire.Mount{Path: t.TempDir(), ExpectedEntry: "file"}
	if err := verifyMount(mount, false); err == nil || !strings.Contains(err.Error(), mount.Path+" is not shared") {
		t.Errorf("an empty mount gives %v", err)
	}
	if err := os.WriteFile(mount.Path+"/file", nil, 0o600); err != nil {
		t.Fatal(err)
	}
	if err := verifyMount(mount, false); err != nil {
		t.Errorf("a shared mount gives %v", err)
	}
}
