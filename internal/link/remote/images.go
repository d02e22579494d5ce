package remote

import (
	"context"
	"io"

	"github.com/berth/berth/internal/link"
	"github.com/berth/berth/internal/model"
)

// What a server calls about images, and what a node does.
const (
	pullImageCall    = method[link.Pull, pullReply]("pull-image")
	fetchImportCall  = method[model.Import, none]("fetch-import")
	listImagesCall   = method[none, []model.Image]("list-images")
	removeImagesCall = method[[]model.ImageKey, removeReply]("remove-images")

	findImportCall = method[link.ImportName, model.Import]("find-import")
	openImportCall = method[link.ImportBlob, none]("open-import")
	conditionCall  = method[model.Condition, none]("report-condition")
)

// A pullReply has Progress, unless it is the last.
type pullReply struct {
	Progress        *model.Progress
	Digest, Warning string
}

type removeReply struct {
	Removed []model.Image
	Freed   int64
}

func serveImages(h handlers, node link.Node) {
	pullImageCall.serveReplies(h, func(ctx context.Context, pull link.Pull, s *stream) error {
		digest, warning, err := node.PullImage(ctx, pull, func(p model.Progress) {
			_ = send(s, pullReply{Progress: &p}) // a lost caller ends the context
		})
		if err != nil {
			return err
		}
		return put(s, pullReply{Digest: digest, Warning: warning})
	})
	fetchImportCall.serve(h, func(ctx context.Context, i model.Import) (none, error) { return none{}, node.FetchImport(ctx, i) })
	listImagesCall.serve(h, func(ctx context.Context, _ none) ([]model.Image, error) { return node.ListImages(ctx) })
	removeImagesCall.serve(h, func(ctx context.Context, keys []model.ImageKey) (reply removeReply, err error) {
		reply.Removed, reply.Freed, err = node.RemoveImages(ctx, keys)
		return reply, err
	})
}

func (n remoteNode) PullImage(ctx context.Context, pull link.Pull, progress func(model.Progress)) (digest, warning string, err error) {
	err = pullImageCall.follow(ctx, n.open, pull, func(reply pullReply, _ io.Reader) error {
		if digest, warning = reply.Digest, reply.Warning; reply.Progress != nil && progress != nil {
			progress(*reply.Progress)
		}
		return nil
	})
	return digest, warning, err
}

func (n remoteNode) FetchImport(ctx context.Context, i model.Import) error {
	return fetchImportCall.tell(ctx, n.open, i)
}

func (n remoteNode) ListImages(ctx context.Context) ([]model.Image, error) {
	return listImagesCall.ask(ctx, n.open, none{})
}

func (n remoteNode) RemoveImages(ctx context.Context, keys []model.ImageKey) (removed []model.Image, freed int64, err error) {
	reply, err := removeImagesCall.ask(ctx, n.open, keys)
	return reply.Removed, reply.Freed, err
}

func serveImports(h handlers, session link.Session) {
	findImportCall.serve(h, session.FindImport)
	openImportCall.serveReplies(h, func(ctx context.Context, request link.ImportBlob, s *stream) error {
		blob, err := session.OpenImport(ctx, request)
		if err != nil {
			return err
		}
		defer blob.Close()
		if err = put(s, none{}); err == nil {
			_, err = io.CopyBuffer(s, struct{ io.Reader }{blob}, make([]byte, maxData)) // hiding WriteTo fills the frames
		}
		return err
	})
	conditionCall.serve(h, func(ctx context.Context, c model.Condition) (none, error) {
		return none{}, session.ReportCondition(ctx, c)
	})
}

func (s *session) FindImport(ctx context.Context, name link.ImportName) (model.Import, error) {
	return findImportCall.ask(ctx, s.open, name)
}

func (s *session) OpenImport(ctx context.Context, blob link.ImportBlob) (io.ReadCloser, error) {
	c, err := openImportCall.start(ctx, s.open, blob)
	if err != nil {
		return nil, err
	}
	if _, err := expect[none](c.stream); err != nil {
		c.close()
		return nil, c.explain(err)
	}
	return replyData{c}, nil
}

// replyData is the data that follows a call's reply.
type replyData struct{ call *call }

func (d replyData) Read(p []byte) (int, error) {
	n, err := d.call.Read(p)
	return n, d.call.explain(err)
}

func (d replyData) Close() error {
	d.call.close()
	return nil
}

func (s *session) ReportCondition(ctx context.Context, condition model.Condition) error {
	return conditionCall.tell(ctx, s.open, condition)
}
