package model

// A GPU is a card that a node offers.
type GPU struct {
	// ID is the card's CDI device name, such as nvidia.com/gpu=0.
	ID    string `json:"id"`
	Model string `json:"model,omitempty"`
	// VRAM is in bytes, or zero if unknown.
	VRAM int64 `json:"vram,omitempty"`
}

// A GPUDemand asks for whole cards on one node.
type GPUDemand struct {
	// Count is the number of cards. Zero means the fewest that have VRAM together,
	// and at least one.
	Count int   `json:"count,omitempty"`
	VRAM  int64 `json:"vram,omitempty"`
	// CUDA lists versions, of which the driver must support one.
	CUDA []string `json:"cuda,omitempty"`
}
