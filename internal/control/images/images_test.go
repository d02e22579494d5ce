package images_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/berth/berth/internal/control/files"
	"github.com/berth/berth/internal/control/images"
	"github.com/berth/berth/internal/control/ledger"
	"github.com/berth/berth/internal/control/nodes"
	it "github.com/berth/berth/internal/image/imagetest"
	"github.com/berth/berth/internal/link"
	"github.com/berth/berth/internal/model"
	"github.com/berth/berth/internal/store"
	"github.com/berth/berth/internal/store/blob"
)

// A cache is a node that has whatever images the test gives it.
type cache struct {
	link.Node
	held    []model.Image
	refusal error
}

func (c *cache) FetchImport(context.Context, model.Import) error { return c.refusal }

func (c *cache) ListImages(context.Context) ([]model.Image, error) { return slices.Clone(c.held), nil }

func (c *cache) RemoveImages(_ context.Context, keys []model.ImageKey) (removed []model.Image, _ int64, _ error) {
	c.held = slices.DeleteFunc(c.held, func(i model.Image) bool {
		if slices.Contains(keys, i.ImageKey) && !i.InUse && !i.Required {
			removed = append(removed, i)
			return true
		}
		return false
	})
	return removed, 0, nil
}

type world struct {
	*testing.T
	images  *images.Service
	node    *cache
	session link.Session
}

func newWorld(t *testing.T) *world {
	dir, ctx, w := t.TempDir(), t.Context(), &world{T: t, node: &cache{}}
	db, err := store.Open(ctx, filepath.Join(dir, "db"), filepath.Join(dir, "key"))
	w.must(err)
	var running sync.WaitGroup
	t.Cleanup(func() {
		running.Wait()
		w.must(db.Close())
	})
	books, blobs := ledger.New(db, time.Now), blob.Dir(filepath.Join(dir, "blobs"))
	running.Go(func() { _ = books.Run(ctx) })
	registry := nodes.NewRegistry(nodes.Config{Ledger: books, Store: db, Blobs: blobs, Files: files.New(blobs)})
	w.images, err = images.Open(ctx, images.Config{
		Ledger: books, Store: db, Nodes: registry, Blobs: blobs, Scratch: filepath.Join(dir, "scratch"),
		Brief: func(context.Context, string) error { return nil }, Now: time.Now, Log: slog.New(slog.DiscardHandler),
	})
	w.must(err)
	registry.Imports = w.images
	w.session, err = registry.Connect(ctx, model.Node{ID: "n"}, w.node)
	w.must(err)
	return w
}

func (w *world) must(err error) {
	w.Helper()
	if err != nil {
		w.Fatal(err)
	}
}

func (w *world) want(err, kind error, text string) {
	w.Helper()
	if !errors.Is(err, kind) || !strings.Contains(err.Error(), text) {
		w.Errorf("got %v, want %v with %q", err, kind, text)
	}
}

func (w *world) commit(changes model.Changes) {
	w.must(w.images.Ledger.Commit(w.Context(), func(*ledger.State, time.Time) (model.Changes, error) { return changes, nil }))
}

// try imports an image with a layer that all have, and one with the word.
func (w *world) try(namespace, name, word string) (digest string, err error) {
	img := it.New(it.Layer{it.File("base", "base")}, it.Layer{it.File("word", word)})
	e, err := w.images.Import(w.Context(), namespace, name, bytes.NewReader(img.OCILayout(w.T, "any")))
	return e.Digest, err
}

func (w *world) add(namespace, name, word string) (digest string) {
	w.Helper()
	digest, err := w.try(namespace, name, word)
	w.must(err)
	return digest
}

// assign gives the node an allocation that names an image, and returns its id.
func (w *world) assign(namespace, image string) string {
	job := model.NewID(time.Now(), rand.Uint64())
	plan := &model.Plan{Tasks: []model.Task{{Action: model.Action{Container: &model.Container{Image: image}}}}}
	w.commit(model.Changes{
		Plans:       []model.OwnedPlan{{Owner: job, Plan: plan}},
		Allocations: []model.Allocation{{ID: job + ".1", Owner: job, Namespace: namespace, Node: "n", Generation: 1}},
	})
	return job + ".1"
}

