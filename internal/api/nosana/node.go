package nosana

import (
	"math"
	"net/http"
	"runtime"
	"strconv"
	"time"
)

// The answer of /node/info. What Berth does not measure is left out.
type (
	nodeInfo struct {
		Node string `json:"node"`
		// Uptime is, despite its name, when the server started.
		Uptime time.Time `json:"uptime"`
		State  string    `json:"state"`
		Info   hardware  `json:"info"`
	}
	hardware struct {
		Version string `json:"version"`
		System  string `json:"system_environment"`
		CPU     struct {
			LogicalCores float64 `json:"logical_cores"`
		} `json:"cpu"`
		MemoryMiB int64 `json:"ram_mb"`
		GPUs      struct {
			Devices []device `json:"devices"`
			CUDA    float64  `json:"cuda_driver_version"`
		} `json:"gpus"`
		Network struct{} `json:"network"`
	}
	device struct {
		Index  int    `json:"index"`
		Name   string `json:"name"`
		Memory struct {
			TotalMiB int64 `json:"total_mb"`
		} `json:"memory"`
	}
)

// nodeInfo shows what the cluster offers as one node. Anyone may ask, so it names no job.
func (a *api) nodeInfo(w *reply, r *http.Request) error {
	summary, err := a.Nodes.Summarize(r.Context())
	if err != nil {
		return err
	}
	answer := nodeInfo{Node: a.Address, Uptime: a.started.UTC().Truncate(time.Millisecond), State: "QUEUED"}
	if summary.Allocations > summary.Finished {
		answer.State = "RUNNING_JOB"
	}
	h := &answer.Info
	h.Version, h.System, h.GPUs.Devices = a.Version, runtime.GOOS, []device{}
	for _, node := range summary.Nodes {
		h.CPU.LogicalCores += float64(node.Capacity.MilliCPU) / 1000
		h.MemoryMiB += node.Capacity.Memory >> 20
		cuda, _ := strconv.ParseFloat(node.CUDA, 64) // zero if unknown
		h.GPUs.CUDA = math.Max(h.GPUs.CUDA, cuda)
		for _, gpu := range node.GPUs {
			d := device{Index: len(h.GPUs.Devices), Name: gpu.Model}
			d.Memory.TotalMiB = gpu.VRAM >> 20
			h.GPUs.Devices = append(h.GPUs.Devices, d)
		}
	}
	return writeJSON(w, http.StatusOK, answer)
}
