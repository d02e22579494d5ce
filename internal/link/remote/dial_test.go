package remote

import (
	"context"
	"crypto/tls"
	"errors"
	"maps"
	"net"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func TestAnAddressThatHangsHoldsUpTheNextOnlyBriefly(t *testing.T) {
	for _, c := range []struct {
		addresses, winner, failed string
		takes                     time.Duration
	}{
		{"good hangs", "good", "", 0},
		{"refuses good", "good", "refuses", 0},
		{"hangs good", "good", "", headStart},
		{"hangs refuses hangs-too good", "good", "refuses", 2 * headStart},
		{"slow hangs refuses", "slow", "refuses", 3 * headStart},
		{"hangs refuses", "", "hangs refuses", dialTimeout},
	} {
		synctest.Test(t, func(t *testing.T) {
			began := time.Now()
			winner, conn, failed := race(t.Context(), strings.Fields(c.addresses), func(ctx context.Context, address string) (*tls.Conn, error) {
				select {
				case <-time.After(map[string]time.Duration{"slow": 3 * headStart, "hangs": dialTimeout, "hangs-too": dialTimeout}[address]):
				case <-ctx.Done():
					return nil, ctx.Err()
				}
				if address != "good" && address != "slow" {
					return nil, errors.New("no")
				}
				near, _ := net.Pipe()
				return tls.Client(near, nil), nil
			})
			failures := strings.Join(slices.Sorted(maps.Keys(failed)), " ")
			if took := time.Since(began); winner != c.winner || (conn != nil) != (winner != "") || failures != c.failed || took != c.takes {
				t.Errorf("of %q, %q won after %s, and %q failed", c.addresses, winner, took, failures)
			}
		})
	}
}
