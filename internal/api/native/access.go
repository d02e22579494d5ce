package native

import (
	"context"
	"maps"
	"slices"

	berthv1 "github.com/berth/berth/gen/berth/v1"
	"github.com/berth/berth/internal/control/access"
	"github.com/berth/berth/internal/model"
)

type accessService struct{ access *access.Service }

func (accessService) WhoAmI(ctx context.Context, _ *berthv1.WhoAmIRequest) (*berthv1.WhoAmIResponse, error) {
	c := callerOf(ctx)
	return &berthv1.WhoAmIResponse{
		Principal: c.Name, Credential: c.Credential, ExpiresAt: timestamp(c.ExpiresAt),
		PlatformAdmin: c.Platform(), Bindings: wireBindings(c.Name, c.Roles), Namespace: namespaceOf(ctx),
	}, nil
}

func wireBindings(principal string, roles model.Roles) (all []*berthv1.Binding) {
	for _, namespace := range slices.Sorted(maps.Keys(roles)) {
		all = append(all, &berthv1.Binding{Principal: principal, Role: string(roles[namespace]), Namespace: namespace})
	}
	return all
}
