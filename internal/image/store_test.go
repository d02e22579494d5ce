package image

import (
	"errors"
	"os"
	"slices"
	"testing"

	it "github.com/berth/berth/internal/image/imagetest"
)

func TestOneProcessAtATime(t *testing.T) {
	s := open(t, t.TempDir())
	_, err := Open(s.dir, options(t))
	wantError(t, err, "another process")
	reopen(t, s)
	wantError(t, s.Release("job"), "closed")
}

func TestHoldsOutlastRestartsAndRecords(t *testing.T) {
	s := open(t, t.TempDir())
	s.disk = realDisk{}
	importImage(t, s, saying("one"), local+":1")
	s = reopen(t, s)
	importImage(t, s, saying("two"), local+":2")
	one := acquire(t, s, Request{Reference: local + ":1", Holder: "job/1"})
	two := acquire(t, s, Request{Reference: local + ":2", Holder: "job/1"})
	must(t, os.WriteFile(s.recordPath(one.Name), []byte(`{"name":`), 0o600))
	must(t, os.WriteFile(s.holdPath("torn"), []byte("\n{\"holder\":\"to"), 0o600))

	s = reopen(t, s)
	if got := s.Holders(); !slices.Equal(got, []string{"job/1"}) {
		t.Errorf("holders = %v", got)
	}
	if err := s.Remove(two.Name); !errors.Is(err, ErrInUse) {
		t.Errorf("removing a held image: %v", err)
	}
	if removed, _, err := s.Prune(true); len(removed) > 0 || err != nil || says(t, one) != "one" || says(t, two) != "two" {
		t.Errorf("prune removed %v, %v", removed, err)
	}
	must(t, s.Release("job/1"))
	must(t, s.Release("job/1"))
	must(t, s.Remove(two.Name))
	wantEmpty(t, s)
}

func TestRemoveByNameOrDigest(t *testing.T) {
	s := open(t, t.TempDir())
	var info Info
	for _, name := range []string{"a", "b", "c"} {
		info = importImage(t, s, saying("one"), name)
	}
	must(t, s.Remove("docker.io/library/a:latest"))
	if err := s.Remove("a"); !errors.Is(err, ErrNotFound) {
		t.Errorf("removing twice: %v", err)
	}
	must(t, s.Remove(info.Digest[len("sha256:"):][:12]))
	wantEmpty(t, s)
}

func TestListAndPrune(t *testing.T) {
	reg := it.NewRegistry(t, "", "")
	s := open(t, t.TempDir())
	importImage(t, s, saying("imported"), local)
	for tag, holder := range map[string]string{"held": "job", "unused": ""} {
		saying(tag).Push(t, reg.Host+"/app:"+tag, "", "")
		acquire(t, s, Request{Reference: reg.Host + "/app:" + tag, Holder: holder})
	}
	list, err := s.List()
	must(t, err)
	if len(list) != 3 || !list[0].InUse || list[1].InUse || !list[2].Imported || list[0].Size != int64(len("base?held")) || list[0].UsedAt.IsZero() {
		t.Fatalf("list = %+v", list)
	}
	removed, freed, err := s.Prune(false)
	if err != nil || len(removed) != 1 || removed[0].Name != list[1].Name || freed != int64(len("unused")) {
		t.Errorf("prune = %v, %d, %v", removed, freed, err)
	}
	if removed, _, err = s.Prune(true); err != nil || len(removed) != 1 || !removed[0].Imported {
		t.Errorf("prune of all = %v, %v", removed, err)
	}
}
