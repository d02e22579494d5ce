package client

import (
	"context"
	"iter"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
)

type (
	pageRequest interface {
		proto.Message
		GetPageToken() string
	}
	page interface{ GetNextPageToken() string }
)

// Pages yields the pages of a list, from the request's page token on. list is a
// method such as Jobs.ListJobs.
func Pages[R pageRequest, P page](ctx context.Context, list func(context.Context, R) (P, error), request R) iter.Seq2[P, error] {
	return func(yield func(P, error) bool) {
		next := proto.CloneOf(request)
		token := next.ProtoReflect().Descriptor().Fields().ByName("page_token")
		for {
			page, err := list(ctx, next)
			if !yield(page, err) || err != nil || page.GetNextPageToken() == "" {
				return
			}
			next.ProtoReflect().Set(token, protoreflect.ValueOfString(page.GetNextPageToken()))
		}
	}
}
