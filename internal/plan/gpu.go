package plan

import (
	"cmp"
	"errors"
	"path/filepath"
	"strings"

	"github.com/agent-container/agent-container/backend"
	"github.com/agent-container/agent-container/config"
	"github.com/agent-container/agent-container/internal/host"
	"github.com/agent-container/agent-container/internal/paths"
)

// gpuSelection are the variables with which a scheduler or the user picks devices.
var gpuSelection = []string{"CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER", "ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL"}

func planGPU(request Request) (gpu backend.GPU, err error) {
	env, asked := request.Host.Env, request.Config.GPU
	allocated := cmp.Or(env["SLURM_STEP_GPUS"], env["SLURM_JOB_GPUS"])
	if !config.On(asked) && (asked != nil || allocated == "" && env["SLURM_GPUS_ON_NODE"] == "") {
		return gpu, nil
	}
	gpu = GPUs(request.Host)
	if !gpu.NVIDIA && !gpu.AMD {
		if asked == nil || request.Elsewhere || request.Task.HomeOnly {
			return gpu, nil
		}
		return gpu, errors.New("this host has no NVIDIA or AMD GPU; ask Slurm for one (--slurm --slurm-arg --gpus=1), or use --no-gpu")
	}
	visible, chosen := env["CUDA_VISIBLE_DEVICES"]
	if chosen && (visible == "" || visible == "-1") && !gpu.AMD {
		gpu.NVIDIA = false // none was chosen, which is not the same as no choice
	}
	gpu.Devices = strings.FieldsFunc(cmp.Or(allocated, visible), func(r rune) bool { return r == ',' })
	for _, name := range gpuSelection {
		if value, set := env[name]; set {
			gpu.Selection = append(gpu.Selection, name+"="+value)
		}
	}
	return gpu, nil
}

// GPUs says which makers' devices this host has.
func GPUs(h host.Facts) backend.GPU {
	return backend.GPU{
		NVIDIA: paths.Exists(filepath.Join(h.Devices, "nvidiactl")) || paths.Exists(filepath.Join(h.Devices, "dxg")), // dxg is WSL2's
		AMD:    paths.Exists(filepath.Join(h.Devices, "kfd")),
	}
}
