package remote

import (
	"context"
	"errors"
	"io"
	"iter"
	"time"

	"github.com/berth/berth/internal/link"
	"github.com/berth/berth/internal/logframe"
	"github.com/berth/berth/internal/model"
)

// What a node calls.
const (
	assignmentsCall = method[none, link.Assignments]("assignments")
	renewCall       = method[string, time.Duration]("renew")
	certifyCall     = method[none, []byte]("certify")
	planCall        = method[string, planReply]("plan")
	reportCall      = method[model.Report, none]("report")
	putLogCall      = method[taskRequest, none]("put-log")
	readTreeCall    = method[treeRequest, model.TreeEntry]("read-tree")
	putArtifactCall = method[taskRequest, none]("put-artifact")
)

// A planReply adds what a stored plan leaves out.
type planReply struct {
	Plan    *model.Plan
	Ingress model.Ingress
	Imports []model.Import
}

type taskRequest struct {
	Allocation string
	Task       int
}

type treeRequest struct{ Allocation, Tree string }

// serveSession returns the server's end of a node's calls. end hangs up.
func serveSession(session link.Session, end func()) handlers {
	h := handlers{}
	assignmentsCall.serveReplies(h, func(ctx context.Context, _ none, s *stream) error {
		defer end()
		for {
			assignments, err := session.Assignments(ctx)
			if err == nil {
				err = send(s, assignments)
			}
			if err != nil {
				return err
			}
		}
	})
	renewCall.serve(h, session.Renew)
	serveImports(h, session)
	planCall.serve(h, func(ctx context.Context, allocation string) (planReply, error) {
		plan, err := session.Plan(ctx, allocation)
		if err != nil {
			return planReply{}, err
		}
		return planReply{Plan: plan, Ingress: plan.Ingress, Imports: plan.Imports}, nil
	})
	reportCall.serve(h, func(ctx context.Context, report model.Report) (none, error) {
		return none{}, session.Report(ctx, report)
	})
	putLogCall.serveUpload(h, func(ctx context.Context, r taskRequest, data io.Reader) (none, error) {
		return none{}, session.PutLog(ctx, r.Allocation, r.Task, decodeLog(data, 0))
	})
	readTreeCall.serveReplies(h, func(ctx context.Context, r treeRequest, s *stream) error {
		return session.ReadTree(ctx, r.Allocation, r.Tree, func(entry model.TreeEntry, content io.Reader) error {
			err := put(s, entry)
			if err == nil && content != nil {
				_, err = io.Copy(s, content)
			}
			return err
		})
	})
	putArtifactCall.serveUpload(h, func(ctx context.Context, r taskRequest, data io.Reader) (none, error) {
		return none{}, session.PutArtifact(ctx, r.Allocation, r.Task, func(w io.Writer) error {
			_, err := io.Copy(w, data)
			return err
		})
	})
	return h
}

func (s *session) Renew(ctx context.Context, allocation string) (time.Duration, error) {
	return renewCall.ask(ctx, s.open, allocation)
}

func (s *session) Plan(ctx context.Context, allocation string) (*model.Plan, error) {
	reply, err := planCall.ask(ctx, s.open, allocation)
	if err != nil {
		return nil, err
	}
	if reply.Plan == nil {
		return nil, errBroken
	}
	reply.Plan.Ingress, reply.Plan.Imports = reply.Ingress, reply.Imports
	return reply.Plan, nil
}

func (s *session) Report(ctx context.Context, report model.Report) error {
	return reportCall.tell(ctx, s.open, report)
}

func (s *session) PutLog(ctx context.Context, allocation string, task int, log iter.Seq2[model.LogChunk, error]) error {
	_, err := putLogCall.upload(ctx, s.open, taskRequest{allocation, task}, func(w io.Writer) error { return encodeLog(w, log) })
	return err
}

func (s *session) ReadTree(ctx context.Context, allocation, tree string, each func(model.TreeEntry, io.Reader) error) error {
	return readTreeCall.follow(ctx, s.open, treeRequest{allocation, tree}, each)
}

func (s *session) PutArtifact(ctx context.Context, allocation string, task int, write func(io.Writer) error) error {
	_, err := putArtifactCall.upload(ctx, s.open, taskRequest{allocation, task}, write)
	return err
}

func encodeLog(w io.Writer, log iter.Seq2[model.LogChunk, error]) error {
	var frame []byte
	for chunk, err := range log {
		if err == nil {
			frame = logframe.Append(frame[:0], chunk)
			_, err = w.Write(frame)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func decodeLog(r io.Reader, offset int64) iter.Seq2[model.LogChunk, error] {
	return func(yield func(model.LogChunk, error) bool) {
		for decoder := logframe.NewDecoder(r, offset); ; {
			chunk, err := decoder.Next()
			if errors.Is(err, io.EOF) || !yield(chunk, err) || err != nil {
				return
			}
		}
	}
}
