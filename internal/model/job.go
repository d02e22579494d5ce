package model

import "time"

// The namespace and the pool that work belongs to unless it names others.
const (
	DefaultNamespace = "default"
	DefaultPool      = "default"
)

// JobPhase is where a job stands.
type JobPhase string

// A job moves between queued and running until it reaches one of the others.
const (
	JobQueued    JobPhase = "queued"
	JobRunning   JobPhase = "running"
	JobSucceeded JobPhase = "succeeded"
	JobFailed    JobPhase = "failed"
	JobStopped   JobPhase = "stopped"
	JobTimedOut  JobPhase = "timed-out"
)

// Ended reports whether the phase is final.
func (p JobPhase) Ended() bool { return p != JobQueued && p != JobRunning }

// Exit codes of a job that do not come from one of its tasks.
const (
	ExitCodeTimeout = 124
	ExitCodeBerth   = 125
	ExitCodeStopped = 130
)

// A Job runs a plan to its end, in a further allocation for each retry.
type Job struct {
	ID        string `json:"id"`
	Namespace string `json:"namespace"`
	// Name is a label for people. It need not be unique.
	Name    string `json:"name,omitempty"`
	Demand  Demand `json:"demand"`
	Retries int    `json:"retries,omitempty"`

	Phase JobPhase `json:"phase"`
	// Reason says in words why the job waits or ended as it did.
	Reason string `json:"reason,omitempty"`
	// Cause is set if the job, or its last attempt, was ended early.
	Cause    Cause `json:"cause,omitempty"`
	ExitCode int   `json:"exitCode,omitempty"`
	// Allocations lists the attempts, oldest first. Only the last one counts.
	Allocations []string `json:"allocations,omitempty"`
	Node        string   `json:"node,omitempty"`

	CreatedAt time.Time `json:"createdAt"`
	StartedAt time.Time `json:"startedAt,omitzero"`
	EndedAt   time.Time `json:"endedAt,omitzero"`
}

// Allocation returns the id of the job's latest attempt, or "" before the first.
func (j *Job) Allocation() string {
	if len(j.Allocations) == 0 {
		return ""
	}
	return j.Allocations[len(j.Allocations)-1]
}

// A Demand is what an allocation needs of a node.
type Demand struct {
	Pool      string    `json:"pool"`
	Resources Resources `json:"resources"`
	// Capabilities must all be among the node's.
	Capabilities []Capability `json:"capabilities,omitempty"`
}
