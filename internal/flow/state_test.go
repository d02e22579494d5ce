package flow

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"iter"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/google/go-cmp/cmp"

	"github.com/berth/berth/internal/model"
)

func at(second int) time.Time { return time.Unix(int64(second), 0).In(time.FixedZone("east", 3600)) }

// logOf gives task 0 the chunks, and the others no log.
func logOf(chunks ...model.LogChunk) LogSource {
	return func(task int) iter.Seq2[model.LogChunk, error] {
		return func(yield func(model.LogChunk, error) bool) {
			for _, chunk := range chunks {
				if task != 0 || !yield(chunk, nil) {
					return
				}
			}
		}
	}
}

type record struct{ Type, Log string }

type writtenState struct {
	Status   string
	OpStates []struct {
		Status      string
		ExitCode    *int
		Logs        []record
		Diagnostics diagnostics
	}
}

func writeOneTask(w io.Writer, job model.Job, task model.TaskState, logs LogSource) error {
	return WriteState(w, &job, &model.Plan{Tasks: make([]model.Task, 1)}, []model.TaskState{task}, logs)
}

func stateOf(t *testing.T, job model.Job, task model.TaskState, chunks ...model.LogChunk) (state writtenState) {
	t.Helper()
	var out bytes.Buffer
	if err := writeOneTask(&out, job, task, logOf(chunks...)); err != nil {
		t.Fatal(err)
	}
	if err := json.Unmarshal(out.Bytes(), &state); err != nil || !utf8.Valid(out.Bytes()) {
		t.Fatalf("%v in %q", err, &out)
	}
	return state
}

func recordsOf(t *testing.T, chunks ...model.LogChunk) []record {
	t.Helper()
	return stateOf(t, model.Job{}, model.TaskState{Phase: model.TaskRunning}, chunks...).OpStates[0].Logs
}

func TestWriteState(t *testing.T) {
	plan := compile(t, `ops:
- {type: container/run, id: a, args: {image: x}, results: {n: x, none: x, bad: x}, execution: {group: g}}
- {type: container/run, id: b, args: {image: x}}
- {type: container/run, id: c, args: {image: x}, results: {n: x}}
`, Overrides{}).Plan
	job := &model.Job{Phase: model.JobRunning, CreatedAt: at(1), StartedAt: at(2)}
	tasks := []model.TaskState{
		{
			Phase: model.TaskFailed, ContainerID: "id", BeganAt: at(3), StartedAt: at(4), EndedAt: at(6),
			ExitCode: 137, OutOfMemory: true, Restarts: 1, PID: 42,
			Results: map[string]model.Result{"n": {Values: []*string{new("7"), nil}}, "none": {}, "bad": {Error: "SyntaxError"}},
		},
		{
			Phase: model.TaskFailed, BeganAt: at(7), EndedAt: at(8), ExitCode: 2,
			Errors: []model.TaskError{
				{Step: model.StepPull, Message: "denied", HTTPStatus: 401},
				{Step: model.StepRun, Message: "r"},
				{Step: model.StepResolve, Message: "l"},
			},
		},
		{},
	}
	const noReason = `"reason":{"hostShutDown":false,"jobStopped":false,"jobExpired":false}`
	want := `{"status":"running","startTime":2000,"endTime":null,"secrets":{},"opStates":[` +
		`{"operationId":"a","group":"g","providerId":"id","status":"failed","startTime":3000,"endTime":6000,"exitCode":137,` +
		`"results":{"bad":"SyntaxError","n":["7",null],"none":[]},"errors":[],"diagnostics":{` + noReason + `,` +
		`"state":{"Status":"exited","Running":false,"Paused":false,"Restarting":false,"OOMKilled":true,"Dead":false,"Pid":0,` +
		`"ExitCode":137,"Error":"","StartedAt":"1970-01-01T00:00:04Z","FinishedAt":"1970-01-01T00:00:06Z","RestartCount":1}},` +
		`"logs":[{"type":"stdout","log":"n=7\n","timestamp":"1970-01-01T00:00:05.000000000Z"}]},` +
		`{"operationId":"b","group":"b","providerId":null,"status":"failed","startTime":7000,"endTime":8000,"exitCode":2,` +
		`"errors":[{"event":"image-pull-error","message":"denied","code":401},{"event":"container-runtime-error","message":"r"},` +
		`{"event":"operation-error","message":"l"}],"diagnostics":{` + noReason + `},"logs":[]},` +
		`{"operationId":"c","group":"c","providerId":null,"status":"init","startTime":null,"endTime":null,"exitCode":null,` +
		`"results":{},"errors":[],"diagnostics":{` + noReason + `},"logs":[]}]}` + "\n"

	line := stdout("n=7\n")
	line.Time = at(5)
	var got strings.Builder
	err := WriteState(&got, job, &plan, tasks, logOf(line))
	if diff := cmp.Diff(want, got.String()); diff != "" || err != nil {
		t.Errorf("error %v, state (-want +got):\n%s", err, diff)
	}
}

