package model

import "time"

// A Receipt records what a request with an idempotency key has created, so that a
// repeat of the request gets the same answer. It outlasts what was created.
type Receipt struct {
	Namespace string `json:"namespace"`
	Key       string `json:"key"`
	// Request is a digest of what was asked for.
	Request   []byte    `json:"request"`
	ID        string    `json:"id"`
	Warnings  []string  `json:"warnings,omitempty"`
	CreatedAt time.Time `json:"createdAt"`
	ExpiresAt time.Time `json:"expiresAt"`
}

// A JobChange is the latest state of a job, or the last that it had.
type JobChange struct {
	Job     Job
	Deleted bool
	// Revision is that of the commit that made the change.
	Revision int64
}
