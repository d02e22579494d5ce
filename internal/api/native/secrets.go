package native

import (
	"context"

	berthv1 "github.com/berth/berth/gen/berth/v1"
	"github.com/berth/berth/internal/control/secrets"
	"github.com/berth/berth/internal/model"
)

type secretService struct{ secrets *secrets.Service }

func (s secretService) CreateSecret(ctx context.Context, r *berthv1.CreateSecretRequest) (*berthv1.CreateSecretResponse, error) {
	secret, err := s.secrets.Create(ctx, secrets.Request{
		Namespace: namespaceOf(ctx), Name: r.GetName(), Kind: model.SecretKind(r.GetKind()),
		Values: r.GetValues(), Labels: r.GetLabels(), Replace: r.GetReplace(),
	})
	return &berthv1.CreateSecretResponse{Secret: wireSecret(secret)}, err
}

func (s secretService) GetSecret(ctx context.Context, r *berthv1.GetSecretRequest) (*berthv1.GetSecretResponse, error) {
	secret, jobs, err := s.secrets.Get(ctx, namespaceOf(ctx), r.GetSecret())
	return &berthv1.GetSecretResponse{Secret: wireSecret(secret), Jobs: jobs}, err
}

func (s secretService) ListSecrets(ctx context.Context, r *berthv1.ListSecretsRequest) (*berthv1.ListSecretsResponse, error) {
	page, next, err := s.secrets.List(ctx, namespaceOf(ctx), r.GetPageToken(), int(r.GetPageSize()))
	response := &berthv1.ListSecretsResponse{NextPageToken: next}
	for _, secret := range page {
		response.Secrets = append(response.Secrets, wireSecret(secret))
	}
	return response, err
}

func (s secretService) RemoveSecret(ctx context.Context, r *berthv1.RemoveSecretRequest) (*berthv1.RemoveSecretResponse, error) {
	id, err := s.secrets.Remove(ctx, namespaceOf(ctx), r.GetSecret())
	return &berthv1.RemoveSecretResponse{Id: id}, err
}

func wireSecret(s model.SecretSet) *berthv1.Secret {
	return &berthv1.Secret{
		Id: s.ID, Name: s.Name, Namespace: s.Namespace, Kind: string(s.Kind), Keys: s.Keys, Labels: s.Labels,
		CreatedAt: timestamp(s.CreatedAt), ReplacedAt: timestamp(s.ReplacedAt),
	}
}
