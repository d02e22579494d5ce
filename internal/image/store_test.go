package image

import (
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
	one := use(t, s, offer(t, saying("one"), local+":1"), "job/1")
	s = reopen(t, s)
	two := use(t, s, offer(t, saying("two"), local+":2"), "job/1")
	must(t, os.WriteFile(s.recordPath(one.Name), []byte(`{"name":`), 0o600))
	must(t, os.WriteFile(s.holdPath("torn"), []byte("\n{\"holder\":\"to"), 0o600))

	s = reopen(t, s)
	if got := s.Holders(); !slices.Equal(got, []string{"job/1"}) {
		t.Errorf("holders = %v", got)
	}
	if remove(t, s, two.Name) {
		t.Error("a held image was removed")
	}
	if removed, err := prune(s); len(removed) > 0 || err != nil || says(t, one) != "one" || says(t, two) != "two" {
		t.Errorf("prune removed %v, %v", removed, err)
	}
	must(t, s.Release("job/1"))
	must(t, s.Release("job/1"))
	mustRemove(t, s, two.Name)
	wantEmpty(t, s)
}

func TestNamespacesThatUsedAnImageAreRemembered(t *testing.T) {
	s, r := open(t, t.TempDir()), offer(t, saying("one"), local)
	for _, namespace := range []string{"a", "b", "a"} {
		r.User.Namespace = namespace
		_, err := s.AcquireImport(t.Context(), r)
		must(t, err)
		s = reopen(t, s)
	}
	if got := only(t, s); got.Uses != 3 || !slices.Equal(got.UsedBy, []string{"a", "b"}) {
		t.Errorf("got %+v", got)
	}
}

func TestListAndRemove(t *testing.T) {
	reg := it.NewRegistry(t, "", "")
	s := open(t, t.TempDir())
	importImage(t, s, saying("imported"))
	for tag, holder := range map[string]string{"held": "job", "unused": ""} {
		saying(tag).Push(t, reg.Host+"/app:"+tag, "", "")
		acquire(t, s, Request{Reference: reg.Host + "/app:" + tag, User: User{Holder: holder}})
	}
	list, err := s.List()
	must(t, err)
	if len(list) != 3 || !list[0].InUse || list[1].InUse || !list[2].Imported || list[0].Size != int64(len("base?held")) || list[0].UsedAt.IsZero() {
		t.Fatalf("list = %+v", list)
	}
	removed, freed, err := s.Remove(list[0].ImageKey, list[1].ImageKey)
	if err != nil || len(removed) != 1 || removed[0].Name != list[1].Name || freed != int64(len("unused")) {
		t.Errorf("prune = %v, %d, %v", removed, freed, err)
	}
	if removed, err = prune(s); err != nil || len(removed) != 1 || !removed[0].Imported {
		t.Errorf("prune of all = %v, %v", removed, err)
	}
}
