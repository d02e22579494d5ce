package native

import (
	"context"

	berthv1 "github.com/berth/berth/gen/berth/v1"
	"github.com/berth/berth/internal/control/volumes"
	"github.com/berth/berth/internal/model"
)

func (s fileService) volumes() *volumes.Service { return &volumes.Service{Nodes: s.nodes} }

func volumeID(ctx context.Context, name string) model.VolumeID {
	return model.VolumeID{Namespace: namespaceOf(ctx), Name: name}
}

func (s fileService) CreateVolume(ctx context.Context, r *berthv1.CreateVolumeRequest) (*berthv1.CreateVolumeResponse, error) {
	return &berthv1.CreateVolumeResponse{}, s.volumes().Create(ctx, volumeID(ctx, r.GetName()), r.GetNode())
}

func (s fileService) ListVolumes(ctx context.Context, r *berthv1.ListVolumesRequest) (*berthv1.ListVolumesResponse, error) {
	copies, err := s.volumes().List(ctx, namespaceOf(ctx))
	page, next := sortedPage(copies, r, func(c volumes.Copy) string { return c.Name + " " + c.Node }, wireVolume)
	return &berthv1.ListVolumesResponse{Volumes: page, NextPageToken: next}, err
}

func (s fileService) GetVolume(ctx context.Context, r *berthv1.GetVolumeRequest) (*berthv1.GetVolumeResponse, error) {
	c, err := s.volumes().Get(ctx, volumeID(ctx, r.GetName()))
	return &berthv1.GetVolumeResponse{Volume: wireVolume(c)}, err
}

func (s fileService) RemoveVolume(ctx context.Context, r *berthv1.RemoveVolumeRequest) (*berthv1.RemoveVolumeResponse, error) {
	return &berthv1.RemoveVolumeResponse{}, s.volumes().Remove(ctx, volumeID(ctx, r.GetName()), r.GetForce())
}

func wireVolume(c volumes.Copy) *berthv1.Volume {
	return &berthv1.Volume{
		Name: c.Name, CachePath: text(c.CachePath), SizeBytes: c.Size, InUse: c.InUse, CreatedAt: timestamp(c.CreatedAt),
		Node: c.Node, Problem: text(c.Problem),
	}
}
