// Package testbed gives tests a machine of their own to change: private mount
// and network namespaces, an ordinary user, and a stand-in for the internet.
// Nothing that it does is visible outside the test's process tree.
package testbed

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"syscall"
	"testing"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// outerVariable names the network namespace that Isolate left behind. Children
// inherit it, so a test binary that starts itself again stays where it is.
const outerVariable = "BERTH_TESTBED_OUTER"

// Isolate runs the test binary anew in mount and network namespaces of its own,
// with lo up, or exits. TestMain calls it first. An ordinary user also gets a
// user namespace, in which NewUser cannot work.
func Isolate() {
	var err error
	if !isolated() {
		err = reexecute()
	} else if os.Geteuid() == 0 {
		err = raiseLoopback()
	}
	if err != nil {
		fmt.Fprintf(os.Stderr, "testbed: cannot isolate the tests (run them as root, as `make test` does): %v\n", err)
		os.Exit(1)
	}
}

func isolated() bool {
	outer := os.Getenv(outerVariable)
	current, err := os.Readlink("/proc/self/ns/net")
	return err == nil && outer != "" && outer != current
}

func requireIsolation(t testing.TB) {
	t.Helper()
	if !isolated() {
		t.Fatal("TestMain must call testbed.Isolate first")
	}
}

// reexecute returns only on failure.
func reexecute() error {
	runtime.LockOSThread()
	outer, err := os.Readlink("/proc/self/ns/net")
	if err != nil {
		return err
	}
	self, err := os.Executable()
	if err != nil {
		return err
	}
	if err := os.Setenv(outerVariable, outer); err != nil {
		return err
	}
	if os.Geteuid() != 0 {
		unshare, err := exec.LookPath("unshare")
		if err != nil {
			return err
		}
		argv := []string{"unshare", "--map-root-user", "--mount", "--net", "--propagation=private", "--", self}
		return syscall.Exec(unshare, append(argv, os.Args[1:]...), os.Environ())
	}
	// After exec, the namespaces of this thread are those of the process.
	if err := unix.Unshare(unix.CLONE_NEWNS | unix.CLONE_NEWNET); err != nil {
		return fmt.Errorf("unshare: %w", err)
	}
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return fmt.Errorf("make mounts private: %w", err)
	}
	return syscall.Exec(self, os.Args, os.Environ())
}

func raiseLoopback() error {
	lo, err := netlink.LinkByName("lo")
	if err != nil || lo.Attrs().RawFlags&unix.IFF_UP != 0 {
		return err
	}
	return netlink.LinkSetUp(lo)
}

// ReplaceFile makes path read as content until the test ends. Tests that
// replace the same file cannot run in parallel.
func ReplaceFile(t testing.TB, path, content string) {
	t.Helper()
	requireIsolation(t)
	if _, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) {
		// A bind mount needs a file to cover, and the machine must not get one.
		layer := t.TempDir()
		mount(t, "tmpfs", layer, "tmpfs", 0, "")
		upper, work := filepath.Join(layer, "upper"), filepath.Join(layer, "work")
		must(t, os.Mkdir(upper, 0o755))
		must(t, os.Mkdir(work, 0o755))
		must(t, os.WriteFile(filepath.Join(upper, filepath.Base(path)), nil, 0o644))
		dir := filepath.Dir(path)
		mount(t, "overlay", dir, "overlay", 0, "lowerdir="+dir+",upperdir="+upper+",workdir="+work)
	}
	replacement := filepath.Join(t.TempDir(), filepath.Base(path))
	must(t, os.WriteFile(replacement, []byte(content), 0o644))
	must(t, os.Chmod(replacement, 0o644))
	mount(t, replacement, path, "", unix.MS_BIND, "")
}

func mount(t testing.TB, source, target, kind string, flags uintptr, data string) {
	t.Helper()
	if err := unix.Mount(source, target, kind, flags, data); err != nil {
		t.Fatalf("mount %s on %s: %v", source, target, err)
	}
	t.Cleanup(func() { _ = unix.Unmount(target, unix.MNT_DETACH) })
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
