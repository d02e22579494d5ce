package remote

import (
	"context"
	"io"

	"github.com/berth/berth/internal/link"
	"github.com/berth/berth/internal/model"
)

// What a server calls about all that a node keeps from one job to the next.
const (
	pullImageCall    = method[pullRequest, pullReply]("pull-image")
	importImageCall  = method[string, model.Image]("import-image")
	listImagesCall   = method[none, []model.Image]("list-images")
	removeImageCall  = method[string, none]("remove-image")
	pruneImagesCall  = method[bool, pruneReply]("prune-images")
	createVolumeCall = method[volumeRequest, none]("create-volume")
	listVolumesCall  = method[string, []model.Volume]("list-volumes")
	getVolumeCall    = method[volumeRequest, model.Volume]("get-volume")
	removeVolumeCall = method[volumeRequest, none]("remove-volume")
	requireCall      = method[model.Pool, none]("require")
	stockCall        = method[none, model.Stock]("stock")
	pruneCall        = method[none, model.Pruned]("prune")
)

type pullRequest struct {
	Name        string
	Credentials []model.Credential
}

// A pullReply has Progress, unless it is the last.
type pullReply struct {
	Progress        *model.Progress
	Digest, Warning string
}

type pruneReply struct {
	Removed []model.Image
	Freed   int64
}

type volumeRequest struct{ Namespace, Name string }

func serveCaches(h handlers, node link.Node) {
	pullImageCall.serveReplies(h, func(ctx context.Context, r pullRequest, s *stream) error {
		digest, warning, err := node.PullImage(ctx, r.Name, r.Credentials, func(p model.Progress) {
			_ = send(s, pullReply{Progress: &p}) // a lost caller ends the context
		})
		if err != nil {
			return err
		}
		return put(s, pullReply{Digest: digest, Warning: warning})
	})
	importImageCall.serveUpload(h, node.ImportImage)
	listImagesCall.serve(h, func(ctx context.Context, _ none) ([]model.Image, error) { return node.ListImages(ctx) })
	removeImageCall.serve(h, func(ctx context.Context, name string) (none, error) { return none{}, node.RemoveImage(ctx, name) })
	pruneImagesCall.serve(h, func(ctx context.Context, all bool) (reply pruneReply, err error) {
		reply.Removed, reply.Freed, err = node.PruneImages(ctx, all)
		return reply, err
	})
	createVolumeCall.serve(h, func(ctx context.Context, r volumeRequest) (none, error) {
		return none{}, node.CreateVolume(ctx, r.Namespace, r.Name)
	})
	listVolumesCall.serve(h, node.ListVolumes)
	getVolumeCall.serve(h, func(ctx context.Context, r volumeRequest) (model.Volume, error) {
		return node.GetVolume(ctx, r.Namespace, r.Name)
	})
	removeVolumeCall.serve(h, func(ctx context.Context, r volumeRequest) (none, error) {
		return none{}, node.RemoveVolume(ctx, r.Namespace, r.Name)
	})
	requireCall.serve(h, func(ctx context.Context, pool model.Pool) (none, error) { return none{}, node.Require(ctx, pool) })
	stockCall.serve(h, func(ctx context.Context, _ none) (model.Stock, error) { return node.Stock(ctx) })
	pruneCall.serve(h, func(ctx context.Context, _ none) (model.Pruned, error) { return node.Prune(ctx) })
}

func (n remoteNode) PullImage(ctx context.Context, name string, credentials []model.Credential, progress func(model.Progress)) (digest, warning string, err error) {
	err = pullImageCall.follow(ctx, n.open, pullRequest{name, credentials}, func(reply pullReply, _ io.Reader) error {
		if digest, warning = reply.Digest, reply.Warning; reply.Progress != nil && progress != nil {
			progress(*reply.Progress)
		}
		return nil
	})
	return digest, warning, err
}

func (n remoteNode) ImportImage(ctx context.Context, name string, archive io.Reader) (model.Image, error) {
	return importImageCall.upload(ctx, n.open, name, func(w io.Writer) error {
		_, err := io.Copy(w, archive)
		return err
	})
}

func (n remoteNode) ListImages(ctx context.Context) ([]model.Image, error) {
	return listImagesCall.ask(ctx, n.open, none{})
}

func (n remoteNode) RemoveImage(ctx context.Context, name string) error {
	return removeImageCall.tell(ctx, n.open, name)
}

func (n remoteNode) PruneImages(ctx context.Context, all bool) (removed []model.Image, freed int64, err error) {
	reply, err := pruneImagesCall.ask(ctx, n.open, all)
	return reply.Removed, reply.Freed, err
}

func (n remoteNode) CreateVolume(ctx context.Context, namespace, name string) error {
	return createVolumeCall.tell(ctx, n.open, volumeRequest{namespace, name})
}

func (n remoteNode) ListVolumes(ctx context.Context, namespace string) ([]model.Volume, error) {
	return listVolumesCall.ask(ctx, n.open, namespace)
}

func (n remoteNode) GetVolume(ctx context.Context, namespace, name string) (model.Volume, error) {
	return getVolumeCall.ask(ctx, n.open, volumeRequest{namespace, name})
}

func (n remoteNode) RemoveVolume(ctx context.Context, namespace, name string) error {
	return removeVolumeCall.tell(ctx, n.open, volumeRequest{namespace, name})
}

func (n remoteNode) Require(ctx context.Context, pool model.Pool) error {
	return requireCall.tell(ctx, n.open, pool)
}

func (n remoteNode) Stock(ctx context.Context) (model.Stock, error) {
	return stockCall.ask(ctx, n.open, none{})
}

func (n remoteNode) Prune(ctx context.Context) (model.Pruned, error) {
	return pruneCall.ask(ctx, n.open, none{})
}
