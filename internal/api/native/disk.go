package native

import (
	"context"

	berthv1 "github.com/berth/berth/gen/berth/v1"
	"github.com/berth/berth/internal/model"
)

func (s serverService) GetDiskUsage(ctx context.Context, r *berthv1.GetDiskUsageRequest) (*berthv1.GetDiskUsageResponse, error) {
	survey, err := s.space.Survey(ctx, r.GetNode())
	if err != nil {
		return nil, err
	}
	response := &berthv1.GetDiskUsageResponse{}
	if survey.Server != nil {
		response.Server = wireDiskUsage("", *survey.Server)
	}
	for _, n := range survey.Nodes {
		response.Nodes = append(response.Nodes, wireDiskUsage(n.Node, n.DiskUsage))
	}
	for _, failure := range survey.Unanswered {
		response.Warnings = append(response.Warnings, text(failure.Error()))
	}
	return response, nil
}

func wireDiskUsage(node string, u model.DiskUsage) *berthv1.DiskUsage {
	wire := &berthv1.DiskUsage{Node: node, Path: text(u.Path), SizeBytes: u.Size, FreeBytes: u.Free, ReserveBytes: u.Reserve, Full: u.Full}
	for _, use := range u.Uses {
		wire.Uses = append(wire.Uses, &berthv1.DiskUse{Kind: string(use.Kind), Bytes: use.Bytes, Remote: use.Remote})
	}
	return wire
}
