package store

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/berth/berth/internal/model"
)

// BenchmarkCommit reports placements a second, in groups as large as the ledger's.
func BenchmarkCommit(b *testing.B) {
	const group = 256
	dir := b.TempDir()
	opener := func() (*Store, error) { return Open(b.Context(), filepath.Join(dir, "db"), filepath.Join(dir, "key")) }
	if postgresRound != nil {
		opener = func() (*Store, error) { return postgresRound.openActive(b, dir) }
	}
	s, err := opener()
	if err != nil {
		b.Fatal(err)
	}
	defer s.Close()
	var placed int64
	for b.Loop() {
		var all model.Changes
		for range group {
			placed++
			c := wholeJob(placed, uint64(placed))
			c.Jobs[0].Reason, c.Tasks = strings.Repeat("x", 300), nil
			c.Jobs = append(c.Jobs, c.Jobs...) // as queued, then as placed
			all.Append(c)
		}
		if err := s.Commit(b.Context(), all); err != nil {
			b.Fatal(err)
		}
	}
	b.ReportMetric(float64(placed)/b.Elapsed().Seconds(), "placements/s")
}
