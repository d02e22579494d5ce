package flow

import (
	"cmp"
	"slices"

	"github.com/berth/berth/internal/model"
	"github.com/berth/berth/jobspec"
)

const maxGPUs = 64

// applyHardware gathers what a definition needs of a node. Of the several ways to ask
// for VRAM, the largest figure counts.
func applyHardware(def *jobspec.Definition, plan *model.Plan) {
	var gpu model.GPUDemand
	wanted := false
	for _, need := range def.Meta.Hardware {
		gpu.VRAM, gpu.CUDA, wanted = max(gpu.VRAM, need.VRAM), append(gpu.CUDA, need.CUDA...), true
	}
	for i := range def.Ops {
		args := def.Ops[i].Container
		if args == nil {
			continue
		}
		plan.Tasks[i].UsesGPU = args.GPU || def.Global.GPU
		gpu.VRAM = max(gpu.VRAM, int64(min(args.RequiredVRAM*(1<<30), jobspec.MaxMemory)))
		wanted = wanted || plan.Tasks[i].UsesGPU || args.RequiredVRAM > 0
		if tee := model.Capability(args.TrustedExecutionEnv); tee != "" && !slices.Contains(plan.Requires, tee) {
			plan.Requires = append(plan.Requires, tee)
		}
	}
	if wanted {
		plan.GPU = &gpu
	}
}

func applyGPUFlags(plan *model.Plan, o Overrides) {
	if o.GPUs == 0 && o.VRAM == 0 {
		return
	}
	file := cmp.Or(plan.GPU, &model.GPUDemand{})
	plan.GPU = &model.GPUDemand{Count: o.GPUs, VRAM: cmp.Or(o.VRAM, file.VRAM), CUDA: file.CUDA}
	if !slices.ContainsFunc(plan.Tasks, func(t model.Task) bool { return t.UsesGPU }) {
		for i := range plan.Tasks {
			plan.Tasks[i].UsesGPU = runsContainer(&plan.Tasks[i])
		}
	}
}
