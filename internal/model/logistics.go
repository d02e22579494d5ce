package model

// Logistics says how a job's real definition arrives and how its result leaves.
type Logistics struct {
	Send    Transfer `json:"send,omitzero"`
	Receive Transfer `json:"receive,omitzero"`
}

// A Transfer is one direction of Logistics.
type Transfer struct {
	Mode TransferMode `json:"mode,omitempty"`
	// URL is for TransferCall. Its query may be a credential.
	URL Secret `json:"url,omitempty"`
}

// TransferMode says who makes the call.
type TransferMode string

const (
	// TransferNone leaves that direction out.
	TransferNone TransferMode = ""
	// TransferCall has Berth call the URL.
	TransferCall TransferMode = "call"
	// TransferListen waits for the job's owner to call Berth.
	TransferListen TransferMode = "listen"
)

// A JobError is a failure of a job outside its tasks.
type JobError struct {
	// Invalid tells a faulty definition from a failed transfer.
	Invalid bool   `json:"invalid,omitempty"`
	Message string `json:"message"`
}
