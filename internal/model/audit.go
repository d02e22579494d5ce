package model

import "time"

// An AuditRecord says that somebody changed something, tried to, or was turned away.
type AuditRecord struct {
	ID string    `json:"id"`
	At time.Time `json:"at"`
	// Principal and Credential are empty for a stranger.
	Principal  string `json:"principal,omitempty"`
	Credential string `json:"credential,omitempty"`
	// From is the caller's IP address, or "socket".
	From   string `json:"from,omitempty"`
	Action string `json:"action"`
	// Namespace is Platform for what concerns no single one.
	Namespace string `json:"namespace,omitempty"`
	// Subject is the id or name of what was acted on.
	Subject string  `json:"subject,omitempty"`
	Detail  string  `json:"detail,omitempty"`
	Verdict Verdict `json:"verdict"`
	// Reason says why the verdict is not VerdictAllowed.
	Reason string `json:"reason,omitempty"`
	// Repeats counts the like refusals that followed shortly, and have no record of their own.
	Repeats int64 `json:"repeats,omitempty"`
}

// A Verdict is how an audited call went.
type Verdict string

// The verdicts.
const (
	VerdictAllowed Verdict = "allowed"
	// VerdictFailed is for a call that was allowed and did not succeed.
	VerdictFailed Verdict = "failed"
	// VerdictDenied is for a caller without the role or the grant, and
	// VerdictUnauthenticated for one without a valid credential.
	VerdictDenied          Verdict = "denied"
	VerdictUnauthenticated Verdict = "unauthenticated"
)

// An AuditTrim removes old audit records.
type AuditTrim struct {
	// Before is when the oldest record to be kept was made.
	Before time.Time
	// Strangers is how many of the latest VerdictUnauthenticated records are kept.
	Strangers int
}
