package publish

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"syscall"
	"testing"

	"github.com/berth/berth/internal/model"
)

// connect publishes a listener of the test's, and returns both ends of one connection.
func connect(t *testing.T) (port *Port, caller *net.TCPConn, task net.Conn) {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	port, err = Open(model.PublishedPort{Address: "127.0.0.1"}, func(ctx context.Context, _ uint16) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "tcp", listener.Addr().String())
	})
	if err == nil {
		t.Cleanup(func() { port.Close(t.Context()) })
		caller, err = net.DialTCP("tcp", nil, port.listener.Addr().(*net.TCPAddr))
	}
	if err == nil {
		task, err = listener.Accept()
	}
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _, _ = caller.Close(), task.Close() })
	return port, caller, task
}

func TestEachDirectionEndsAlone(t *testing.T) {
	_, caller, task := connect(t)
	go func() {
		request, _ := io.ReadAll(task)
		_, _ = task.Write(request)
		_ = task.Close()
	}()
	sent := bytes.Repeat([]byte("0123456789"), 1<<18)
	if _, err := caller.Write(sent); errors.Join(err, caller.CloseWrite()) != nil {
		t.Fatal("cannot send:", err)
	}
	if got, err := io.ReadAll(caller); err != nil || !bytes.Equal(got, sent) {
		t.Errorf("got %d of %d bytes back: %v", len(got), len(sent), err)
	}
}

func TestCloseLeavesNoConnectionAndNoPort(t *testing.T) {
	port, caller, _ := connect(t)
	ended, end := context.WithCancel(t.Context())
	end()
	port.Close(ended)
	if _, err := io.ReadAll(caller); !errors.Is(err, syscall.ECONNRESET) {
		t.Errorf("the caller's read ended with %v, want a reset, which it cannot take for a whole answer", err)
	}
	if _, err := port.listener.Accept(); !errors.Is(err, net.ErrClosed) {
		t.Errorf("Accept after Close: %v", err)
	}
}
