package model

import "time"

// A Node is a machine that runs allocations.
type Node struct {
	ID           string       `json:"id"`
	Pool         string       `json:"pool"`
	Capacity     Resources    `json:"capacity"`
	Capabilities []Capability `json:"capabilities,omitempty"`
	GPUs         []GPU        `json:"gpus,omitempty"`
	// CUDA is the newest version that the cards' driver supports, if known.
	CUDA string `json:"cuda,omitempty"`
	// Runtime names the program that runs its containers.
	Runtime string `json:"runtime,omitempty"`
}

// A Capability is something that only some nodes can do.
type Capability string

// The limits that a node can enforce.
const (
	CanLimitCPU    Capability = "cpu-limit"
	CanLimitMemory Capability = "memory-limit"
	CanLimitPIDs   Capability = "pids-limit"
)

// The kinds of trusted execution environment that a node may be.
const (
	CanSEVSNP   Capability = "SEV-SNP"
	CanSEVGuest Capability = "SEV-GUEST"
)

// An Image is an entry of a node's image cache.
type Image struct {
	Name     string
	Digest   string
	Size     int64
	Imported bool
	InUse    bool
	// Required images are those that the node's pool asks for, and Private ones
	// go when nothing needs them.
	Required, Private bool
	// Uses counts the jobs that have run it.
	Uses      int
	CreatedAt time.Time
	UsedAt    time.Time
}