func (w *world) wantListed(namespace, want string) {
	w.Helper()
	entries, _, err := w.images.List(w.Context(), images.Scope{Namespace: namespace})
	w.must(err)
	var got []string
	for _, e := range entries {
		got = append(got, e.Namespace+"/"+strings.TrimSuffix(e.Name, ":latest"))
	}
	if got := strings.Join(got, " "); got != want {
		w.Errorf("%q sees %q, want %q", namespace, got, want)
	}
}

func TestImportChangesOnlyWhatItsNamespaceRuns(t *testing.T) {
	w := newWorld(t)
	shared, own := w.add("", "app", "all"), w.add("a", "app", "a")
	w.add("a", "other", "other")
	for _, c := range []struct{ namespace, image, want string }{
		{"a", "app", own}, {"b", "docker.io/library/app", shared}, {"b", "other", ""}, {"a", "app@" + shared, shared}, {"b", "app@" + own, ""},
	} {
		plan, err := w.session.Plan(t.Context(), w.assign(c.namespace, c.image))
		w.must(err)
		got := ""
		for _, i := range plan.Imports {
			got += i.Digest
		}
		if got != c.want {
			t.Errorf("%s in %s means %q, want %q", c.image, c.namespace, got, c.want)
		}
	}
}

func TestNodeReadsOnlyWhatItsAllocationsAndItsPoolName(t *testing.T) {
	w := newWorld(t)
	named, unnamed, pooled, foreign := w.add("a", "named", "1"), w.add("a", "unnamed", "2"), w.add("", "pooled", "3"), w.add("b", "named", "4")
	shared := w.add("", "shared", "5")
	required := model.Requirements{Images: []model.RequiredImage{{Name: "pooled:latest"}, {Name: "named:latest"}}}
	w.commit(model.Changes{Pools: []model.Pool{{Name: model.DefaultPool, Required: required}}})
	allocation := w.assign("a", "named")
	for _, c := range []struct {
		allocation, name, digest string
		allowed                  bool
	}{
		{allocation, "named", named, true}, {"", "pooled", pooled, true},
		{allocation, "unnamed", unnamed, false}, {allocation, "named", unnamed, false}, {allocation, "named", foreign, false},
		{"", "named", named, false}, {"", "shared", shared, false}, {"another.1", "named", named, false},
	} {
		data, err := w.session.OpenImport(t.Context(), link.ImportBlob{ImportName: link.ImportName{Allocation: c.allocation, Name: c.name}, Digest: c.digest, Offset: 2})
		if (err == nil) != c.allowed {
			t.Errorf("%+v gives %v", c, err)
		}
		if err == nil {
			if rest, _ := io.ReadAll(data); !bytes.HasPrefix(rest, []byte("schemaVersion")) {
				t.Errorf("the manifest goes on with %.20q", rest)
			}
			w.must(data.Close())
		}
	}
}

func TestTenantSeesAndRemovesNothingOfAnother(t *testing.T) {
	w := newWorld(t)
	w.add("", "all", "all")
	w.add("a", "app", "a")
	theirs := w.add("b", "theirs", "b")
	pulled := func(name string, usedBy ...string) model.Image {
		return model.Image{ImageKey: model.ImageKey{Name: name + ":latest"}, Digest: "sha256:" + name, UsedBy: usedBy}
	}
	w.node.held = []model.Image{pulled("pa", "a"), pulled("pab", "a", "b"), pulled("pb", "b")}
	w.wantListed("a", "/all a/app /pa /pab")
	remove := func(namespace, name string) error {
		return w.images.Remove(t.Context(), images.Scope{Namespace: namespace}, name)
	}
	for _, name := range []string{"theirs", theirs, "pb"} {
		w.want(remove("a", name), model.ErrNotFound, "no such image")
	}
	w.want(remove("a", "all"), model.ErrConflict, "platform admin")
	w.want(remove("a", "pab"), model.ErrConflict, "platform admin")
	w.want(remove("", "theirs"), model.ErrConflict, "--namespace b")
	_, _, err := w.images.Prune(t.Context(), images.Scope{Namespace: "a"}, true)
	w.must(err)
	w.wantListed("", "/all /pab /pb b/theirs")
	_, _, err = w.images.Prune(t.Context(), images.Scope{}, true)
	w.must(err)
	w.wantListed("", "b/theirs")
	w.commit(model.Changes{Namespaces: []model.Namespace{{Name: "b", DeletedAt: time.Now()}}})
	_, _, err = w.images.Prune(t.Context(), images.Scope{}, false)
	w.must(err)
	w.wantListed("", "")
}

