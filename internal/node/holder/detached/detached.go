// Package detached runs processes that outlive the server, and finds them
// again through a record on disk. No such process runs without a record, and a
// record never leads to a stranger that was given the same pid.
package detached

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// stopGrace is how long a process has to obey each of SIGTERM and SIGKILL.
const stopGrace = 3 * time.Second

// ErrNotRunning means that there is no record, or that its process has ended.
var ErrNotRunning = errors.New("process is not running")

// Spec describes a process to start.
type Spec struct {
	Record     string // path of the record
	Command    []string
	Cloneflags uintptr
	Input      *os.File // becomes stdin; nil gives /dev/null
	Output     *os.File // takes stdout and stderr; nil discards them
	// Prepare, if set, runs when the process exists but Command has not begun.
	Prepare func(pid int) error
}

// Process is a recorded process.
type Process struct {
	record string
	id     identity
}

// identity tells a process from every other that the machine has ever run.
type identity struct {
	PID     int    `json:"pid"`
	Started string `json:"started"` // clock ticks since boot
	Boot    string `json:"boot"`
}

// Start runs a command in a session of its own and records it.
func Start(s Spec) (*Process, error) {
	if len(s.Command) == 0 {
		return nil, errors.New("no command given")
	}
	program, err := exec.LookPath(s.Command[0])
	if err != nil {
		return nil, err
	}
	if program, err = filepath.Abs(program); err != nil {
		return nil, err
	}
	gate, release, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer gate.Close()
	defer release.Close()

	// The shell waits for a line, which is sent once the record is written. If
	// we die before that, it reads the end of the pipe and leaves.
	script := []string{"-c", `read -r line <&3 && exec "$@" 3<&-`, "sh", program}
	cmd := exec.Command("/bin/sh", append(script, s.Command[1:]...)...)
	cmd.Dir = "/"
	if s.Input != nil {
		cmd.Stdin = s.Input
	}
	if s.Output != nil {
		cmd.Stdout, cmd.Stderr = s.Output, s.Output
	}
	// A nil entry closes that descriptor in the child, which must not keep
	// alive a lock or a pipe that we inherited.
	cmd.ExtraFiles = append([]*os.File{gate}, make([]*os.File, highestInheritable()-3)...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Cloneflags: s.Cloneflags}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	p, err := admit(s, cmd.Process.Pid)
	if err == nil {
		_, err = release.WriteString("\n")
	}
	if err != nil {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
		return nil, err
	}
	return p, cmd.Process.Release()
}

func admit(s Spec, pid int) (*Process, error) {
	if s.Prepare != nil {
		if err := s.Prepare(pid); err != nil {
			return nil, err
		}
	}
	id, _, err := identify(pid)
	if err != nil {
		return nil, err
	}
	data, err := json.Marshal(id)
	if err != nil {
		return nil, err
	}
	// No sync: what would lose the record ends the process too.
	return &Process{record: s.Record, id: id}, os.WriteFile(s.Record, data, 0o600)
}

// highestInheritable returns the highest descriptor that an exec would keep,
// and at least the gate's.
func highestInheritable() int {
	highest := 3
	entries, _ := os.ReadDir("/proc/self/fd")
	for _, e := range entries {
		fd, _ := strconv.Atoi(e.Name())
		if flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0); err == nil && flags&unix.FD_CLOEXEC == 0 {
			highest = max(highest, fd)
		}
	}
	return highest
}

// Find returns the live process that a record names, or ErrNotRunning.
func Find(record string) (*Process, error) {
	data, err := os.ReadFile(record)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, ErrNotRunning
	} else if err != nil {
		return nil, err
	}
	p := &Process{record: record}
	// A torn record belongs to a process that never passed its gate.
	if json.Unmarshal(data, &p.id) != nil || !p.Alive() {
		return nil, ErrNotRunning
	}
	return p, nil
}

func identify(pid int) (id identity, zombie bool, err error) {
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	if err != nil {
		return id, false, err
	}
	boot, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	if err != nil {
		return id, false, err
	}
	// After the name, which may hold any character, come the state (field 3 in
	// proc(5)) and later the start time (field 22).
	fields := strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:]))
	if len(fields) < 20 {
		return id, false, fmt.Errorf("/proc/%d/stat is too short", pid)
	}
	return identity{PID: pid, Started: fields[19], Boot: string(bytes.TrimSpace(boot))}, fields[0] == "Z", nil
}

// PID returns the process's id.
func (p *Process) PID() int { return p.id.PID }

// Alive reports whether the process still runs. It reaps one that has ended as
// our child, which it may be even though we have since called exec.
func (p *Process) Alive() bool {
	id, zombie, err := identify(p.id.PID)
	if err != nil || id != p.id {
		return false
	}
	if zombie {
		_, _ = unix.Wait4(p.id.PID, nil, unix.WNOHANG, nil)
	}
	return !zombie
}

// open returns a pidfd, through which no later owner of the pid can be reached.
func (p *Process) open() (int, error) {
	fd, err := unix.PidfdOpen(p.id.PID, 0)
	if !p.Alive() {
		if err == nil {
			_ = unix.Close(fd)
		}
		return -1, ErrNotRunning
	}
	return fd, os.NewSyscallError("pidfd_open", err)
}

// Wait returns nil once the process has ended.
func (p *Process) Wait(ctx context.Context) error {
	fd, err := p.open()
	if errors.Is(err, ErrNotRunning) {
		return nil
	} else if err != nil {
		return err
	}
	_ = unix.SetNonblock(fd, true) // so that the runtime polls it
	f := os.NewFile(uintptr(fd), "pidfd")
	defer f.Close()
	raw, err := f.SyscallConn()
	if err != nil {
		return err
	}
	defer context.AfterFunc(ctx, func() { _ = f.SetReadDeadline(time.Unix(1, 0)) })()
	if err = raw.Read(func(uintptr) bool { return !p.Alive() }); err != nil && ctx.Err() != nil {
		return ctx.Err()
	}
	return err
}

// Stop ends the process, by force if need be, and removes its record. It may
// be repeated.
func (p *Process) Stop() error {
	err := p.end(unix.SIGTERM)
	if errors.Is(err, context.DeadlineExceeded) {
		err = p.end(unix.SIGKILL)
	}
	if err != nil {
		return fmt.Errorf("stop process %d: %w", p.id.PID, err)
	}
	if _, err := Find(p.record); !errors.Is(err, ErrNotRunning) {
		return err // nil if the record has passed to a successor
	}
	if err := os.Remove(p.record); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

func (p *Process) end(signal unix.Signal) error {
	fd, err := p.open()
	if errors.Is(err, ErrNotRunning) {
		return nil
	} else if err != nil {
		return err
	}
	defer unix.Close(fd)
	if err := unix.PidfdSendSignal(fd, signal, nil, 0); err != nil && !errors.Is(err, unix.ESRCH) {
		return err
	}
	ctx, cancel := context.WithTimeout(context.Background(), stopGrace)
	defer cancel()
	return p.Wait(ctx)
}
