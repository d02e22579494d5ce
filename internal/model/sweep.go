package model

// A SweepRow makes a job one of a sweep's: a group that runs a definition once for each
// row of variables. A row that is run again has several jobs, and the latest counts.
type SweepRow struct {
	Sweep string `json:"sweep"`
	// Row counts from 1 to Rows, and Run from 1 for the row's first job.
	Row  int `json:"row"`
	Rows int `json:"rows"`
	Run  int `json:"run"`
	// Parallel, unless zero, bounds the sweep's jobs that have not ended and are not Held.
	Parallel int `json:"parallel,omitempty"`
	// Variables are for showing: those that look like credentials are redacted.
	Variables []Variable `json:"variables,omitempty"`
	// Held keeps a queued job from the scheduler.
	Held bool `json:"held,omitempty"`
}

// A Variable is a name with a value.
type Variable struct {
	Name  string `json:"name"`
	Value string `json:"value"`
}

// Held reports whether the job waits for other rows of its sweep.
func (j *Job) Held() bool { return j.Phase == JobQueued && j.Sweep.Held }
