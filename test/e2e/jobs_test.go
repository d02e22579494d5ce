package e2e

import (
	"crypto/rand"
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"time"
)

// gate is a script that waits for release.
const gate = "until [ -e /tmp/released ]; do sleep 0.05; done"

// release lets an op through its gate. It needs no server.
func (b *berth) release(o opInfo) {
	b.t.Helper()
	b.put(o, "/tmp/released", "")
}

// put writes a file inside a running op.
func (b *berth) put(o opInfo, path, content string) {
	b.t.Helper()
	if b.user == nil {
		check(b.t, os.WriteFile(o.path(path), []byte(content), 0o644))
		return
	}
	// Root has no id in the user's namespace, so it cannot own a file there.
	start(b.t, b.user.Command("/bin/sh", "-c", `printf %s "$1" >"$0"`, o.path(path), content)).wait().exits(0)
}

type fields = map[string]any

// An op is one of a definition's. Its methods change it and return it.
type op fields

// task returns an op in busybox. cmd is a script or a list of arguments.
func task(id string, cmd any) op {
	return op{"type": "container/run", "id": id, "args": fields{"image": busybox, "cmd": cmd}}
}

func (o op) with(arg string, value any) op {
	o["args"].(fields)[arg] = value
	return o
}

func (o op) in(group string, dependsOn ...string) op {
	o["execution"] = fields{"group": group, "depends_on": append([]string{}, dependsOn...)}
	return o
}

// sidecar must follow in.
func (o op) sidecar() op {
	o["execution"].(fields)["stop_if_dependent_stops"] = true
	return o
}

func (o op) mounting(volume, path string) op {
	return o.with("volumes", []fields{{"name": volume, "dest": path}})
}

func (o op) collecting(results fields) op {
	o["results"] = results
	return o
}

// file writes a definition and returns its name.
func (b *berth) file(ops ...op) string { return b.fileWith(fields{}, ops...) }

// fileWith adds the ops to other top-level fields.
func (b *berth) fileWith(top fields, ops ...op) string {
	b.t.Helper()
	top["version"], top["ops"] = "0.1", ops
	text, err := json.MarshalIndent(top, "", "  ")
	check(b.t, err)
	return b.write(rand.Text()[:8]+".json", string(text))
}

func meta(settings fields) fields { return fields{"meta": fields{"berth": settings}} }

type resources struct {
	CPU    float64
	Memory int64 `json:"memory_bytes"`
}

// jobInfo is what `berth job get` prints.
type jobInfo struct {
	ID, Name, State, Reason string
	Node                    string
	ExitCode                *int `json:"exit_code"`
	Attempts                int
	CreatedAt               time.Time `json:"created_at"`
	StartedAt               time.Time `json:"started_at"`
	EndedAt                 time.Time `json:"ended_at"`
	Ops                     []opInfo
	Errors                  []string
	Events                  []struct{ Message string }
}

type opInfo struct {
	ID, State, Reason     string
	Ready                 bool
	ExitCode              *int `json:"exit_code"`
	OutOfMemory           bool `json:"out_of_memory"`
	Restarts, Reruns, PID int
	Output                string
	GPUs                  []string
	Endpoints             []endpointInfo
	ImageDigest           string `json:"image_digest"`
}

type endpointInfo struct {
	Port                int
	URL, Status, Detail string
	Private             bool
}

// path leads from the host to a file of a running op.
func (o opInfo) path(inside string) string { return fmt.Sprintf("/proc/%d/root%s", o.PID, inside) }

// states sums the ops up, as "a=succeeded b=failed".
func (j jobInfo) states() string {
	var all []string
	for _, o := range j.Ops {
		all = append(all, o.ID+"="+o.State)
	}
	return strings.Join(all, " ")
}

func (b *berth) job(id string) jobInfo {
	b.t.Helper()
	return read[jobInfo](b, "job", "get", id)
}

// jobs lists the jobs, newest first and without their ops.
func (b *berth) jobs() []jobInfo {
	b.t.Helper()
	return read[[]jobInfo](b, "job", "ls")
}

func (b *berth) latest() jobInfo {
	b.t.Helper()
	return b.job(b.jobs()[0].ID)
}

// awaitJob fails at once if the job ends without getting there.
func (b *berth) awaitJob(id, what string, holds func(jobInfo) bool) (j jobInfo) {
	b.t.Helper()
	inTime(func() bool {
		j = b.job(id)
		return holds(j) || j.ExitCode != nil
	})
	if !holds(j) {
		b.t.Fatalf("waited in vain until %s:\n%s", what, b.must("job", "get", id))
	}
	return j
}

func (b *berth) awaitRunning(id string, index int) opInfo {
	b.t.Helper()
	return b.awaitJob(id, fmt.Sprintf("op %d runs", index), func(j jobInfo) bool { return j.Ops[index].State == "running" }).Ops[index]
}

func (b *berth) awaitLog(id, text string) {
	b.t.Helper()
	b.awaitJob(id, fmt.Sprintf("the log has %q", text), func(jobInfo) bool { return strings.Contains(b.must("job", "logs", id), text) })
}

// flowState is what `berth job result` prints.
type flowState struct {
	Status    string
	StartTime int64
	EndTime   *int64
	OpStates  []opState
	Errors    []struct{ Status, Error string }
	Secrets   map[string]json.RawMessage
}

type opState struct {
	OperationID, Group, Status string
	ProviderID                 *string
	StartTime, EndTime         *int64
	ExitCode                   *int
	Logs                       []struct{ Type, Log, Timestamp string }
	Results                    fields
	Errors                     []struct {
		Event, Message string
		Code           int
	}
	Diagnostics struct {
		Reason struct{ HostShutDown, JobStopped, JobExpired bool }
		State  struct {
			OOMKilled    bool
			RestartCount int
		}
	}
}

// statuses sums a flow up, as "success: a=success b=failed".
func (f flowState) statuses() string {
	text := f.Status + ":"
	for _, o := range f.OpStates {
		text += " " + o.OperationID + "=" + o.Status
	}
	return text
}

func (o opState) log(stream string) string {
	var text strings.Builder
	for _, record := range o.Logs {
		if record.Type == stream {
			text.WriteString(record.Log)
		}
	}
	return text.String()
}

func (b *berth) result(id string) flowState {
	b.t.Helper()
	return read[flowState](b, "job", "result", id)
}

// flow runs a job that has to end with that exit code.
func (b *berth) flow(code int, args ...string) flowState {
	b.t.Helper()
	return decode[flowState](b.t, b.do(append([]string{"run", "-o", "json"}, args...)...).exits(code).stdout)
}

// numbers is the output of seq.
func numbers(last int) string {
	var text []byte
	for i := 1; i <= last; i++ {
		text = fmt.Appendln(text, i)
	}
	return string(text)
}
