package model

// FindingLevel says how much a Finding matters.
type FindingLevel string

// The levels of a finding.
const (
	FindingOK      FindingLevel = "ok"
	FindingWarning FindingLevel = "warning" // Berth works, with less
	FindingProblem FindingLevel = "problem" // no container can run
)

// Finding is one thing that `berth doctor` learnt about a machine.
type Finding struct {
	Subject string       `json:"subject"`
	Level   FindingLevel `json:"level"`
	Detail  string       `json:"detail"`
	// Remedy is the command or step that mends the lack, if there is one.
	Remedy string `json:"remedy,omitempty"`
}
