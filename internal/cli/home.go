package cli

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"syscall"
)

const (
	homeVariable   = "BERTH_HOME"
	serverVariable = "BERTH_SERVER"

	socketFile = "berth.sock"
	// serverLock is held by a server for its whole life, and startLock by a
	// command while it starts one.
	serverLock = "server.lock"
	startLock  = "start.lock"
	serverLog  = "server.log"

	// maxSocketPath is what fits in a sockaddr_un on every system.
	maxSocketPath = 103
)

// A home is the directory of the local server's state, socket and settings.
type home string

func findHome() (home, error) {
	dir := os.Getenv(homeVariable)
	switch data := os.Getenv("XDG_DATA_HOME"); {
	case dir != "":
	case os.Geteuid() == 0:
		dir = "/var/lib/berth"
	case filepath.IsAbs(data):
		dir = filepath.Join(data, "berth")
	default:
		user, err := os.UserHomeDir()
		if err != nil {
			return "", fmt.Errorf("%w; set %s to a directory for Berth's state", err, homeVariable)
		}
		dir = filepath.Join(user, ".local", "share", "berth")
	}
	dir, err := filepath.Abs(dir)
	return home(dir), err
}

func (h home) path(name string) string { return filepath.Join(string(h), name) }

func (h home) url() string { return "unix://" + h.path(socketFile) }

// create makes the directory, and returns its path without symbolic links, so
// that each directory has one name.
func (h home) create() (home, error) {
	if err := os.MkdirAll(string(h), 0o700); err != nil {
		return "", fmt.Errorf("%w; set %s to a directory that you can write to", err, homeVariable)
	}
	dir, err := filepath.EvalSymlinks(string(h))
	if err != nil {
		return "", err
	}
	// Root's files and a user's, whose owners are shifted, cannot share a store.
	if info, err := os.Stat(h.path(serverLock)); err == nil {
		if owner := int(info.Sys().(*syscall.Stat_t).Uid); owner != os.Geteuid() {
			return "", fmt.Errorf("%s holds the state of user %d; run Berth as that user, or set %s to another directory", dir, owner, homeVariable)
		}
	}
	return home(dir), nil
}

// errLocked is returned by a lock that does not wait.
var errLocked = errors.New("locked")

// lock takes a file lock, which ends when the file is closed or the process dies.
func (h home) lock(name string, wait bool) (*os.File, error) {
	f, err := os.OpenFile(h.path(name), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, fmt.Errorf("%w; set %s to a directory that you can write to", err, homeVariable)
	}
	how := syscall.LOCK_EX
	if !wait {
		how |= syscall.LOCK_NB
	}
	for err = syscall.EINTR; errors.Is(err, syscall.EINTR); {
		err = syscall.Flock(int(f.Fd()), how)
	}
	if err == nil {
		return f, nil
	}
	_ = f.Close()
	if errors.Is(err, syscall.EWOULDBLOCK) {
		return nil, errLocked
	}
	return nil, fmt.Errorf("lock %s: %w", f.Name(), err)
}

// withShortPath calls use with a path to the socket that fits a socket address.
func withShortPath(socket string, use func(path string) error) error {
	if len(socket) <= maxSocketPath {
		return use(socket)
	}
	dir, err := os.Open(filepath.Dir(socket))
	if err != nil {
		return err
	}
	defer dir.Close()
	return use(fmt.Sprintf("/proc/self/fd/%d/%s", dir.Fd(), filepath.Base(socket)))
}

func dialSocket(ctx context.Context, socket string) (conn net.Conn, err error) {
	err = withShortPath(socket, func(path string) error {
		conn, err = new(net.Dialer).DialContext(ctx, "unix", path)
		return err
	})
	return conn, err
}

// listen makes the socket, for its owner alone. The caller holds serverLock.
func (h home) listen() (listener net.Listener, err error) {
	socket := h.path(socketFile)
	if err := os.Remove(socket); err != nil && !errors.Is(err, os.ErrNotExist) {
		return nil, err
	}
	err = withShortPath(socket, func(path string) error {
		// Linux gives the socket's file the mode that the socket has when it is bound.
		config := net.ListenConfig{Control: func(_, _ string, c syscall.RawConn) error {
			return c.Control(func(fd uintptr) { _ = syscall.Fchmod(int(fd), 0o600) })
		}}
		if listener, err = config.Listen(context.Background(), "unix", path); err != nil {
			return err
		}
		listener.(*net.UnixListener).SetUnlinkOnClose(false) // a short path would not lead there any more
		return os.Chmod(socket, 0o600)
	})
	return listener, err
}
