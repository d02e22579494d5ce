package native

import (
	"crypto/sha256"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	berthv1 "github.com/berth/berth/gen/berth/v1"
	"github.com/berth/berth/internal/control/idempotency"
)

// A creation is a request with a field named idempotency_key.
type creation interface {
	proto.Message
	GetIdempotencyKey() string
}

// keyOf returns a request's key with a digest of the request. Registry credentials
// do not count, since a credential helper may give new ones each time.
func keyOf(r creation) (idempotency.Key, error) {
	if r.GetIdempotencyKey() == "" {
		return idempotency.Key{}, nil
	}
	request := proto.Clone(r).ProtoReflect()
	clearCredentials(request)
	data, err := proto.MarshalOptions{Deterministic: true}.MarshalAppend([]byte(request.Descriptor().FullName()+"\x00"), request.Interface())
	digest := sha256.Sum256(data)
	return idempotency.Key{Text: r.GetIdempotencyKey(), Request: digest[:]}, err
}

func clearCredentials(m protoreflect.Message) {
	credential := (*berthv1.RegistryCredential)(nil).ProtoReflect().Descriptor()
	m.Range(func(field protoreflect.FieldDescriptor, value protoreflect.Value) bool {
		switch {
		case field.Message() == credential:
			m.Clear(field)
		case field.Message() != nil && field.Cardinality() != protoreflect.Repeated:
			clearCredentials(value.Message())
		}
		return true
	})
}
