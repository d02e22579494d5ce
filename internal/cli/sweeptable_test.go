package cli

import (
	"strings"
	"testing"
)

func TestSweepColumnsHaveDistinctNames(t *testing.T) {
	got := strings.Join(sweepHeader([]string{"LR", "row", "state", "train.loss"}, [][2]string{{"train", "loss"}}), " ")
	if want := "row LR var:row var:state var:train.loss train.loss state exit_code job reason"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
