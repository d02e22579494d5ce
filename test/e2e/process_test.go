package e2e

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
)

// patience bounds every wait. Only a test that fails comes near it.
const patience = 2 * time.Minute

// A process is a command that has been started. It ends with the test at the latest.
type process struct {
	t              *testing.T
	cmd            *exec.Cmd
	stdout, stderr output
	done           chan struct{}
}

// output may be read while it is written.
type output struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (o *output) Write(data []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.Write(data)
}

func (o *output) String() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.String()
}

// start captures the outputs that cmd does not send elsewhere.
func start(t *testing.T, cmd *exec.Cmd) *process {
	t.Helper()
	p := &process{t: t, cmd: cmd, done: make(chan struct{})}
	p.begin()
	t.Cleanup(func() { _ = cmd.Process.Kill() })
	return p
}

func (p *process) begin() {
	t, cmd := p.t, p.cmd
	t.Helper()
	if cmd.Stdout == nil {
		cmd.Stdout = &p.stdout
	}
	if cmd.Stderr == nil {
		cmd.Stderr = &p.stderr
	}
	check(t, cmd.Start())
	go func() {
		defer close(p.done)
		_ = cmd.Wait()
	}()
}

func (p *process) signal(s os.Signal) {
	p.t.Helper()
	check(p.t, p.cmd.Process.Signal(s))
}

// await returns once text is on stdout or stderr.
func (p *process) await(text string) {
	p.t.Helper()
	has := func() bool { return strings.Contains(p.stdout.String()+p.stderr.String(), text) }
	eventually(p.t, fmt.Sprintf("%q prints %q", p.cmd.Args[1:], text), func() bool {
		select {
		case <-p.done:
			if !has() {
				p.t.Fatalf("ended without printing %q: %s", text, p.wait())
			}
		default:
		}
		return has()
	})
}

func (p *process) wait() outcome {
	p.t.Helper()
	select {
	case <-p.done:
	case <-time.After(patience):
		p.t.Fatalf("%q did not end\nstdout: %s\nstderr: %s", p.cmd.Args[1:], clip(p.stdout.String()), clip(p.stderr.String()))
	}
	return outcome{p.t, p.cmd.Args[1:], p.cmd.ProcessState.ExitCode(), p.stdout.String(), p.stderr.String()}
}

// An outcome is a command that has ended. Its methods are assertions.
type outcome struct {
	t              *testing.T
	args           []string
	code           int
	stdout, stderr string
}

func (o outcome) String() string {
	return fmt.Sprintf("%q exited with %d\nstdout: %s\nstderr: %s", o.args, o.code, clip(o.stdout), clip(o.stderr))
}

func (o outcome) exits(code int) outcome {
	o.t.Helper()
	if o.code != code {
		o.t.Fatalf("want exit code %d, but %s", code, o)
	}
	return o
}

// prints wants exactly this on stdout.
func (o outcome) prints(want string) outcome {
	o.t.Helper()
	if o.stdout != want {
		o.t.Errorf("want stdout %q (%d bytes, got %d), but %s", clip(want), len(want), len(o.stdout), o)
	}
	return o
}

// shows wants each part on stdout, and says on stderr.
func (o outcome) shows(parts ...string) {
	o.t.Helper()
	contains(o.t, fmt.Sprintf("stdout of %q", o.args), o.stdout, parts...)
}

func (o outcome) says(parts ...string) outcome {
	o.t.Helper()
	contains(o.t, fmt.Sprintf("stderr of %q", o.args), o.stderr, parts...)
	return o
}

func contains(t *testing.T, what, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%s lacks %q:\n%s", what, part, clip(text))
		}
	}
}

func equal[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, clip(diff))
	}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func clip(text string) string {
	const half = 1000
	if len(text) <= 2*half {
		return text
	}
	return text[:half] + " … " + text[len(text)-half:]
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	if !inTime(holds) {
		t.Fatalf("gave up waiting until %s", what)
	}
}

func inTime(holds func() bool) bool {
	deadline := time.Now().Add(patience)
	for pause := 5 * time.Millisecond; !holds(); pause = min(2*pause, 200*time.Millisecond) {
		if time.Now().After(deadline) {
			return false
		}
		time.Sleep(pause)
	}
	return true
}

// procStat returns the fields of a process's stat that follow its name.
func procStat(pid int) []string {
	stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	return strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:]))
}

// alive is false for a zombie, once all its threads have gone.
func alive(pid int) bool {
	const state, threads = 0, 17
	stat := procStat(pid)
	return len(stat) > threads && (stat[state] != "Z" || stat[threads] != "1")
}

func awaitExit(t *testing.T, pid int) {
	t.Helper()
	eventually(t, fmt.Sprintf("process %d has ended", pid), func() bool { return !alive(pid) })
}

func kill(t *testing.T, pid int) {
	t.Helper()
	if pid <= 1 {
		t.Fatalf("%d is not the id of a process of the test's", pid)
	}
	check(t, syscall.Kill(pid, syscall.SIGKILL))
	awaitExit(t, pid)
}
