// Package guest is what berth-guest does inside a container.
package guest

import (
	"errors"
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"runtime/debug"
	"strconv"
	"syscall"
)

const (
	// Path is where containers see berth-guest. It is on /dev's tmpfs, so the
	// image's own files show no trace of it.
	Path = "/dev/.berth-guest"
	// CommandInit is the first argument of berth-guest that selects Init.
	CommandInit = "init"
	// CommandPause is the one that selects Pause.
	CommandPause = "pause"
	// Threads is the most that Init adds to a container's count of pids.
	Threads = 8

	// launchFD is a pipe to the shim. Init closes it once the command runs, or
	// writes to it why the command does not.
	launchFD = 3

	// As in a shell.
	exitCannotRun = 126
	exitNotFound  = 127
)

// Init runs a command, forwards signals to it and reaps orphans. It returns the
// command's exit code, or 128 plus the signal that killed it.
func Init(args []string) int {
	// A thread that cannot be made is fatal to Go, and the command may use up
	// the container's pids. So Init has all its threads before it forks: it has
	// no collector, and it takes one signal first.
	runtime.GOMAXPROCS(1)
	debug.SetGCPercent(-1)
	signals := make(chan os.Signal, 64)
	children := make(chan os.Signal, 1)
	signal.Notify(signals, forwarded()...)
	signal.Notify(children, syscall.SIGCHLD)
	_ = syscall.Kill(os.Getpid(), syscall.SIGCHLD)
	<-children

	syscall.CloseOnExec(launchFD)
	var child int
	err := launch(args, func(path string) (err error) {
		child, err = syscall.ForkExec(path, args, &syscall.ProcAttr{Env: os.Environ(), Files: []uintptr{0, 1, 2}})
		return err
	})
	if err != nil {
		return cannotRun(args[0], err)
	}
	_ = syscall.Close(launchFD)

	for {
		select {
		case s := <-signals:
			_, _, _ = syscall.RawSyscall(syscall.SYS_KILL, uintptr(child), uintptr(s.(syscall.Signal)), 0)
		case <-children:
			if code, exited := reap(child); exited {
				return code
			}
		}
	}
}

// forwarded lists the signals that are meant for the command.
func forwarded() []os.Signal {
	const firstRealTime, last = 34, 64
	signals := []os.Signal{
		syscall.SIGHUP, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGABRT, syscall.SIGUSR1, syscall.SIGUSR2,
		syscall.SIGPIPE, syscall.SIGALRM, syscall.SIGTERM, syscall.SIGCONT, syscall.SIGTSTP, syscall.SIGWINCH,
		syscall.SIGPWR, syscall.SIGIO, syscall.SIGXCPU, syscall.SIGXFSZ, syscall.SIGVTALRM,
	}
	for s := syscall.Signal(firstRealTime); s <= last; s++ {
		signals = append(signals, s)
	}
	return signals
}

// launch completes the environment, finds the command and has start run it.
func launch(args []string, start func(path string) error) error {
	if err := loadSecretEnv(); err != nil {
		return err
	}
	path, err := exec.LookPath(args[0])
	if lookup, ok := errors.AsType[*exec.Error](err); ok && !errors.Is(err, exec.ErrDot) {
		if cause, ok := errors.AsType[*os.PathError](lookup.Err); ok {
			return cause.Err
		}
		return lookup.Err
	}
	if err = start(path); errors.Is(err, syscall.ENOENT) {
		return errors.New("the interpreter or dynamic loader that it names is not in the image")
	}
	return err
}

// cannotRun tells the shim why, and returns the exit code.
func cannotRun(command string, err error) int {
	_, _ = syscall.Write(launchFD, []byte("cannot run "+strconv.Quote(command)+": "+err.Error()))
	if errors.Is(err, exec.ErrNotFound) || errors.Is(err, syscall.ENOENT) {
		return exitNotFound
	}
	return exitCannotRun
}

// reap collects every process that has exited.
func reap(child int) (code int, exited bool) {
	for {
		var status syscall.WaitStatus
		switch pid, err := syscall.Wait4(-1, &status, syscall.WNOHANG, nil); {
		case errors.Is(err, syscall.EINTR):
		case pid <= 0:
			return 0, false
		case pid == child && status.Signaled():
			return 128 + int(status.Signal()), true
		case pid == child:
			return status.ExitStatus(), true
		}
	}
}

// Pause waits for SIGTERM. It is the command of a container that has no image.
func Pause() {
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGTERM)
	<-signals
}
