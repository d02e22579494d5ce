package native

import (
	"context"

	berthv1 "github.com/berth/berth/gen/berth/v1"
	"github.com/berth/berth/gen/berth/v1/berthv1connect"
	"github.com/berth/berth/internal/control/access"
	"github.com/berth/berth/internal/model"
)

type tokenService struct{ access *access.Service }

func newTokenService(c Config) berthv1connect.TokenServiceHandler { return tokenService{c.Access} }

func (s tokenService) CreateToken(ctx context.Context, r *berthv1.CreateTokenRequest) (*berthv1.CreateTokenResponse, error) {
	token, bearer, err := s.access.Create(ctx, access.Request{
		Name: r.GetName(), Role: model.Role(r.GetRole()), Namespace: r.GetNamespace(), Lifetime: r.GetLifetime().AsDuration(),
	})
	if err != nil {
		return nil, err
	}
	return &berthv1.CreateTokenResponse{Token: wireToken(token), Bearer: string(bearer)}, nil
}

func (s tokenService) ListTokens(ctx context.Context, _ *berthv1.ListTokensRequest) (*berthv1.ListTokensResponse, error) {
	tokens, err := s.access.List(ctx)
	response := &berthv1.ListTokensResponse{}
	for _, token := range tokens {
		response.Tokens = append(response.Tokens, wireToken(token))
	}
	return response, err
}

func (s tokenService) RemoveToken(ctx context.Context, r *berthv1.RemoveTokenRequest) (*berthv1.RemoveTokenResponse, error) {
	id, err := s.access.Remove(ctx, r.GetId())
	return &berthv1.RemoveTokenResponse{Id: id}, err
}

func wireToken(t model.Token) *berthv1.Token {
	return &berthv1.Token{
		Id: t.ID, Name: t.Name, Role: string(t.Role), Namespace: t.Namespace,
		CreatedAt: timestamp(t.CreatedAt), ExpiresAt: timestamp(t.ExpiresAt),
	}
}
