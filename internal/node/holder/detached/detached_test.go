package detached

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func startSleeper(t *testing.T) *Process {
	t.Helper()
	p, err := Start(Spec{Record: filepath.Join(t.TempDir(), "record"), Command: []string{"sleep", "infinity"}})
	must(t, err)
	t.Cleanup(func() { must(t, p.Stop()) })
	return p
}

func TestProcessIsFoundUntilStopped(t *testing.T) {
	p := startSleeper(t)
	if session, _ := unix.Getsid(p.PID()); session != p.PID() {
		t.Errorf("session = %d, want its own, %d", session, p.PID())
	}
	found, err := Find(p.record)
	must(t, err)
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if err := found.Wait(ctx); !errors.Is(err, context.Canceled) {
		t.Errorf("Wait on a live process = %v, want the context's error", err)
	}
	must(t, found.Stop())
	if _, _, err := identify(p.PID()); err == nil {
		t.Error("the process remains, if only as a zombie")
	}
	if _, err := os.Stat(p.record); err == nil {
		t.Error("the record remains")
	}
}

func TestStaleRecordLeadsNowhere(t *testing.T) {
	p := startSleeper(t)
	for _, id := range []identity{{p.PID(), "1", p.id.Boot}, {p.PID(), p.id.Started, "an earlier boot"}, {}} {
		stale := &Process{record: filepath.Join(t.TempDir(), "record"), id: id}
		data, err := json.Marshal(id)
		must(t, err)
		must(t, os.WriteFile(stale.record, data, 0o600))
		if _, err := Find(stale.record); !errors.Is(err, ErrNotRunning) {
			t.Errorf("Find with %+v: %v, want ErrNotRunning", id, err)
		}
		if must(t, stale.Stop()); !p.Alive() {
			t.Fatalf("stopping %+v ended the pid's present owner", id)
		}
	}
}

func TestCommandNeverRunsWithoutARecord(t *testing.T) {
	dir := t.TempDir()
	witness := filepath.Join(dir, "ran")
	if _, err := Start(Spec{Record: filepath.Join(dir, "missing", "record"), Command: []string{"touch", witness}}); err == nil {
		t.Error("Start succeeded")
	}
	if _, err := os.Stat(witness); err == nil {
		t.Error("the command ran")
	}
}

func TestInheritedDescriptorsAreNotPassedOn(t *testing.T) {
	var pipe [2]int
	must(t, unix.Pipe2(pipe[:], 0))
	reader := os.NewFile(uintptr(pipe[0]), "pipe")
	defer reader.Close()
	must(t, unix.SetNonblock(pipe[0], true))
	startSleeper(t)
	must(t, unix.Close(pipe[1]))
	if _, err := reader.Read(make([]byte, 1)); !errors.Is(err, io.EOF) {
		t.Errorf("read from the pipe: %v, want its end", err)
	}
}
