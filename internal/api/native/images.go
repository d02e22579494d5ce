package native

import (
	"cmp"
	"context"
	"errors"
	"io"

	"connectrpc.com/connect"

	berthv1 "github.com/berth/berth/gen/berth/v1"
	"github.com/berth/berth/internal/control/nodes"
	"github.com/berth/berth/internal/model"
)

type imageService struct{ nodes *nodes.Registry }

func (s imageService) PullImage(ctx context.Context, r *berthv1.PullImageRequest, stream *connect.ServerStream[berthv1.PullImageResponse]) error {
	images, err := s.nodes.Local()
	if err != nil {
		return err
	}
	digest, warning, err := images.PullImage(ctx, r.GetName(), credentials(r.GetCredentials()), func(p model.Progress) {
		_ = stream.Send(&berthv1.PullImageResponse{Progress: wireProgress(p)}) // a lost caller ends the context
	})
	if err != nil {
		return err
	}
	return stream.Send(&berthv1.PullImageResponse{Digest: digest, Warning: text(warning)})
}

func (s imageService) ImportImage(ctx context.Context, stream *connect.ClientStream[berthv1.ImportImageRequest]) (*berthv1.ImportImageResponse, error) {
	images, err := s.nodes.Local()
	if err != nil {
		return nil, err
	}
	if !stream.Receive() {
		return nil, cmp.Or(stream.Err(), model.Refuse(model.ErrInvalid, errors.New("the import has no name and no data")))
	}
	image, err := images.ImportImage(ctx, stream.Msg().GetName(), &archiveReader{stream, stream.Msg().GetData()})
	if err != nil {
		return nil, err
	}
	return &berthv1.ImportImageResponse{Image: wireImages(image)[0]}, nil
}

// An archiveReader joins the data of an import's messages.
type archiveReader struct {
	stream *connect.ClientStream[berthv1.ImportImageRequest]
	unread []byte
}

func (a *archiveReader) Read(p []byte) (int, error) {
	for len(a.unread) == 0 {
		if !a.stream.Receive() {
			return 0, cmp.Or(a.stream.Err(), io.EOF)
		}
		a.unread = a.stream.Msg().GetData()
	}
	n := copy(p, a.unread)
	a.unread = a.unread[n:]
	return n, nil
}

func (s imageService) ListImages(ctx context.Context, _ *berthv1.ListImagesRequest) (*berthv1.ListImagesResponse, error) {
	images, err := s.nodes.Local()
	if err != nil {
		return nil, err
	}
	all, err := images.ListImages(ctx)
	return &berthv1.ListImagesResponse{Images: wireImages(all...)}, err
}

func (s imageService) RemoveImage(ctx context.Context, r *berthv1.RemoveImageRequest) (*berthv1.RemoveImageResponse, error) {
	images, err := s.nodes.Local()
	if err != nil {
		return nil, err
	}
	s.nodes.AwaitCleanUp(ctx) // a job that has just ended may still hold the image
	return &berthv1.RemoveImageResponse{}, images.RemoveImage(ctx, r.GetName())
}

func (s imageService) PruneImages(ctx context.Context, r *berthv1.PruneImagesRequest) (*berthv1.PruneImagesResponse, error) {
	images, err := s.nodes.Local()
	if err != nil {
		return nil, err
	}
	s.nodes.AwaitCleanUp(ctx)
	removed, freed, err := images.PruneImages(ctx, r.GetAll())
	return &berthv1.PruneImagesResponse{Removed: wireImages(removed...), FreedBytes: freed}, err
}

func wireImages(images ...model.Image) []*berthv1.Image {
	wire := make([]*berthv1.Image, len(images))
	for i, image := range images {
		wire[i] = &berthv1.Image{
			Name: image.Name, Digest: image.Digest, SizeBytes: image.Size, Imported: image.Imported, InUse: image.InUse,
			Required: image.Required, Private: image.Private, Uses: int64(image.Uses),
			CreatedAt: timestamp(image.CreatedAt), UsedAt: timestamp(image.UsedAt),
		}
	}
	return wire
}
