package store

import (
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/berth/berth/internal/model"
)

func TestSweepIsItsJobsInOneNamespace(t *testing.T) {
	s := open(t, t.TempDir())
	job := func(id, namespace, sweep string, created int64) model.Job {
		return model.Job{ID: id, Namespace: namespace, Sweep: model.SweepRow{Sweep: sweep}, CreatedAt: time.Unix(created, 0).UTC()}
	}
	jobs := []model.Job{job("b", "n", "abc", 1), job("a", "n", "abc", 2), job("c", "other", "abd", 3), job("d", "n", "", 4), job("e", "n", "xyz", 5)}
	if err := s.Commit(t.Context(), model.Changes{Jobs: jobs}); err != nil {
		t.Fatal(err)
	}
	if got, err := s.Sweeps(t.Context(), "n", "ab"); err != nil || !cmp.Equal(got, []string{"abc"}) {
		t.Errorf("the sweeps that start with ab are %v, %v", got, err)
	}
	got, err := s.SweepJobs(t.Context(), "n", "abc")
	if diff := cmp.Diff(jobs[:2], got); diff != "" || err != nil {
		t.Errorf("the sweep's jobs: %v (-want +got):\n%s", err, diff)
	}
}
