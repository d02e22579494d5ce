package cli

import (
	"context"
	"errors"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"connectrpc.com/connect"
	"github.com/google/go-cmp/cmp"
	"google.golang.org/protobuf/testing/protocmp"
	"google.golang.org/protobuf/types/known/durationpb"

	berthv1 "github.com/berth/berth/gen/berth/v1"
	"github.com/berth/berth/gen/berth/v1/berthv1connect"
)

// A fakeServer's jobs print "out" and fail with code 3, on each of two attempts.
type fakeServer struct {
	berthv1connect.UnimplementedJobServiceHandler
	submitted chan *berthv1.SubmitJobRequest
}

func (s fakeServer) SubmitJob(_ context.Context, r *berthv1.SubmitJobRequest) (*berthv1.SubmitJobResponse, error) {
	if r.GetOptions().GetPool() != "" {
		return nil, connect.NewError(connect.CodeFailedPrecondition, errors.New("no such \x1b pool"))
	}
	s.submitted <- r
	return &berthv1.SubmitJobResponse{Id: "j"}, nil
}

func (fakeServer) WatchJob(_ context.Context, _ *berthv1.WatchJobRequest, stream *connect.ServerStream[berthv1.WatchJobResponse]) error {
	return stream.Send(&berthv1.WatchJobResponse{
		Job: &berthv1.Job{Id: "j", State: berthv1.JobState_JOB_STATE_FAILED, ExitCode: new(int32(3)), Attempts: 2, Retries: 1},
		Ops: []*berthv1.Op{{Id: "main", State: berthv1.OpState_OP_STATE_FAILED}},
	})
}

func (fakeServer) ReadLogs(_ context.Context, _ *berthv1.ReadLogsRequest, stream *connect.ServerStream[berthv1.ReadLogsResponse]) error {
	return stream.Send(outChunk("main", "out"))
}

// serveFake points commands at a fake server, on a socket whose path is too
// long for a socket address.
func serveFake(t *testing.T) fakeServer {
	h, err := home(filepath.Join(t.TempDir(), strings.Repeat("d", maxSocketPath))).create()
	if err != nil {
		t.Fatal(err)
	}
	listener, err := h.listen()
	if err != nil {
		t.Fatal(err)
	}
	if info, err := os.Stat(h.path(socketFile)); err != nil || info.Mode().Perm() != 0o600 {
		t.Errorf("the socket is not its owner's alone: %v, %v", info, err)
	}
	fake := fakeServer{submitted: make(chan *berthv1.SubmitJobRequest, 1)}
	_, handler := berthv1connect.NewJobServiceHandler(fake)
	server := &http.Server{Handler: handler}
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(func() { _ = server.Close() })
	t.Setenv(serverVariable, h.url())
	for _, name := range []string{"HOME", "DOCKER_CONFIG", "XDG_RUNTIME_DIR", "XDG_CONFIG_HOME"} {
		t.Setenv(name, string(h)) // no credentials of the user's
	}
	return fake
}

func berth(t *testing.T, line string) (code int, stdout, stderr string) {
	var out, errs strings.Builder
	code = Main(t.Context(), Env{Machine: struct{ Machine }{}, Args: strings.Fields(line), Stdin: strings.NewReader("{}"), Stdout: &out, Stderr: &errs})
	return code, out.String(), errs.String()
}

func TestRunFlagsReachTheServer(t *testing.T) {
	fake := serveFake(t)
	t.Setenv("PASSED", "on")
	code, stdout, stderr := berth(t, "run -d --image i --cpu 0.5 --memory 1.5G --timeout 1m --retries 0 -e A=b=c,d -e PASSED --entrypoint= -- ls -l")
	if code != 0 || stdout != "j\n" {
		t.Fatalf("exit %d, stdout %q, stderr %q; want the id alone", code, stdout, stderr)
	}
	want := &berthv1.SubmitJobRequest{
		Name:   "i",
		Source: &berthv1.SubmitJobRequest_Command{Command: &berthv1.Command{Image: "i", Entrypoint: []string{""}, Args: []string{"ls", "-l"}}},
		Options: &berthv1.JobOptions{
			Env: map[string]string{"A": "b=c,d", "PASSED": "on"}, Limits: &berthv1.Limits{CpuMillis: 500, MemoryBytes: 3 << 29},
			Timeout: durationpb.New(time.Minute), Retries: new(int32(0)), QueueTimeout: durationpb.New(0),
		},
	}
	got := <-fake.submitted
	if want.IdempotencyKey = got.GetIdempotencyKey(); want.GetIdempotencyKey() == "" {
		t.Error("the request has no idempotency key")
	}
	if diff := cmp.Diff(want, got, protocmp.Transform()); diff != "" {
		t.Errorf("request (-want +got):\n%s", diff)
	}
}

func TestRunCopiesEachAttemptAndExitsWithTheJobsCode(t *testing.T) {
	serveFake(t)
	code, stdout, stderr := berth(t, "run --image i")
	if code != 3 || stdout != "outout" || stderr != "berth: attempt 1 of 2 failed; trying again\n" {
		t.Errorf("exit %d, stdout %q, stderr %q", code, stdout, stderr)
	}
}

func TestMistakesAreExplainedOnStderr(t *testing.T) {
	serveFake(t)
	for _, c := range []struct {
		line string
		code int
		text string
	}{
		{"run", 125, "give one job file"},
		{"run alpine", 125, "berth run --image alpine"},
		{"run -", 125, "stdin:1:1: error"},
		{"run -w /x job.json", 125, "go with --image"},
		{"run --image i --cpu NaN", 125, "number of cores"},
		{"run --image i --var A", 125, "--var takes NAME=VALUE"},
		{"run --image i -e BERTH_NOT_SET", 125, "no such variable"},
		{"run --image i -- \xff", 125, "not valid UTF-8"},
		{"run --image i --pool p", 125, "berth: no such   pool\n"},
		{"job wait", 125, "usage: berth job wait ID"},
		{"job lgos", 1, "`berth job logs`"},
		{"job ls -o yaml", 1, "text and json"},
		{"validate -", 1, "stdin:1:1: error"},
	} {
		if code, stdout, stderr := berth(t, c.line); code != c.code || stdout != "" || !strings.Contains(stderr, c.text) {
			t.Errorf("berth %s: exit %d, stdout %q, stderr %q; want %d and %q", c.line, code, stdout, stderr, c.code, c.text)
		}
	}
}

func TestStatusAndStopStartNoServer(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "home")
	t.Setenv(homeVariable, dir)
	t.Setenv(serverVariable, "")
	for line, want := range map[string]int{"server status": 1, "server stop": 0} {
		if code, _, stderr := berth(t, line); code != want || !strings.Contains(stderr, "no server") {
			t.Errorf("berth %s: exit %d, stderr %q", line, code, stderr)
		}
	}
	if _, err := os.Stat(dir); err == nil {
		t.Error("a home was made")
	}
}
