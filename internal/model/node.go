package model

import "time"

// A Node is a machine that runs allocations.
type Node struct {
	ID           string       `json:"id"`
	Pool         string       `json:"pool"`
	Capacity     Resources    `json:"capacity"`
	Capabilities []Capability `json:"capabilities,omitempty"`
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

// An Image is an entry of a node's image cache.
type Image struct {
	Name      string
	Digest    string
	Size      int64
	Imported  bool
	InUse     bool
	CreatedAt time.Time
	UsedAt    time.Time
}
