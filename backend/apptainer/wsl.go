package apptainer

import (
	"path/filepath"

	"github.com/agent-container/agent-container/backend"
	"github.com/agent-container/agent-container/internal/paths"
)

// gpuArguments pass the GPUs in. WSL2 has none of the devices that --nv looks for: it has one of its own, and keeps the driver in two folders.
func (b *Backend) gpuArguments(gpu backend.GPU) []string {
	devices := b.options.Host.Devices
	if !gpu.NVIDIA || !paths.Exists(filepath.Join(devices, "dxg")) || paths.Exists(filepath.Join(devices, "nvidiactl")) {
		return []string{toggle("nv", gpu.NVIDIA), toggle("rocm", gpu.AMD)}
	}
	args := []string{toggle("nv", false), toggle("rocm", gpu.AMD), "--mount", backend.Mount{Source: "/dev/dxg", Target: "/dev/dxg"}.Option()}
	for _, dir := range []string{"/usr/lib/wsl/lib", "/usr/lib/wsl/drivers"} {
		args = append(args, "--mount", backend.Mount{Source: dir, Target: dir, ReadOnly: true}.Option())
	}
	return args
}
