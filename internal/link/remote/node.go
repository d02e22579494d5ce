package remote

import (
	"context"
	"iter"
	"net"
	"time"

	"github.com/berth/berth/internal/link"
	"github.com/berth/berth/internal/model"
)

// What a server calls.
const (
	pingCall     = method[none, none]("ping")
	readLogCall  = method[model.LogRequest, none]("read-log")
	holdLogsCall = method[string, none]("hold-logs")
	dialCall     = method[dialRequest, none]("dial")
)

// holdPatience bounds the wait for a node to confirm a hold on logs.
const holdPatience = 5 * time.Second

type dialRequest struct {
	Allocation string
	Task       int
	Port       uint16
}

// serveNode returns the node's end of the server's calls.
func serveNode(node link.Node) handlers {
	h := handlers{}
	pingCall.serve(h, func(ctx context.Context, _ none) (none, error) { return none{}, node.Ping(ctx) })
	readLogCall.serveReplies(h, func(ctx context.Context, request model.LogRequest, s *stream) error {
		return encodeLog(s, node.ReadLog(ctx, request))
	})
	holdLogsCall.serveReplies(h, func(ctx context.Context, allocation string, s *stream) error {
		defer node.HoldLogs(allocation)()
		err := send(s, none{})
		<-ctx.Done()
		return err
	})
	dialCall.serveStream(h, func(ctx context.Context, r dialRequest, s *stream) error {
		task, err := node.Dial(ctx, r.Allocation, r.Task, r.Port)
		if err != nil {
			return err
		}
		defer context.AfterFunc(ctx, func() { _ = task.Close() })()
		_ = send(s, none{}) // if the link is down, the relay ends at once
		relay(s, task)
		return nil
	})
	serveCaches(h, node)
	return h
}

// A remoteNode implements link.Node on the server.
type remoteNode struct{ open opener }

func (n remoteNode) Ping(ctx context.Context) error {
	return pingCall.tell(ctx, n.open, none{})
}

func (n remoteNode) ReadLog(ctx context.Context, request model.LogRequest) iter.Seq2[model.LogChunk, error] {
	return func(yield func(model.LogChunk, error) bool) {
		c, err := readLogCall.start(ctx, n.open, request)
		if err != nil {
			yield(model.LogChunk{}, err)
			return
		}
		defer c.close()
		decodeLog(c, request.Offset)(func(chunk model.LogChunk, err error) bool { return yield(chunk, c.explain(err)) })
	}
}

// HoldLogs lasts while its stream is open, so a server that dies holds nothing.
func (n remoteNode) HoldLogs(allocation string) (release func()) {
	ctx, cancel := context.WithTimeout(context.Background(), holdPatience)
	defer cancel()
	s, err := holdLogsCall.establish(ctx, n.open, allocation)
	if err != nil {
		return func() {} // the reads that follow will say that the node is gone
	}
	return s.abort
}

func (n remoteNode) Dial(ctx context.Context, allocation string, task int, port uint16) (net.Conn, error) {
	s, err := dialCall.establish(ctx, n.open, dialRequest{allocation, task, port})
	if err != nil {
		return nil, err
	}
	return &conn{stream: s}, nil
}
