package native

import (
	"context"
	"time"

	berthv1 "github.com/berth/berth/gen/berth/v1"
	"github.com/berth/berth/internal/model"
)

func (s fileService) CreateVolume(ctx context.Context, r *berthv1.CreateVolumeRequest) (*berthv1.CreateVolumeResponse, error) {
	node, err := s.nodes.Local()
	if err != nil {
		return nil, err
	}
	return &berthv1.CreateVolumeResponse{}, node.CreateVolume(ctx, namespaceOf(ctx), r.GetName())
}

func (s fileService) ListVolumes(ctx context.Context, _ *berthv1.ListVolumesRequest) (*berthv1.ListVolumesResponse, error) {
	node, err := s.nodes.Local()
	if err != nil {
		return nil, err
	}
	s.settle(ctx)
	volumes, err := node.ListVolumes(ctx, namespaceOf(ctx))
	response := &berthv1.ListVolumesResponse{}
	for _, v := range volumes {
		response.Volumes = append(response.Volumes, wireVolume(v))
	}
	return response, err
}

func (s fileService) GetVolume(ctx context.Context, r *berthv1.GetVolumeRequest) (*berthv1.GetVolumeResponse, error) {
	node, err := s.nodes.Local()
	if err != nil {
		return nil, err
	}
	s.settle(ctx)
	v, err := node.GetVolume(ctx, namespaceOf(ctx), r.GetName())
	return &berthv1.GetVolumeResponse{Volume: wireVolume(v)}, err
}

func (s fileService) RemoveVolume(ctx context.Context, r *berthv1.RemoveVolumeRequest) (*berthv1.RemoveVolumeResponse, error) {
	node, err := s.nodes.Local()
	if err != nil {
		return nil, err
	}
	s.nodes.AwaitCleanUp(ctx) // a job that has just ended may still hold the volume
	return &berthv1.RemoveVolumeResponse{}, node.RemoveVolume(ctx, namespaceOf(ctx), r.GetName())
}

// settle keeps a job that has just ended from showing as a volume's user, as long
// as that does not hold up the answer.
func (s fileService) settle(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	s.nodes.AwaitCleanUp(ctx)
}

func wireVolume(v model.Volume) *berthv1.Volume {
	return &berthv1.Volume{Name: v.Name, CachePath: text(v.CachePath), SizeBytes: v.Size, InUse: v.InUse, CreatedAt: timestamp(v.CreatedAt)}
}
