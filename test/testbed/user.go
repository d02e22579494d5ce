package testbed

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"
)

// User is an ordinary account that exists only in the test's mount namespace.
type User struct {
	Name     string
	UID, GID int
	// FirstSubordinate begins the user's 65,536 subordinate uids and gids.
	FirstSubordinate int
	// Home belongs to the user, and has a path short enough for Unix sockets.
	Home string
}

// NewUser provides, until the test ends, a user with subordinate ids and
// access to /dev/net/tun. It needs real root. There is one user at a time:
// parallel tests share one that their parent made.
func NewUser(t testing.TB) *User {
	t.Helper()
	requireIsolation(t)
	u := &User{Name: "berthtest", UID: 61234, GID: 61234, FirstSubordinate: 2_000_000}
	var err error
	u.Home, err = os.MkdirTemp("/tmp", "berth-user-") // only its owner may enter t.TempDir
	must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(u.Home) })
	must(t, os.Chmod(u.Home, 0o755))
	must(t, os.Chown(u.Home, u.UID, u.GID))

	subordinates := fmt.Sprintf("%s:%d:65536\n", u.Name, u.FirstSubordinate)
	ReplaceFile(t, "/etc/subuid", subordinates)
	ReplaceFile(t, "/etc/subgid", subordinates)
	appendLine(t, "/etc/passwd", fmt.Sprintf("%s:x:%d:%d::%s:/bin/sh", u.Name, u.UID, u.GID, u.Home))
	appendLine(t, "/etc/group", fmt.Sprintf("%s:x:%d:", u.Name, u.GID))

	mount(t, "tmpfs", "/dev/net", "tmpfs", 0, "mode=755")
	must(t, unix.Mknod("/dev/net/tun", unix.S_IFCHR, int(unix.Mkdev(10, 200))))
	must(t, os.Chmod("/dev/net/tun", 0o666))
	return u
}

func appendLine(t testing.TB, path, line string) {
	t.Helper()
	old, err := os.ReadFile(path)
	must(t, err)
	ReplaceFile(t, path, strings.TrimRight(string(old), "\n")+"\n"+line+"\n")
}

// Install copies a program into the user's home and returns its new path.
// Programs that go test builds lie where the user cannot reach them.
func (u *User) Install(t testing.TB, program string) string {
	t.Helper()
	path := filepath.Join(u.Home, "bin", filepath.Base(program))
	// A child does the writing: a descriptor of ours could leak into a
	// concurrent fork and make the program "busy".
	if out, err := exec.Command("install", "-D", "-m", "755", program, path).CombinedOutput(); err != nil {
		t.Fatalf("install %s: %v: %s", program, err, out)
	}
	return path
}

// Command is exec.Command for a program that runs as the user, in their home.
func (u *User) Command(name string, args ...string) *exec.Cmd {
	cmd := exec.Command(name, args...)
	cmd.Dir = u.Home
	for _, variable := range os.Environ() {
		if !strings.HasPrefix(variable, "XDG_") && !strings.HasPrefix(variable, "SUDO_") {
			cmd.Env = append(cmd.Env, variable)
		}
	}
	cmd.Env = append(cmd.Env, "HOME="+u.Home, "USER="+u.Name, "LOGNAME="+u.Name, "TMPDIR="+u.Home,
		"PATH=/usr/local/bin:/usr/bin:/bin")
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: uint32(u.UID), Gid: uint32(u.GID)}}
	return cmd
}
