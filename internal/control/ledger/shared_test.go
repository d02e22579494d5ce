package ledger_test

import (
	"context"
	"errors"
	"io"
	"testing"
	"time"

	"github.com/berth/berth/internal/control/ledger"
)

// takenOver is storage that another server has, unknown to this one.
type takenOver struct{ *gate }

func (takenOver) Confirm(context.Context) error { return io.ErrClosedPipe }

func TestDecisionThatChangesNothingIsNotAnsweredAfterATakeover(t *testing.T) {
	l := ledger.New(takenOver{&gate{}}, time.Now)
	go func() { _ = l.Run(t.Context()) }()
	if err := l.View(t.Context(), func(*ledger.State) {}); !errors.Is(err, io.ErrClosedPipe) {
		t.Errorf("View = %v, want the storage's error", err)
	}
}
