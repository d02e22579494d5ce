package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/berth/berth/client"
)

const (
	startTimeout = 2 * time.Minute
	startPoll    = 5 * time.Millisecond
	// restartGrace is how long a command that has lost its server leaves it to
	// whoever stopped that server to start the next.
	restartGrace = 3 * time.Second
	// maxServerLog is the size from which a starting server gets a new log.
	maxServerLog = 8 << 20
)

// A dialError says in full why there is no server to talk to.
type dialError struct {
	error
	// first says that no server has answered before.
	first bool
}

func (e *dialError) Unwrap() error { return e.error }

// A dialer reaches the server's socket.
type dialer struct {
	socket string
	// home is set if a server is to be started there when none answers.
	home    home
	console *console
	// connected says that a server has answered before.
	connected atomic.Bool
}

// connect returns the client. With start, it brings up a local server if need be.
func (a *app) connect(start bool) (*client.Client, error) {
	if a.client != nil {
		return a.client, nil
	}
	to, err := a.destination()
	if err != nil {
		return nil, err
	}
	if to.remote() {
		to.config.Patience, to.config.Waiting = remotePatience, func(cause error) {
			text, _, _ := strings.Cut(explain(cause), "\n")
			a.console.say("waiting for a server: %s", strings.TrimSuffix(text, whatWasAccepted))
		}
	} else {
		d, err := a.localDialer(strings.TrimPrefix(to.config.URL, "unix://"), start)
		if err != nil {
			return nil, err
		}
		to.config = client.Config{Dial: d.dial, Namespace: to.config.Namespace}
	}
	if a.client, err = client.New(to.config); err != nil && to.remote() {
		return nil, fmt.Errorf("%s: %w", cmp.Or(to.context, serverVariable), err)
	}
	return a.client, err
}

// localDialer reaches a socket or, without one, the server of the home.
func (a *app) localDialer(socket string, start bool) (*dialer, error) {
	d := &dialer{console: a.console, socket: socket}
	if socket != "" {
		return d, nil
	}
	if err := a.needLinux("a server on this machine"); err != nil {
		return nil, err
	}
	h, err := findHome()
	if d.socket = h.path(socketFile); start {
		d.home = h
	}
	return d, err
}

func noServer(err error) bool {
	return errors.Is(err, os.ErrNotExist) || errors.Is(err, syscall.ECONNREFUSED)
}

func (d *dialer) dial(ctx context.Context) (net.Conn, error) {
	conn, err := dialSocket(ctx, d.socket)
	switch {
	case err == nil:
	case errors.Is(err, os.ErrPermission):
		err = fmt.Errorf("the server at %s is another user's; run Berth as that user, or set %s to a directory of your own", d.socket, homeVariable)
	case noServer(err) && d.home != "":
		conn, err = d.start(ctx)
	case noServer(err):
		err = &notRunningError{d.socket}
	}
	if err != nil {
		return nil, &dialError{err, !d.connected.Load()}
	}
	d.connected.Store(true)
	return conn, nil
}

type notRunningError struct{ socket string }

func (e *notRunningError) Error() string {
	return "no server answers at " + e.socket + "; `berth server` starts one"
}

// start returns a connection to a server that it has started, or that came up
// meanwhile.
func (d *dialer) start(ctx context.Context) (net.Conn, error) {
	h, err := d.home.create()
	if err != nil {
		return nil, err
	}
	starting, err := h.lock(startLock, true)
	if err != nil {
		return nil, err
	}
	defer starting.Close()
	notBefore := time.Now()
	if d.connected.Load() {
		notBefore = notBefore.Add(restartGrace)
	}
	var exited <-chan error
	for deadline := time.Now().Add(startTimeout); time.Now().Before(deadline); {
		conn, err := dialSocket(ctx, d.socket)
		if !noServer(err) {
			if err == nil && exited != nil {
				d.console.say("started a server in the background for %s; `berth server stop` ends it", h)
			}
			return conn, err
		}
		if exited == nil && !time.Now().Before(notBefore) && !h.serverLives() {
			if exited, err = h.spawnServer(); err != nil {
				return nil, err
			}
		}
		select {
		case err := <-exited:
			if !h.serverLives() {
				return nil, err
			}
			exited = nil // it gave way to one that was started by hand
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-time.After(startPoll):
		}
	}
	return nil, fmt.Errorf("the server did not come up within %s; see %s", startTimeout, h.path(serverLog))
}

// serverLives reports whether a server is starting, running or stopping.
func (h home) serverLives() bool {
	lock, err := h.lock(serverLock, false)
	_ = lock.Close()
	return errors.Is(err, errLocked)
}

// spawnServer starts a detached server. The channel tells why it exited.
func (h home) spawnServer() (<-chan error, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	path := h.path(serverLog)
	var earlier int64
	if info, err := os.Stat(path); err == nil && (info.Size() < maxServerLog || os.Rename(path, path+".old") != nil) {
		earlier = info.Size()
	}
	log, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return nil, err
	}
	defer log.Close()
	server := exec.Command(self, "server", "--"+backgroundFlag)
	server.Dir, server.Stdout, server.Stderr = "/", log, log
	server.Env = append(os.Environ(), homeVariable+"="+string(h))
	server.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	withholdInherited()
	if err := server.Start(); err != nil {
		return nil, fmt.Errorf("start a server: %w", err)
	}
	exited := make(chan error, 1)
	go func() {
		cause := fmt.Sprint(server.Wait())
		if all, _ := os.ReadFile(path); int64(len(all)) > earlier {
			// Its last words may follow lines of its log.
			cause = strings.TrimSpace(string(all[earlier:]))
			if _, last, found := strings.Cut("\n"+cause, "\nberth: "); found {
				cause = last
			}
		}
		exited <- fmt.Errorf("the server cannot start: %s\n`berth doctor` checks this machine", cause)
	}()
	return exited, nil
}

// withholdInherited keeps the descriptors that this process was given, such as
// make's or a CI runner's pipes, from a server that would hold them open.
func withholdInherited() {
	entries, _ := os.ReadDir("/dev/fd")
	for _, entry := range entries {
		if fd, _ := strconv.Atoi(entry.Name()); fd > 2 {
			syscall.CloseOnExec(fd)
		}
	}
}
