package model_test

import (
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/berth/berth/internal/model"
)

func TestIDsAreDNSLabelsWhoseKeysSortByAge(t *testing.T) {
	random, label := rand.New(rand.NewPCG(1, 1)), regexp.MustCompile(`^[0-9a-z]{14}$`)
	now, previous := time.Unix(1_700_000_000, 0), ""
	for range 2000 {
		now = now.Add(time.Duration(1+random.IntN(1<<random.IntN(22))) * time.Second)
		id := model.NewID(now, random.Uint64())
		if !label.MatchString(id) {
			t.Fatalf("id %q is not 14 letters and digits", id)
		}
		key := model.SortKey(id)
		if key <= previous {
			t.Fatalf("the key of %s, %q, does not follow the older %q", now, key, previous)
		}
		if got := model.SortKey(id + ".1"); got != key+".1" {
			t.Fatalf("the key of an allocation is %q, want it behind its job's, %q", got, key)
		}
		previous = key
	}
}

func TestIDsOfOneSecondDifferAtTheirStart(t *testing.T) {
	now, starts, keys := time.Now(), map[string]bool{}, map[string]bool{}
	for random := range uint64(1024) {
		id := model.NewID(now, random)
		starts[id[:2]], keys[model.SortKey(id)] = true, true
	}
	if len(starts) != 1024 || len(keys) != 1024 {
		t.Errorf("1024 ids have %d starts and %d keys", len(starts), len(keys))
	}
	if got := model.SortKey("abc"); got != "abc" {
		t.Errorf("the key of a shortened id = %q, want it unchanged", got)
	}
}

func TestPlanBooksItsLargestStage(t *testing.T) {
	task := func(stage int, cpu, memory int64) model.Task {
		return model.Task{Stage: stage, Limits: model.Limits{Resources: model.Resources{MilliCPU: cpu, Memory: memory}}}
	}
	plan := model.Plan{Tasks: []model.Task{task(0, 100, 1), task(1, 250, 10), task(0, 200, 2), task(2, 0, 0)}}
	if got, want := plan.Request(), (model.Resources{MilliCPU: 300, Memory: 10}); got != want {
		t.Errorf("Request = %+v, want %+v", got, want)
	}
	if diff := cmp.Diff([]model.Capability{model.CanLimitCPU, model.CanLimitMemory}, plan.Needs()); diff != "" {
		t.Errorf("Needs (-want +got):\n%s", diff)
	}
}

func TestRestartPolicy(t *testing.T) {
	for _, c := range []struct {
		when                  model.RestartWhen
		limit, code, restarts int
		want                  bool
	}{
		{model.RestartNever, 0, 1, 0, false},
		{model.RestartOnFailure, 0, 0, 0, false},
		{model.RestartOnFailure, 0, 1, 99, true},
		{model.RestartOnFailure, 2, 1, 1, true},
		{model.RestartOnFailure, 2, 1, 2, false},
		{model.RestartAlways, 0, 0, 0, true},
	} {
		if got := (model.RestartPolicy{When: c.when, Limit: c.limit}).Wants(c.code, c.restarts); got != c.want {
			t.Errorf("%+v: Wants = %t", c, got)
		}
	}
}

func TestOutcomeEndsTheTasksThatANodeLost(t *testing.T) {
	began, ended := time.Unix(1, 0), time.Unix(2, 0)
	running := model.TaskState{Phase: model.TaskRunning, BeganAt: began}
	status := model.Status{Phase: model.AllocationFinished, Outcome: model.Outcome{At: ended, Cause: model.CauseNodeDown, Reason: "why"}}
	for _, c := range []struct {
		status     model.Status
		task, want model.TaskState
	}{
		{model.Status{Phase: model.AllocationRunning}, running, running},
		{status, model.TaskState{Phase: model.TaskFailed}, model.TaskState{Phase: model.TaskFailed}},
		{status, model.TaskState{}, model.TaskState{Phase: model.TaskStopped, Cause: model.CauseNodeDown, Reason: "why"}},
		{status, running, model.TaskState{Phase: model.TaskStopped, Cause: model.CauseNodeDown, Reason: "why", BeganAt: began, EndedAt: ended}},
	} {
		if diff := cmp.Diff(c.want, c.status.Complete(c.task)); diff != "" {
			t.Errorf("Complete (-want +got):\n%s", diff)
		}
	}
}

func TestSecretsDoNotPrint(t *testing.T) {
	for _, verb := range []string{"%v", "%+v", "%#v", "%s", "%q"} {
		if text := fmt.Sprintf(verb, model.Credential{Password: "hunter2", IdentityToken: "hunter2"}); strings.Contains(text, "hunter2") {
			t.Errorf("%s prints %s", verb, text)
		}
	}
}

func TestRefusalHasAKindAndOnlyItsCausesText(t *testing.T) {
	err := model.Refuse(model.ErrConflict, io.EOF)
	if !errors.Is(err, model.ErrConflict) || !errors.Is(err, io.EOF) || err.Error() != "EOF" {
		t.Errorf("Refuse = %#v", err)
	}
}

func TestFormatBytes(t *testing.T) {
	for n, want := range map[int64]string{0: "0 B", 1023: "1023 B", 1024: "1 KiB", 3 << 29: "1.5 GiB", 1 << 60: "1024 PiB"} {
		if got := model.FormatBytes(n); got != want {
			t.Errorf("FormatBytes(%d) = %q, want %q", n, got, want)
		}
	}
}
