package jobs

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/berth/berth/internal/control/ledger"
	"github.com/berth/berth/internal/model"
	"github.com/berth/berth/internal/store"
)

// An archive is a Service over a real store, whose jobs the test writes itself.
type archive struct {
	*Service
	t    *testing.T
	dir  string
	stop func()
	made uint64
}

func newArchive(t *testing.T) *archive {
	a := &archive{t: t, dir: t.TempDir(), stop: func() {}}
	a.restart()
	t.Cleanup(func() { a.stop() })
	return a
}

func (a *archive) check(err error) {
	a.t.Helper()
	if err != nil {
		a.t.Fatal(err)
	}
}

func (a *archive) restart() {
	a.stop()
	db, err := store.Open(a.t.Context(), filepath.Join(a.dir, "db"), filepath.Join(a.dir, "key"))
	a.check(err)
	a.Service = &Service{Store: db, Ledger: ledger.New(db, time.Now)}
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan error)
	go func() { done <- a.Ledger.Run(ctx) }()
	a.check(a.Ledger.View(ctx, func(*ledger.State) {}))
	a.stop = func() {
		cancel()
		a.check(errors.Join(<-done, db.Close()))
	}
}

func (a *archive) commit(c model.Changes) {
	a.t.Helper()
	a.check(a.Ledger.Commit(a.t.Context(), func(*ledger.State, time.Time) (model.Changes, error) { return c, nil }))
}

func (a *archive) job(namespace string) model.Job {
	a.made++
	now := time.Unix(int64(a.made/3), 0)
	return model.Job{ID: model.NewID(now, a.made), Namespace: namespace, Phase: model.JobFailed, CreatedAt: now}
}

// A mirror is what a watcher knows: the reason of each job.
type mirror map[string]string

func (m mirror) take(changes []model.JobChange) {
	for _, c := range changes {
		if m[c.Job.ID] = c.Job.Reason; c.Deleted {
			delete(m, c.Job.ID)
		}
	}
}

// first returns what a watch sends before it is cut off.
func (a *archive) first(namespace string, revision int64) (Batch, error) {
	for batch, err := range a.Changes(a.t.Context(), namespace, revision) {
		return batch, err
	}
	panic("a watch has ended without a word")
}

func TestAListAndAWatchFromItsRevisionMissNothing(t *testing.T) {
	a := newArchive(t)
	for seed := range uint64(8) {
		random, namespace := rand.New(rand.NewPCG(seed, 0)), fmt.Sprint("n", seed)
		var all []model.Job
		truth, known := mirror{}, mirror{}
		churn := func() {
			for range random.IntN(5) {
				i := random.IntN(len(all) + 1)
				switch action := random.IntN(4); {
				case action == 0 || i == len(all):
					job := a.job(namespace)
					all, truth[job.ID] = append(all, job), ""
					a.commit(model.Changes{Jobs: []model.Job{job, a.job("other")}})
				case action == 1:
					a.commit(model.Changes{DeletedJobs: []string{all[i].ID}})
					delete(truth, all[i].ID)
					all = slices.Delete(all, i, i+1)
				default:
					all[i].Reason = fmt.Sprint(random.Uint32())
					truth[all[i].ID] = all[i].Reason
					a.commit(model.Changes{Jobs: all[i : i+1 : i+1]})
				}
			}
		}
		for len(all) < 5 {
			churn()
		}
		var page Page
		for first := true; first || page.Next != ""; first = false {
			next, err := a.List(t.Context(), Query{Namespace: namespace, Size: 2, Token: page.Next})
			if a.check(err); !first && next.Revision != page.Revision {
				t.Fatalf("seed %d: one list has the revisions %d and %d", seed, page.Revision, next.Revision)
			}
			page = next
			for _, job := range page.Jobs {
				known[job.ID] = job.Reason
			}
			churn()
		}
		revision := page.Revision
		for round := range 6 {
			if churn(); round == 3 {
				a.restart()
			}
			batch, err := a.first(namespace, revision)
			a.check(err)
			if known.take(batch.Changes); !maps.Equal(known, truth) {
				t.Fatalf("seed %d, round %d: from revision %d the watcher has %v, want %v", seed, round, revision, known, truth)
			}
			revision = batch.Revision
		}
	}
}

