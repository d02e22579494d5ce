package remote

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/hashicorp/yamux"
)

// A method is the name of a call, with the types of its request and its reply
// messages. The caller sends the name and the request, and closes the stream when it
// has what it wants or gives up.
type method[Request, Reply any] string

type none struct{}

// An opener gives the connection to call on.
type opener func(ctx context.Context) (*yamux.Session, error)

// A call is the caller's end of a stream.
type call struct {
	*stream
	ctx    context.Context
	detach func() bool
}

// start sends the request. The call lasts until it is closed or the context ends.
func (m method[Request, _]) start(ctx context.Context, open opener, request Request) (*call, error) {
	mux, err := open(ctx)
	if err != nil {
		return nil, err
	}
	conn, err := mux.OpenStream()
	if err != nil {
		return nil, errBroken
	}
	s := newStream(conn)
	c := &call{stream: s, ctx: ctx, detach: context.AfterFunc(ctx, s.abort)}
	if err = put(s, string(m)); err == nil {
		err = send(s, request)
	}
	if err != nil {
		c.close()
		return nil, c.explain(err)
	}
	return c, nil
}

func (c *call) close() {
	c.detach()
	c.abort()
}

// explain blames the context for what its end has caused.
func (c *call) explain(err error) error {
	if err != nil && c.ctx.Err() != nil {
		return c.ctx.Err()
	}
	return err
}

// ask makes a call that has one reply.
func (m method[Request, Reply]) ask(ctx context.Context, open opener, request Request) (reply Reply, err error) {
	c, err := m.start(ctx, open, request)
	if err != nil {
		return reply, err
	}
	defer c.close()
	reply, err = expect[Reply](c.stream)
	return reply, c.explain(err)
}

// tell is ask for a reply that says nothing.
func (m method[Request, _]) tell(ctx context.Context, open opener, request Request) error {
	_, err := m.ask(ctx, open, request)
	return err
}

// establish returns a stream that outlasts the context, after its first reply.
func (m method[Request, Reply]) establish(ctx context.Context, open opener, request Request) (*stream, error) {
	c, err := m.start(ctx, open, request)
	if err != nil {
		return nil, err
	}
	if _, err = expect[Reply](c.stream); err == nil && !c.detach() {
		err = ctx.Err()
	}
	if err != nil {
		c.close()
		return nil, c.explain(err)
	}
	return c.stream, nil
}

// follow passes each reply to see, until that fails or the callee has ended.
func (m method[Request, Reply]) follow(ctx context.Context, open opener, request Request, see func(Reply, io.Reader) error) error {
	c, err := m.start(ctx, open, request)
	if err != nil {
		return err
	}
	defer c.close()
	for {
		reply, err := receive[Reply](c.stream)
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err == nil {
			err = see(reply, c.stream)
		}
		if err != nil {
			return c.explain(err)
		}
	}
}

// upload is ask with data after the request. A refusal cuts the writing short.
func (m method[Request, Reply]) upload(ctx context.Context, open opener, request Request, write func(io.Writer) error) (reply Reply, err error) {
	c, err := m.start(ctx, open, request)
	if err != nil {
		return reply, err
	}
	defer c.close()
	answered := make(chan struct{})
	go func() {
		reply, err = expect[Reply](c.stream)
		close(answered)
		_ = c.conn.SetWriteDeadline(time.Unix(1, 0))
	}()
	written := write(c.stream)
	select {
	case <-answered:
		return reply, c.explain(err)
	default:
	}
	_ = c.finish(written) // if this fails, so does the wait for the reply
	<-answered
	if written != nil {
		err = written
	}
	return reply, c.explain(err)
}

// handlers are the methods that one side serves.
type handlers map[string]func(context.Context, *stream) error

// serveStream serves a method whose handler reads and writes the stream itself.
func (m method[Request, _]) serveStream(h handlers, handle func(context.Context, Request, *stream) error) {
	h[string(m)] = func(ctx context.Context, s *stream) error {
		request, err := expect[Request](s)
		if err != nil {
			return err
		}
		return handle(ctx, request, s)
	}
}

// serveReplies serves a method whose caller sends only the request. The handler's
// context ends when the caller gives up.
func (m method[Request, _]) serveReplies(h handlers, handle func(context.Context, Request, *stream) error) {
	m.serveStream(h, func(ctx context.Context, request Request, s *stream) error {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		go func() { // until the stream is closed, which follows the handler's return
			s.awaitHangUp()
			cancel()
			s.abort()
		}()
		return handle(ctx, request, s)
	})
}

// serve serves a method that is called with ask.
func (m method[Request, Reply]) serve(h handlers, handle func(context.Context, Request) (Reply, error)) {
	m.serveReplies(h, func(ctx context.Context, request Request, s *stream) error {
		reply, err := handle(ctx, request)
		if err != nil {
			return err
		}
		return put(s, reply)
	})
}

// serveUpload serves a method that is called with upload.
func (m method[Request, Reply]) serveUpload(h handlers, handle func(context.Context, Request, io.Reader) (Reply, error)) {
	m.serveStream(h, func(ctx context.Context, request Request, s *stream) error {
		reply, err := handle(ctx, request, s)
		if err != nil {
			return err
		}
		return put(s, reply)
	})
}

// run serves calls until the connection is down and their handlers have returned.
func (h handlers) run(ctx context.Context, mux *yamux.Session) {
	var calls sync.WaitGroup
	defer calls.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	for {
		conn, err := mux.AcceptStream()
		if err != nil {
			return
		}
		calls.Go(func() {
			s := newStream(conn)
			defer s.abort()
			name, err := expect[string](s)
			if handle := h[name]; handle != nil {
				err = handle(ctx, s)
			} else if err == nil {
				err = fmt.Errorf("the other end of the link does not know the call %q; upgrade Berth there", name)
			}
			if ctx.Err() != nil && err != nil {
				err = errBroken // it is this side's going away, not the call, that failed
			}
			_ = s.finish(err) // the caller may be gone
		})
	}
}