func TestStatuses(t *testing.T) {
	stopped := func(cause model.Cause) model.TaskState {
		return model.TaskState{Phase: model.TaskStopped, Cause: cause, ExitCode: 143}
	}
	for _, tc := range []struct {
		phase    model.JobPhase
		cause    model.Cause
		task     model.TaskState
		flow, op string
		exitCode *int
		reason   endReason
	}{
		{model.JobQueued, model.CauseNodeDown, model.TaskState{}, "init", "init", nil, endReason{}},
		{model.JobRunning, "", model.TaskState{Phase: model.TaskStarting}, "running", "running", nil, endReason{}},
		{model.JobSucceeded, "", model.TaskState{Phase: model.TaskSucceeded}, "success", "success", new(0), endReason{}},
		{model.JobFailed, "", model.TaskState{Phase: model.TaskFailed, ExitCode: 3}, "success", "failed", new(3), endReason{}},
		{model.JobStopped, model.CauseOwner, model.TaskState{Phase: model.TaskSkipped}, "stopped", "init", nil, endReason{}},
		{model.JobTimedOut, model.CauseTimeout, stopped(model.CauseTimeout), "success", "success", new(143), endReason{JobExpired: true}},
		{model.JobTimedOut, model.CauseTimeout, model.TaskState{}, "success", "success", new(0), endReason{JobExpired: true}},
		{model.JobStopped, model.CauseOwner, stopped(model.CauseOwner), "stopped", "stopped", new(143), endReason{JobStopped: true}},
		{model.JobFailed, model.CauseNodeDown, model.TaskState{}, "failed", "failed", new(0), endReason{HostShutDown: true}},
		{model.JobSucceeded, "", stopped(model.CauseDependency), "success", "stopped", new(143), endReason{Reason: "an op that it depends on has ended"}},
		{model.JobFailed, model.CauseFailFast, model.TaskState{Reason: "waits"}, "success", "stopped", new(0), endReason{Reason: "another op failed, and the job has fail-fast set"}},
	} {
		got := stateOf(t, model.Job{Phase: tc.phase, Cause: tc.cause}, tc.task)
		op := got.OpStates[0]
		if got.Status != tc.flow || op.Status != tc.op || !cmp.Equal(op.ExitCode, tc.exitCode) || op.Diagnostics.Reason != tc.reason {
			t.Errorf("a %s job (%q) with a %q task gives %s", tc.phase, tc.cause, tc.task.Phase, toJSON(t, got))
		}
	}
}

func TestARecordIsALine(t *testing.T) {
	got := recordsOf(t, stdout("one\ntw\xc3"), stderr("\"\\\x00\t\xff\n"), stdout("\xa9\ntorn"), afterCut(stdout("rest\nlast")))
	want := []record{
		{"stdout", "one\n"},
		{"stderr", "\"\\\x00\t\ufffd\n"},
		{"stdout", "twé\n"},
		{"stdout", "torn"},
		{"nodeerr", "[berth: 2 KiB of the log were cut here]\n"},
		{"stdout", "rest\n"},
		{"stdout", "last"},
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("records (-want +got):\n%s", diff)
	}
}

// Records must add up to the log, however long its lines and wherever it is split.
func FuzzRecords(f *testing.F) {
	f.Add("a\nb\xf0\x9f\n", uint16(3), uint16(1))
	f.Add("a🎉€", uint16(30_000), uint16(4097))
	f.Fuzz(func(t *testing.T, text string, repeats, chunkSize uint16) {
		log := strings.Repeat(text, min(int(repeats), 4*maxRecord/(len(text)+1)))
		var chunks []model.LogChunk
		for data := range slices.Chunk([]byte(log), int(chunkSize)+1) {
			chunks = append(chunks, stdout(string(data)))
		}
		var got strings.Builder
		for _, r := range recordsOf(t, chunks...) {
			if utf8.RuneCountInString(r.Log) > maxRecord {
				t.Errorf("a record has %d bytes", len(r.Log))
			}
			got.WriteString(r.Log)
		}
		if got.String() != string([]rune(log)) {
			t.Errorf("the records of %q differ from it", text)
		}
	})
}

func TestLogsAreStreamedWithoutAllocating(t *testing.T) {
	logs := logOf(slices.Repeat([]model.LogChunk{stdout(strings.Repeat("y\n", 1000))}, 100)...)
	allocations := testing.AllocsPerRun(1, func() {
		if err := writeOneTask(io.Discard, model.Job{}, model.TaskState{Phase: model.TaskRunning}, logs); err != nil {
			t.Error(err)
		}
	})
	if allocations > 1000 {
		t.Errorf("%v allocations for 100,000 lines", allocations)
	}
}

func TestWriteStatePassesOnErrors(t *testing.T) {
	running, broken := model.TaskState{Phase: model.TaskRunning}, errors.New("broken")
	err := writeOneTask(io.Discard, model.Job{}, running, func(int) iter.Seq2[model.LogChunk, error] {
		return func(yield func(model.LogChunk, error) bool) { yield(model.LogChunk{}, broken) }
	})
	if !errors.Is(err, broken) {
		t.Errorf("with a broken log: %v", err)
	}

	r, w := io.Pipe()
	r.CloseWithError(broken)
	err = writeOneTask(w, model.Job{}, running, func(int) iter.Seq2[model.LogChunk, error] {
		return func(yield func(model.LogChunk, error) bool) {
			for more := true; more; {
				more = yield(stdout("without end\n"), nil)
			}
		}
	})
	if !errors.Is(err, broken) {
		t.Errorf("with a broken writer: %v", err)
	}
}
