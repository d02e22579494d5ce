package store

import (
	"errors"
	"testing"
	"time"

	"github.com/berth/berth/internal/model"
)

func TestJobChangesHaveEachJobsLatestInOrder(t *testing.T) {
	s, ctx := open(t, t.TempDir()), t.Context()
	a, b, c := wholeJob(1, 1).Jobs[0], wholeJob(2, 2).Jobs[0], wholeJob(3, 3).Jobs[0]
	base, err := s.Revision(ctx)
	must(t, err)
	must(t, s.Commit(ctx, model.Changes{Jobs: []model.Job{c, b, a}}))
	a.Phase = model.JobFailed
	must(t, s.Commit(ctx, model.Changes{Jobs: []model.Job{a}, DeletedJobs: []string{a.ID, a.ID, "absent"}}))

	var got []model.JobChange
	for cursor := (ChangeCursor{Revision: base}); len(got) < 4; {
		page, err := s.JobChanges(ctx, "", cursor, 1)
		if must(t, err); len(page) == 0 {
			break
		}
		got, cursor = append(got, page...), ChangeCursor{page[0].Revision, page[0].Job.ID}
	}
	equal(t, "changes", []model.JobChange{{Job: b, Revision: base + 1}, {Job: c, Revision: base + 1}, {Job: a, Deleted: true, Revision: base + 2}}, got)

	running, err := s.Jobs(ctx, JobFilter{Phases: []model.JobPhase{model.JobRunning, model.JobQueued}}, JobCursor{}, 9)
	must(t, err)
	equal(t, "running jobs", []model.Job{c, b}, running)

	_, err = s.writer.ExecContext(ctx, `UPDATE deleted_jobs SET at = 0`)
	must(t, err)
	must(t, s.Commit(ctx, model.Changes{DeletedJobs: []string{b.ID}}))
	horizon, err := s.Horizon(ctx, "")
	must(t, err)
	equal(t, "horizon", base+2, horizon)
}

func TestReceiptsGoOnceTheyHaveExpired(t *testing.T) {
	s, ctx := open(t, t.TempDir()), t.Context()
	receipt := func(namespace string, second int64) model.Changes {
		now := time.Unix(second, 0)
		return model.Changes{Receipts: []model.Receipt{{Namespace: namespace, Key: "k", ID: namespace, CreatedAt: now, ExpiresAt: now.Add(10 * time.Second)}}}
	}
	for i, namespace := range []string{"a", "b", "c"} {
		must(t, s.Commit(ctx, receipt(namespace, int64(5*i))))
	}
	if _, err := s.Receipt(ctx, "a", "k"); !errors.Is(err, model.ErrNotFound) {
		t.Errorf("the expired receipt gives %v, want it gone", err)
	}
	got, err := s.Receipt(ctx, "b", "k")
	must(t, err)
	equal(t, "receipt", receipt("b", 5).Receipts[0], got)
}

func TestARestoredDatabaseDisownsTheRevisionsOfTheOriginal(t *testing.T) {
	dir, ctx, now := t.TempDir(), t.Context(), time.Now()
	s := open(t, dir)
	tx, err := s.writer.BeginTx(ctx, nil)
	must(t, err)
	must(t, errors.Join(disownRevisions(ctx, tx, now), tx.Commit()))
	revision, err := s.Revision(ctx)
	must(t, err)
	horizon, err := s.Horizon(ctx, "any")
	must(t, err)
	equal(t, "revision and horizon", []int64{now.UnixMicro(), now.UnixMicro()}, []int64{revision, horizon})
}
