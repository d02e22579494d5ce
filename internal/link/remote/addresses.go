package remote

import (
	"context"
	"io"
	"slices"

	"github.com/berth/berth/internal/link"
)

// addressesCall tells a node of servers that start after its welcome. Without it, the
// node would be stranded when the only one that it knows dies.
const addressesCall = method[none, []string]("addresses")

func serveAddresses(h handlers, addresses link.Addresses, welcomed []string) {
	addressesCall.serveReplies(h, func(ctx context.Context, _ none, s *stream) error {
		for told := welcomed; addresses != nil; {
			all, changed := addresses()
			if !slices.Equal(all, told) {
				if err := send(s, all); err != nil {
					return err
				}
			}
			if told = all; changed == nil {
				break
			}
			select {
			case <-changed:
			case <-ctx.Done():
				return ctx.Err()
			}
		}
		return nil
	})
}

// followAddresses passes on what the server announces, until it has no more to say.
func followAddresses(ctx context.Context, open opener, news chan<- []string) {
	// If this fails, so has the connection, and the next welcome has the addresses.
	_ = addressesCall.follow(ctx, open, none{}, func(addresses []string, _ io.Reader) error {
		select {
		case news <- addresses:
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	})
}
