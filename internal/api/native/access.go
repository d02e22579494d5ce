package native

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"

	berthv1 "github.com/berth/berth/gen/berth/v1"
	"github.com/berth/berth/internal/control/access"
	"github.com/berth/berth/internal/control/audit"
	"github.com/berth/berth/internal/model"
)

type accessService struct {
	access *access.Service
	audit  *audit.Trail
}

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

func (s accessService) CreatePrincipal(ctx context.Context, r *berthv1.CreatePrincipalRequest) (*berthv1.CreatePrincipalResponse, error) {
	p, err := s.access.CreatePrincipal(ctx, callerOf(ctx), r.GetName(), cmp.Or(model.PrincipalKind(r.GetKind()), model.PrincipalPerson))
	return &berthv1.CreatePrincipalResponse{Principal: wirePrincipal(p)}, err
}

func (s accessService) ListPrincipals(ctx context.Context, r *berthv1.ListPrincipalsRequest) (*berthv1.ListPrincipalsResponse, error) {
	all, err := s.access.Principals(ctx, callerOf(ctx))
	page, next := sortedPage(all, r, func(p model.Principal) string { return p.Name }, wirePrincipal)
	return &berthv1.ListPrincipalsResponse{Principals: page, NextPageToken: next}, err
}

func (s accessService) GetPrincipal(ctx context.Context, r *berthv1.GetPrincipalRequest) (*berthv1.GetPrincipalResponse, error) {
	p, err := s.access.Principal(ctx, callerOf(ctx), r.GetName())
	return &berthv1.GetPrincipalResponse{Principal: wirePrincipal(p)}, err
}

func (s accessService) UpdatePrincipal(ctx context.Context, r *berthv1.UpdatePrincipalRequest) (*berthv1.UpdatePrincipalResponse, error) {
	if r.Disabled == nil {
		return nil, model.Refuse(model.ErrInvalid, errors.New("the update changes nothing; set disabled"))
	}
	detail(ctx, "disabled: %t", r.GetDisabled())
	p, err := s.access.SetDisabled(ctx, callerOf(ctx), r.GetName(), r.GetDisabled())
	return &berthv1.UpdatePrincipalResponse{Principal: wirePrincipal(p)}, err
}

func (s accessService) RemovePrincipal(ctx context.Context, r *berthv1.RemovePrincipalRequest) (*berthv1.RemovePrincipalResponse, error) {
	return &berthv1.RemovePrincipalResponse{}, s.access.RemovePrincipal(ctx, callerOf(ctx), r.GetName())
}

func wirePrincipal(p model.Principal) *berthv1.Principal {
	return &berthv1.Principal{
		Name: p.Name, Kind: string(p.Kind), Disabled: p.Disabled, Bindings: wireBindings(p.Name, p.Roles), CreatedAt: timestamp(p.CreatedAt),
	}
}

// bindingScope returns the call's namespace or the whole platform.
func bindingScope(ctx context.Context, wholePlatform bool) string {
	if wholePlatform {
		concerns(ctx, model.Platform)
		return model.Platform
	}
	return namespaceOf(ctx)
}

func (s accessService) GrantRole(ctx context.Context, r *berthv1.GrantRoleRequest) (*berthv1.GrantRoleResponse, error) {
	b := access.Binding{Principal: r.GetPrincipal(), Role: model.Role(r.GetRole()), Namespace: bindingScope(ctx, r.GetPlatform())}
	detail(ctx, "role %.10s", b.Role)
	return &berthv1.GrantRoleResponse{Binding: wireBinding(b)}, s.access.Bind(ctx, callerOf(ctx), b)
}

func (s accessService) RevokeRole(ctx context.Context, r *berthv1.RevokeRoleRequest) (*berthv1.RevokeRoleResponse, error) {
	return &berthv1.RevokeRoleResponse{}, s.access.Unbind(ctx, callerOf(ctx), r.GetPrincipal(), bindingScope(ctx, r.GetPlatform()))
}

func (s accessService) ListBindings(ctx context.Context, r *berthv1.ListBindingsRequest) (*berthv1.ListBindingsResponse, error) {
	all, err := s.access.Bindings(ctx, callerOf(ctx))
	all = slices.DeleteFunc(all, func(b access.Binding) bool { return !r.GetAll() && b.Namespace != namespaceOf(ctx) })
	page, next := sortedPage(all, r, func(b access.Binding) string { return b.Namespace + " " + b.Principal }, wireBinding)
	return &berthv1.ListBindingsResponse{Bindings: page, NextPageToken: next}, err
}

func wireBinding(b access.Binding) *berthv1.Binding {
	return &berthv1.Binding{Principal: b.Principal, Role: string(b.Role), Namespace: b.Namespace}
}

func (s accessService) ListAuditRecords(ctx context.Context, r *berthv1.ListAuditRecordsRequest) (*berthv1.ListAuditRecordsResponse, error) {
	q := audit.Query{Namespace: scopeOf(ctx), Principal: r.GetPrincipal(), Refused: r.GetDenied(), Since: r.GetSince().AsTime()}
	page, next, err := s.audit.List(ctx, callerOf(ctx), q, r.GetPageToken(), int(r.GetPageSize()))
	response := &berthv1.ListAuditRecordsResponse{NextPageToken: next}
	for _, a := range page {
		response.Records = append(response.Records, &berthv1.AuditRecord{
			Id: a.ID, Time: timestamp(a.At), Principal: a.Principal, Credential: a.Credential, From: a.From, Action: a.Action,
			Namespace: a.Namespace, Subject: a.Subject, Detail: a.Detail, Verdict: string(a.Verdict), Reason: a.Reason, Repeats: a.Repeats,
		})
	}
	return response, err
}
