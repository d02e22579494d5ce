package agent

import (
	"context"
	"errors"
	"io"

	"github.com/berth/berth/internal/image"
	"github.com/berth/berth/internal/model"
)

// PullImage implements link.Images.
func (a *Agent) PullImage(ctx context.Context, name string, credentials []model.Credential, progress func(model.Progress)) (digest, warning string, err error) {
	img, err := a.host.Images.Acquire(ctx, image.Request{Reference: name, Credentials: credentials, Progress: progress})
	return img.Digest, img.Warning, classify(err)
}

// ImportImage implements link.Images.
func (a *Agent) ImportImage(ctx context.Context, name string, archive io.Reader) (model.Image, error) {
	info, err := a.host.Images.Import(ctx, archive, name)
	return model.Image(info), classify(err)
}

// ListImages implements link.Images.
func (a *Agent) ListImages(context.Context) ([]model.Image, error) {
	infos, err := a.host.Images.List()
	return toModel(infos), classify(err)
}

// RemoveImage implements link.Images.
func (a *Agent) RemoveImage(_ context.Context, name string) error {
	return classify(a.host.Images.Remove(name))
}

// PruneImages implements link.Images.
func (a *Agent) PruneImages(_ context.Context, all bool) (removed []model.Image, freed int64, err error) {
	infos, freed, err := a.host.Images.Prune(all)
	return toModel(infos), freed, classify(err)
}

func toModel(infos []image.Info) []model.Image {
	images := make([]model.Image, len(infos))
	for i, info := range infos {
		images[i] = model.Image(info)
	}
	return images
}

// classify gives the image store's errors the kinds that cross the link.
func classify(err error) error {
	switch {
	case errors.Is(err, image.ErrNotFound):
		return model.Refuse(model.ErrNotFound, err)
	case errors.Is(err, image.ErrInUse), errors.Is(err, image.ErrRequired):
		return model.Refuse(model.ErrConflict, err)
	case errors.Is(err, image.ErrInvalid):
		return model.Refuse(model.ErrInvalid, err)
	}
	return err
}
