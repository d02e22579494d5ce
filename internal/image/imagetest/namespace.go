package imagetest

import (
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"
)

const isolatedEnv = "BERTH_IMAGETEST_ISOLATED"

// Isolate runs the test binary again in a mount namespace of its own and, for
// an ordinary user, as root of a user namespace. Call it first in TestMain.
func Isolate() {
	if os.Getenv(isolatedEnv) != "" {
		return
	}
	args := []string{"unshare", "--mount", "--propagation", "private"}
	if os.Geteuid() != 0 {
		args = append(args, "--map-root-user", "--map-auto")
	}
	unshare, err := exec.LookPath("unshare")
	if err == nil {
		err = syscall.Exec(unshare, append(args, os.Args...), append(os.Environ(), isolatedEnv+"=1"))
	}
	fmt.Fprintln(os.Stderr, "cannot enter a mount namespace:", err)
	os.Exit(1)
}

// InUserNamespace reports the right value for image.Options.UserNamespace.
func InUserNamespace() bool {
	ids, _ := os.ReadFile("/proc/self/uid_map")
	return len(ids) > 0 && !strings.Contains(string(ids), "4294967295")
}

// Mount stacks layers (top first, relative to root) as a container would see
// them, until the test ends. It needs Isolate.
func Mount(t testing.TB, root string, layers []string) string {
	t.Helper()
	dir := t.TempDir()
	for _, sub := range []string{"upper", "work", "merged"} {
		check(t, os.Mkdir(dir+"/"+sub, 0o755))
	}
	options := fmt.Sprintf("lowerdir=%s,upperdir=%s/upper,workdir=%[2]s/work,volatile", strings.Join(layers, ":"), dir)
	if InUserNamespace() {
		options += ",userxattr"
	}
	mounted := make(chan error)
	go func() { mounted <- mountFrom(root, dir+"/merged", options) }()
	check(t, <-mounted)
	t.Cleanup(func() { check(t, unix.Unmount(dir+"/merged", unix.MNT_DETACH)) })
	return dir + "/merged"
}

// mountFrom gives its thread a working directory of its own. The thread stays
// locked, so that it ends with the goroutine.
func mountFrom(cwd, target, options string) error {
	runtime.LockOSThread()
	if err := unix.Unshare(unix.CLONE_FS); err != nil {
		return err
	}
	if err := unix.Chdir(cwd); err != nil {
		return err
	}
	return os.NewSyscallError("mount overlay", unix.Mount("overlay", target, "overlay", 0, options))
}
