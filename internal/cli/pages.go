package cli

import (
	"context"

	"google.golang.org/protobuf/proto"

	"github.com/berth/berth/client"
)

type (
	listRequest interface {
		proto.Message
		GetPageToken() string
	}
	listPage interface {
		proto.Message
		GetNextPageToken() string
	}
)

// wholeList returns the pages of a list joined into one.
func wholeList[R listRequest, P listPage](ctx context.Context, list func(context.Context, R) (P, error), request R) (whole P, _ error) {
	for page, err := range client.Pages(ctx, list, request) {
		switch {
		case err != nil:
			return whole, err
		case whole.ProtoReflect().IsValid():
			proto.Merge(whole, page)
		default:
			whole = page
		}
	}
	return whole, nil
}