func TestAWatchCutInsideALargeCommitResumesWithoutAGap(t *testing.T) {
	a := newArchive(t)
	a.commit(model.Changes{Jobs: []model.Job{a.job("other")}})
	var large model.Changes
	for range maxPageSize + 5 {
		large.Jobs = append(large.Jobs, a.job("n"))
	}
	a.commit(large)
	cut, err := a.first("n", 1)
	a.check(err)

	last, known := a.job("n"), mirror{}
	for batch, err := range a.Changes(t.Context(), "n", cut.Revision) {
		a.check(err)
		known.take(batch.Changes)
		if _, ok := known[last.ID]; ok {
			break
		}
		if len(batch.Changes) < maxPageSize { // it has caught up, and must now be woken
			a.commit(model.Changes{Jobs: []model.Job{last}})
		}
	}
	if len(cut.Changes) != maxPageSize || len(known) != maxPageSize+6 {
		t.Errorf("the watch had %d jobs when it was cut and %d on resuming, want %d and %d", len(cut.Changes), len(known), maxPageSize, maxPageSize+6)
	}
}

func TestAWatchSaysWhenItsRevisionIsTooOld(t *testing.T) {
	a := newArchive(t)
	old, recent, kept := a.job("n"), a.job("n"), a.job("n")
	a.commit(model.Changes{Jobs: []model.Job{old, recent, kept}}) // revision 1
	a.commit(model.Changes{DeletedJobs: []string{old.ID}})        // 2
	db, err := sql.Open("sqlite", filepath.Join(a.dir, "db"))
	a.check(err)
	_, err = db.Exec(`UPDATE deleted_jobs SET at = $1`, time.Now().Add(-25*time.Hour).UnixNano())
	a.check(errors.Join(err, db.Close()))
	a.commit(model.Changes{DeletedJobs: []string{recent.ID}}) // 3

	for _, c := range []struct {
		namespace string
		revision  int64
		want      string
	}{
		{"n", 1, "expired"}, {"n", 4, "expired"}, {"n", -1, "expired"},
		{"n", 2, recent.ID + " true "}, {"n", 3, ""}, {"n", 0, kept.ID + " false "}, {"quiet", 1, ""},
	} {
		batch, err := a.first(c.namespace, c.revision)
		got := ""
		for _, change := range batch.Changes {
			got += fmt.Sprintf("%s %t ", change.Job.ID, change.Deleted)
		}
		if errors.Is(err, model.ErrExpired) {
			got, err = "expired", nil
		}
		if got != c.want || err != nil {
			t.Errorf("a watch of %s from %d = %q, %v; want %q", c.namespace, c.revision, got, err, c.want)
		}
	}
}

func TestListFiltersAndEndsWithItsLastJob(t *testing.T) {
	a := newArchive(t)
	jobs := []model.Job{a.job("n"), a.job("n"), a.job("n"), a.job("other")}
	jobs[0].Name, jobs[1].Name, jobs[3].Name = "it's", "it's", "it's"
	a.commit(model.Changes{Jobs: jobs})
	jobs[1].Phase, jobs[2].Phase = model.JobSucceeded, model.JobStopped
	a.commit(model.Changes{Jobs: jobs})
	for _, c := range []struct {
		query Query
		want  []int
	}{
		{Query{Name: "it's"}, []int{1, 0}},
		{Query{Phases: []model.JobPhase{model.JobStopped, model.JobFailed}}, []int{2, 0}},
		{Query{Name: "it's", Phases: []model.JobPhase{model.JobSucceeded}}, []int{1}},
		{Query{Name: "it"}, nil},
	} {
		c.query.Namespace, c.query.Size = "n", 2
		page, err := a.List(t.Context(), c.query)
		if a.check(err); page.Next != "" || !slices.EqualFunc(page.Jobs, c.want, func(j model.Job, i int) bool { return j.ID == jobs[i].ID }) {
			t.Errorf("List(%+v) = %+v, want the jobs %v and no further page", c.query, page, c.want)
		}
	}
	for _, token := range []string{"x", "1/2", "1/2/", "1/2/\x00"} {
		if _, err := a.List(t.Context(), Query{Token: token}); !errors.Is(err, model.ErrInvalid) {
			t.Errorf("the page token %q gives %v, want it refused", token, err)
		}
	}
}