func TestImportThatEndsAfterItsNamespaceLeavesNothing(t *testing.T) {
	w := newWorld(t)
	failed := make(chan error, 1)
	w.must(w.images.WithImports("a", func(int) error {
		go func() {
			_, err := w.try("a", "app", "a")
			failed <- err
		}()
		select {
		case err := <-failed:
			t.Fatalf("an import ended with %v while its namespace was being deleted", err)
		case <-time.After(100 * time.Millisecond):
		}
		w.commit(model.Changes{Namespaces: []model.Namespace{{Name: "a", DeletedAt: time.Now()}}})
		return nil
	}))
	w.want(<-failed, model.ErrNotFound, "has been deleted")
	w.wantListed("", "")
	for info, err := range w.images.Blobs.List(t.Context(), images.BlobDir) {
		t.Errorf("the blob %s is left (%v)", info.Key, err)
	}
}

func TestRemoveByNameOrDigest(t *testing.T) {
	w := newWorld(t)
	var digest string
	for _, name := range []string{"a", "b", "c", "d"} {
		digest = w.add("", name, "same")
	}
	remove := func(name string) error { return w.images.Remove(t.Context(), images.Scope{}, name) }
	w.must(remove("docker.io/library/a:latest"))
	w.want(remove("a"), model.ErrNotFound, "berth image ls")
	w.must(remove("b@" + digest))
	w.wantListed("", "/c /d")
	w.must(remove(digest[len("sha256:"):][:12]))
	w.wantListed("", "")
}

func TestBlobsAreExactlyThoseThatImportsNeed(t *testing.T) {
	w, random := newWorld(t), rand.New(rand.NewPCG(4, 0))
	w.must(blob.PutBytes(t.Context(), w.images.Blobs, "images/sha256-leftbyacrash", nil))
	_, err := w.images.Collect(t.Context())
	w.must(err)
	want := map[model.ImageKey]string{}
	for step := range 40 {
		key := model.ImageKey{Namespace: []string{"", "a"}[random.IntN(2)], Name: fmt.Sprint("app:", random.IntN(2))}
		w.node.refusal = []error{nil, model.ErrInvalid, model.ErrUnavailable}[random.IntN(3)]
		if want[key] != "" && random.IntN(2) == 0 {
			w.must(w.images.Remove(t.Context(), images.Scope{Namespace: key.Namespace}, key.Name))
			delete(want, key)
		} else if digest, err := w.try(key.Namespace, key.Name, fmt.Sprint(random.IntN(3))); (err != nil) != errors.Is(w.node.refusal, model.ErrInvalid) {
			t.Fatalf("step %d: the node says %v, and the import %v", step, w.node.refusal, err)
		} else if err == nil {
			want[key] = digest
		}

		records, err := w.images.Store.Imports(t.Context())
		w.must(err)
		got, needed, stored := map[model.ImageKey]string{}, map[string]int64{}, map[string]int64{}
		for _, i := range records {
			got[i.ImageKey] = i.Digest
			maps.Copy(needed, i.Blobs)
		}
		for info, err := range w.images.Blobs.List(t.Context(), "") {
			w.must(err)
			stored[strings.Replace(info.Key, "images/sha256-", "sha256:", 1)] = info.Size
		}
		if scratch, _ := filepath.Glob(w.images.Scratch + "/*"); !maps.Equal(got, want) || !maps.Equal(stored, needed) || len(scratch) > 0 {
			t.Fatalf("step %d: records %v, want %v; blobs %v, want %v; scratch %v", step, got, want, stored, needed, scratch)
		}
	}
}

func TestConditionIsBounded(t *testing.T) {
	w := newWorld(t)
	w.must(w.session.ReportCondition(t.Context(), model.Condition{Images: []string{"b", "a"}, DiskFull: true}))
	w.want(w.session.ReportCondition(t.Context(), model.Condition{Images: make([]string, link.MaxConditionImages+1)}), model.ErrInvalid, "at most")
	if node, err := w.images.Nodes.Get(t.Context(), "n"); err != nil || !node.DiskFull || !slices.Equal(node.Images, []string{"a", "b"}) {
		t.Errorf("the node is %+v, %v", node, err)
	}
}
