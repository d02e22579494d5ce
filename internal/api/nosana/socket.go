package nosana

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/coder/websocket"

	"github.com/berth/berth/internal/model"
)

// Nosana's close codes, where they are not the standard's.
const (
	closeUnauthorized websocket.StatusCode = 3000
	closeUnknownPath  websocket.StatusCode = 3003
	closeUnknownJob   websocket.StatusCode = 1007
	closeJobNotHere   websocket.StatusCode = 1008
)

const (
	maxSubscriptions = 64
	maxCloseReason   = 123 // what fits in a control frame
	// linger is the time for a further subscription once all have ended.
	linger = time.Second
)

// A subscription is a client's message.
type subscription struct {
	Path   string `json:"path"`
	Header string `json:"header"`
	Body   struct {
		Job   string `json:"jobAddress"`
		Group string `json:"group"`
		Op    string `json:"opId"`
		Type  string `json:"type"`
	} `json:"body"`
}

// A closing is an error that says how to end a socket.
type closing websocket.CloseError

func (c closing) Error() string { return c.Reason }

var errPeerGone = closing{websocket.StatusGoingAway, "the connection is lost"}

// A socket carries any number of subscriptions. The first that fails ends it.
type socket struct {
	*api
	conn *websocket.Conn
	from string
}

func (a *api) serveSocket(w http.ResponseWriter, r *http.Request) {
	a.sockets.Add(1)
	defer a.sockets.Done()
	// The origin does not matter, since each message brings its own credential.
	conn, err := websocket.Accept(w, r, &websocket.AcceptOptions{InsecureSkipVerify: true})
	if err != nil {
		return // Accept has answered
	}
	s := socket{a, conn, r.RemoteAddr}
	ctx, cancel := context.WithCancel(r.Context())
	var running sync.WaitGroup
	end := s.closingFor(ctx, s.serve(ctx, &running))
	cancel()
	_ = conn.Close(end.Code, strings.ToValidUTF8(end.Reason[:min(len(end.Reason), maxCloseReason)], "")) // the peer may be gone
	running.Wait()
}

// serve returns why the socket must close. What it has started in running ends
// once the context has ended and the connection is closed.
func (s socket) serve(ctx context.Context, running *sync.WaitGroup) error {
	messages, ended := make(chan []byte), make(chan error, maxSubscriptions+1)
	running.Go(func() { ended <- s.read(ctx, messages) })
	running.Go(func() { s.ping(ctx) })
	idle, active := time.After(greetingTimeout), 0
	verdict := closing{closeUnauthorized, "no subscription came in time"}
	for {
		select {
		case message := <-messages:
			if active++; active > maxSubscriptions {
				return closing{websocket.StatusTryAgainLater, fmt.Sprintf("a socket has at most %d subscriptions; open another", maxSubscriptions)}
			}
			idle, verdict = nil, closing{websocket.StatusNormalClosure, "the job has ended"}
			running.Go(func() { ended <- s.subscribe(ctx, message) })
		case err := <-ended:
			if err != nil {
				return err
			}
			if active--; active == 0 {
				idle = time.After(linger)
			}
		case <-idle:
			return verdict
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// read, ping and send do their I/O under the server's last context: the library
// drops a connection, with no close code, when the context of a call ends.
func (s socket) read(ctx context.Context, messages chan<- []byte) error {
	for {
		_, message, err := s.conn.Read(s.aborted)
		if err != nil {
			return errPeerGone
		}
		select {
		case messages <- message:
		case <-ctx.Done():
		}
	}
}

func (s socket) ping(ctx context.Context) {
	for ticks := time.Tick(keepAlive); ; {
		select {
		case <-ticks:
			_ = s.conn.Ping(s.aborted) // read notices a lost connection
		case <-ctx.Done():
			return
		}
	}
}

// send writes a frame, whose data is JSON inside a string.
func send[T logLine | logEntry | stateChange](ctx context.Context, s socket, path string, data T) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	text, _ := json.Marshal(data) // strings and numbers cannot fail
	frame, _ := json.Marshal(struct {
		Path string `json:"path"`
		Data string `json:"data"`
	}{path, string(text)})
	writing, cancel := context.WithTimeout(s.aborted, transferTimeout)
	defer cancel()
	if s.conn.Write(writing, websocket.MessageText, frame) != nil {
		return errPeerGone
	}
	return nil
}

// subscribe returns nil when the job has ended and all of it has been sent.
func (s socket) subscribe(ctx context.Context, message []byte) error {
	var sub subscription
	if json.Unmarshal(message, &sub) != nil {
		return closing{websocket.StatusInternalError, `a message is JSON: {"path": "/flog", "header": TOKEN, "body": {"jobAddress": ID}}`}
	}
	stream, known := map[string]func(context.Context, subscription) error{
		"/flog": s.streamOutput, "/log": s.streamMessages, "/status": s.streamStates,
	}[sub.Path]
	if !known {
		return closing{closeUnknownPath, "the path must be /flog, /log or /status"}
	}
	ctx, done, err := s.admit(ctx, claim{header: sub.Header, job: sub.Body.Job, role: model.RoleViewer, from: s.from, action: "socket " + sub.Path})
	if err != nil {
		return err
	}
	defer func() { done(err) }()
	err = causeOf(ctx, stream(ctx, sub))
	return err
}

func (s socket) closingFor(ctx context.Context, err error) closing {
	if c, ok := errors.AsType[closing](err); ok {
		return c
	}
	status, text := s.explain(ctx, err)
	switch {
	case ctx.Err() != nil:
		return closing{websocket.StatusGoingAway, text}
	case status == http.StatusUnauthorized || status == http.StatusForbidden:
		return closing{closeUnauthorized, text}
	case status == http.StatusBadRequest:
		return closing{closeUnknownJob, text}
	case status == http.StatusServiceUnavailable:
		return closing{closeJobNotHere, text}
	}
	return closing{websocket.StatusInternalError, text}
}
