package apptainer

import (
	"strings"
	"testing"

	"github.com/agent-container/agent-container/backend"
)

func TestVersionFloor(t *testing.T) {
	for line, accepted := range map[string]bool{
		"apptainer version 1.1.0": true, "apptainer version 1.4.5-1.el9": true, "apptainer version 1.0.3": false,
		"singularity-ce version 3.10.0": true, "singularity-ce version 4.2.1-noble": true, "singularity-ce version 3.9.5": false,
		"singularity version 3.8.7": false, "SingularityPRO version 4.1.2": true, "": false,
	} {
		if err := parseVersion(line).check(); (err == nil) != accepted {
			t.Errorf("%q gives %v", line, err)
		}
	}
}

func TestArgumentsFollowEngineAndDevices(t *testing.T) {
	for _, c := range []struct {
		version string
		gpu     backend.GPU
		want    string
	}{
		{"apptainer version 1.4.5", backend.GPU{NVIDIA: true}, "--nv --no-rocm"},
		{"apptainer version 1.4.5", backend.GPU{AMD: true}, "--no-nv --rocm"},
		{"singularity-ce version 4.1.0", backend.GPU{}, "--no-oci"},
	} {
		if command := strings.Join((&Backend{version: parseVersion(c.version)}).arguments(backend.Spec{GPU: c.gpu}, false), " "); !strings.Contains(command, c.want) {
			t.Errorf("want %q in %s", c.want, command)
		}
	}
}
