package remote

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/hashicorp/yamux"

	"github.com/berth/berth/internal/link"
	"github.com/berth/berth/internal/model"
)

// pair serves h at the other end of the connection that it returns.
func pair(t *testing.T, h handlers) (opener, *yamux.Session) {
	t.Helper()
	near, far := net.Pipe()
	caller, err := yamux.Client(&muxConn{Conn: near}, muxConfig())
	must(t, err)
	callee, err := yamux.Server(&muxConn{Conn: far}, muxConfig())
	must(t, err)
	var serving sync.WaitGroup
	serving.Go(func() { h.run(context.Background(), callee) })
	t.Cleanup(func() {
		_ = caller.Close()
		serving.Wait()
	})
	return func(context.Context) (*yamux.Session, error) { return caller, nil }, callee
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

const probe = method[string, string]("probe")

func TestErrorsKeepTheirKindAndText(t *testing.T) {
	h := handlers{}
	probe.serve(h, func(_ context.Context, kind string) (string, error) {
		return "", fmt.Errorf("words: %w", errorKinds()[kind])
	})
	open, _ := pair(t, h)
	for name, kind := range errorKinds() {
		_, err := probe.ask(t.Context(), open, name)
		for other, otherKind := range errorKinds() {
			if errors.Is(err, otherKind) != (other == name) || err.Error() != "words: "+kind.Error() {
				t.Errorf("%s arrived as %v, which is wrong about %s", name, err, other)
			}
		}
	}
	if err := pingCall.tell(t.Context(), open, none{}); err == nil || errors.Is(err, link.ErrBroken) {
		t.Errorf("an unknown call gives %v, which must not be retried", err)
	}
}

func TestGivingUpEndsTheHandlerEvenInABlockedWrite(t *testing.T) {
	h, ended := handlers{}, make(chan error)
	probe.serveReplies(h, func(ctx context.Context, _ string, s *stream) (err error) {
		for err = send(s, "begun"); err == nil; {
			_, err = s.Write(make([]byte, maxData))
		}
		<-ctx.Done()
		ended <- err
		return err
	})
	open, _ := pair(t, h)
	enough := errors.New("enough")
	if err := probe.follow(t.Context(), open, "", func(string, io.Reader) error { return enough }); !errors.Is(err, enough) {
		t.Errorf("follow = %v", err)
	}
	if err := <-ended; err == nil {
		t.Error("the handler's write went through")
	}
}

func TestUploadIsWholeOrFailsOnBothSides(t *testing.T) {
	h, received := handlers{}, make(chan error, 1)
	probe.serveUpload(h, func(_ context.Context, request string, data io.Reader) (string, error) {
		if request == "refuse" {
			return "", model.ErrNotFound
		}
		n, err := io.Copy(io.Discard, data)
		received <- err
		return fmt.Sprint(n), err
	})
	open, callee := pair(t, h)
	write := func(verdict func() error) func(io.Writer) error {
		return func(w io.Writer) error {
			_, err := w.Write(make([]byte, 3*window))
			return errors.Join(err, verdict())
		}
	}
	if got, err := probe.upload(t.Context(), open, "", write(func() error { return nil })); got != fmt.Sprint(3*window) || err != nil || <-received != nil {
		t.Errorf("a whole upload gives %s, %v", got, err)
	}
	if _, err := probe.upload(t.Context(), open, "", write(func() error { return syscall.EIO })); !errors.Is(err, syscall.EIO) || <-received == nil {
		t.Errorf("an upload whose source failed gives %v, or was taken for whole", err)
	}
	_, err := probe.upload(t.Context(), open, "refuse", func(w io.Writer) (err error) {
		for err == nil {
			_, err = w.Write(make([]byte, maxData))
		}
		return err
	})
	if !errors.Is(err, model.ErrNotFound) {
		t.Errorf("an endless upload that is refused gives %v", err)
	}
	if _, err := probe.upload(t.Context(), open, "", write(callee.Close)); !errors.Is(err, link.ErrBroken) || <-received == nil {
		t.Errorf("an upload whose link broke gives %v, or was taken for whole", err)
	}
}

// A bytesConn reads from a record of frames.
type bytesConn struct {
	net.Conn
	bytes.Buffer
}

func (c *bytesConn) Read(p []byte) (int, error)  { return c.Buffer.Read(p) }
func (c *bytesConn) Write(p []byte) (int, error) { return c.Buffer.Write(p) }

func TestStreamThatIsCutAnywhereNeverEndsCleanly(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	record, want := &bytesConn{}, ""
	s := newStream(record)
	for i := range 10 {
		data := bytes.Repeat([]byte{'a' + byte(i)}, random.IntN(20))
		must(t, put(s, fmt.Sprint(i)))
		_, err := s.Write(data)
		must(t, err)
		want += fmt.Sprint(i) + string(data)
	}
	must(t, s.finish(nil))
	for cut := range record.Len() + 1 {
		s, got := newStream(&bytesConn{Buffer: *bytes.NewBuffer(record.Bytes()[:cut])}), ""
		var err error
		for err == nil {
			var message string
			if message, err = receive[string](s); err == nil {
				var data []byte
				data, err = io.ReadAll(s)
				got += message + string(data)
			}
		}
		if whole := cut == record.Len(); errors.Is(err, io.EOF) != whole || whole && got != want || !whole && !errors.Is(err, link.ErrBroken) {
			t.Fatalf("cut at %d of %d: read %q, %v", cut, record.Len(), got, err)
		}
	}
}

// A portNode's tasks are one listener.
type portNode struct {
	link.Node
	address string
}

func (n portNode) Dial(context.Context, string, int, uint16) (net.Conn, error) {
	return net.Dial("tcp", n.address)
}

func TestDialledConnectionHalfClosesAndTimesOutLikeTCP(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	open, _ := pair(t, serveNode(portNode{address: listener.Addr().String()}))
	dialling, cancel := context.WithCancel(t.Context())
	near, err := remoteNode{open}.Dial(dialling, "a", 0, 80)
	cancel() // which is no concern of the connection's
	must(t, err)
	defer near.Close()
	far, err := listener.Accept()
	must(t, err)

	must(t, near.SetReadDeadline(time.Now().Add(-time.Second)))
	if _, err := near.Read(make([]byte, 1)); !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Errorf("a read past its deadline gives %v", err)
	}
	must(t, near.SetReadDeadline(time.Time{}))
	_, err = io.WriteString(near, "question")
	must(t, errors.Join(err, near.(*conn).CloseWrite()))
	question, err := io.ReadAll(far)
	must(t, err)
	_, err = fmt.Fprintf(far, "answer to %s", question)
	must(t, errors.Join(err, far.Close()))
	if answer, err := io.ReadAll(near); string(answer) != "answer to question" || err != nil {
		t.Errorf("read %q, %v", answer, err)
	}

	must(t, listener.Close())
	if _, err := (remoteNode{open}).Dial(t.Context(), "a", 0, 80); !errors.Is(err, syscall.ECONNREFUSED) {
		t.Errorf("a dial to a closed port gives %v", err)
	}
}
