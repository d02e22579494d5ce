// Package holder keeps alive the namespaces that must outlive the server: the
// hub network namespace and, for an ordinary user, the user namespace in which
// that user is root. One detached process owns them.
package holder

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/berth/berth/internal/node/holder/detached"
)

// Config says where a holder is recorded and how one is started.
type Config struct {
	Dir string
	// Command must do nothing but wait for SIGTERM.
	Command []string
}

// Holder is a running holder process.
type Holder struct {
	process *detached.Process
}

// Ensure finds the live holder of c.Dir or starts one. It works both before
// and after Enter, and its errors name the remedy where one is known.
func Ensure(c Config) (*Holder, error) {
	if err := os.MkdirAll(c.Dir, 0o700); err != nil {
		return nil, err
	}
	dir, err := os.Open(c.Dir)
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	if err := unix.Flock(int(dir.Fd()), unix.LOCK_EX); err != nil {
		return nil, fmt.Errorf("lock %s: %w", c.Dir, err)
	}
	// Closing is not enough while a child forked meanwhile has yet to exec.
	defer func() { _ = unix.Flock(int(dir.Fd()), unix.LOCK_UN) }()

	record := filepath.Join(c.Dir, "holder.json")
	process, err := detached.Find(record)
	if errors.Is(err, detached.ErrNotRunning) {
		return start(record, c.Command)
	} else if err != nil {
		return nil, fmt.Errorf("find the namespace holder: %w", err)
	}
	return &Holder{process}, nil
}

func start(record string, command []string) (*Holder, error) {
	spec := detached.Spec{Record: record, Command: command, Cloneflags: unix.CLONE_NEWNET}
	if os.Geteuid() != 0 {
		ids, lacks := prerequisites()
		if len(lacks) > 0 {
			return nil, lackError(lacks)
		}
		spec.Cloneflags |= unix.CLONE_NEWUSER
		spec.Prepare = func(pid int) error {
			if err := ids.apply(pid); err != nil {
				return err
			}
			return tryEntering(pid)
		}
	}
	process, err := detached.Start(spec)
	if err != nil {
		return nil, explain(err, command)
	}
	return &Holder{process}, nil
}

// tryEntering finds out what Enter could not report, since Enter execs.
func tryEntering(pid int) error {
	out, err := exec.Command("nsenter", "--preserve-credentials", "--user="+namespacePath(pid, "user"),
		"--net="+namespacePath(pid, "net"), "--", "/bin/sh", "-c", ":").CombinedOutput()
	if err != nil {
		return fmt.Errorf("%w: %s", errNoEntry, strings.TrimSpace(string(out)))
	}
	return nil
}

// Rootless reports whether the process lacks the machine's real root. It is
// true for an ordinary user both before and after Enter.
func Rootless() bool {
	if os.Geteuid() != 0 {
		return true
	}
	// A kernel without user namespaces has no such file.
	uidMap, err := os.ReadFile("/proc/self/uid_map")
	return err == nil && !slices.Equal(strings.Fields(string(uidMap)), []string{"0", "0", "4294967295"})
}

// Enter moves the process into the holder's user namespace, and no other, by
// executing it anew with the same pid, arguments, environment and inheritable
// descriptors. It returns nil only if there is nothing to do: as root, or when
// already inside.
func (h *Holder) Enter() error {
	path := namespacePath(h.PID(), "user")
	theirs, err := os.Stat(path)
	if err != nil {
		return fmt.Errorf("inspect the namespace holder: %w", err)
	}
	ours, err := os.Stat("/proc/self/ns/user")
	if err != nil {
		return err
	}
	if os.SameFile(ours, theirs) {
		return nil
	}
	if os.Geteuid() == 0 {
		return fmt.Errorf("the namespace holder (pid %d) was started by another user: run Berth as that user, or set another BERTH_HOME", h.PID())
	}
	nsenter, err := exec.LookPath("nsenter")
	if err != nil {
		return lackError{missingNsenter()}
	}
	self, err := os.Executable()
	if err != nil {
		return err
	}
	// A process with several threads may not join a user namespace, and a Go
	// process always has several.
	argv := append([]string{"nsenter", "--preserve-credentials", "--user=" + path, "--", self}, os.Args[1:]...)
	return fmt.Errorf("execute %s: %w", nsenter, syscall.Exec(nsenter, argv, os.Environ()))
}

// PID returns the holder's process id.
func (h *Holder) PID() int { return h.process.PID() }

// Hub opens the hub network namespace. The caller closes it.
func (h *Holder) Hub() (*os.File, error) {
	f, err := os.Open(namespacePath(h.PID(), "net"))
	if !h.process.Alive() { // asked after opening, in case the pid changed hands
		if err == nil {
			_ = f.Close()
		}
		return nil, fmt.Errorf("namespace holder: %w", detached.ErrNotRunning)
	}
	return f, err
}

// Stop ends the holder and removes its record. It may be repeated.
func (h *Holder) Stop() error { return h.process.Stop() }

func namespacePath(pid int, kind string) string {
	return fmt.Sprintf("/proc/%d/ns/%s", pid, kind)
}
