package idempotency

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/berth/berth/internal/control/ledger"
	"github.com/berth/berth/internal/model"
)

type shelf map[[2]string]model.Receipt

func (s shelf) Receipt(_ context.Context, namespace, key string) (model.Receipt, error) {
	if r, ok := s[[2]string{namespace, key}]; ok {
		return r, nil
	}
	return model.Receipt{}, model.ErrNotFound
}

func TestAKeyHoldsInOneNamespaceAndForItsLife(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		stored := shelf{}
		keys := &Keys{Store: stored, Now: time.Now}
		create := func(namespace, id string) string {
			ticket, err := keys.Begin(t.Context(), namespace, Key{Text: "k"})
			if err != nil {
				t.Fatal(err)
			}
			defer ticket.End()
			if ticket.Done != nil {
				return ticket.Done.ID
			}
			changes, _ := ticket.Record(func(*ledger.State, time.Time) (model.Changes, error) { return model.Changes{}, nil }, id, nil)(nil, time.Now())
			stored[[2]string{namespace, "k"}] = changes.Receipts[0]
			return id
		}
		got := create("a", "1") + create("b", "2")
		time.Sleep(Life - time.Second)
		got += create("a", "3")
		time.Sleep(time.Second)
		if got += create("a", "4") + create("a", "5"); got != "12144" || len(keys.busy) != 0 {
			t.Errorf("the answers are %s with %d keys busy, want 12144 and none", got, len(keys.busy))
		}
	})
}

func TestARepeatWaitsForTheRequestOrItsOwnContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		keys := &Keys{Store: shelf{}, Now: time.Now}
		first, _ := keys.Begin(t.Context(), "a", Key{Text: "k"})
		defer first.End()
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer cancel()
		if _, err := keys.Begin(ctx, "a", Key{Text: "k"}); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("Begin = %v while the key is in use, want it to wait", err)
		}
	})
}
