package jobspec

// MaxSize bounds a job file.
const MaxSize = 4 << 20

// Options adjust [Parse].
type Options struct {
	Strict    bool
	Variables map[string]string
}

// Parse reads a job file.
func Parse([]byte, Options) (*Definition, Problems) {
	return nil, Problems{{Line: 1, Column: 1, Message: "not implemented"}}
}

// Images returns the distinct images of the container ops.
func (d *Definition) Images(map[string]string) []string { return nil }
