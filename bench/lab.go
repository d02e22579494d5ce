package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"
)

// image is the name that every contender knows the busybox image by.
const image = "localhost/bench:1"

// A lab is a scratch directory and all that has been started in it.
type lab struct {
	dir string
	// rootfs is a directory with the image's files, and archive a tar of it.
	rootfs, archive string
	// cgroup is the parent of the peers' containers.
	cgroup string
	undo   []func() error
}

func newLab(ctx context.Context) (*lab, error) {
	l := &lab{}
	var err error
	if l.dir, err = os.MkdirTemp("/var/tmp", "berth-bench-"); err != nil {
		return l, err
	}
	l.onClose(func() error { return os.RemoveAll(l.dir) })
	l.rootfs, l.archive = l.path("rootfs"), l.path("rootfs.tar")
	const script = `install -D /bin/busybox "$1/bin/busybox" && for applet in $(/bin/busybox --list); do
		[ "$applet" = busybox ] || ln -s busybox "$1/bin/$applet"; done && tar -C "$1" -cf "$2" .`
	_, err = output(ctx, "sh", "-c", script, "sh", l.rootfs, l.archive)
	return l, err
}

func (l *lab) path(name string) string { return filepath.Join(l.dir, name) }

func (l *lab) onClose(undo func() error) { l.undo = append(l.undo, undo) }

func (l *lab) close() (err error) {
	for _, undo := range slices.Backward(l.undo) {
		err = errors.Join(err, undo())
	}
	return err
}

// daemon starts a program for the life of the lab, and waits until ready succeeds.
func (l *lab) daemon(ctx context.Context, command, ready []string) (pid int, err error) {
	log, err := os.CreateTemp(l.dir, "daemon-*.log")
	if err != nil {
		return 0, err
	}
	defer log.Close()
	cmd := exec.Command(command[0], command[1:]...)
	cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = log, log, &syscall.SysProcAttr{Setpgid: true}
	if err := cmd.Start(); err != nil {
		return 0, err
	}
	l.onClose(func() error { return errors.Join(cmd.Process.Signal(syscall.SIGTERM), cmd.Wait()) })
	for deadline := time.Now().Add(time.Minute); ctx.Err() == nil && time.Now().Before(deadline); time.Sleep(50 * time.Millisecond) {
		if _, err := output(ctx, ready...); err == nil {
			return cmd.Process.Pid, nil
		}
	}
	text, _ := os.ReadFile(log.Name())
	return 0, fmt.Errorf("%s did not come up:\n%s", strings.Join(command, " "), text)
}

// output runs a command and returns what it printed.
func output(ctx context.Context, command ...string) (string, error) {
	var stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, command[0], command[1:]...)
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s: %w: %s", strings.Join(command, " "), err, stderr.Bytes())
	}
	return strings.TrimSpace(string(out)), nil
}

// with returns a command with more arguments.
func with(command []string, args ...string) []string { return slices.Concat(command, args) }
