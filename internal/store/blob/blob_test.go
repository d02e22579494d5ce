package blob_test

import (
	"bytes"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/iotest"

	"golang.org/x/sync/errgroup"
	"pgregory.net/rapid"

	"github.com/berth/berth/internal/store/blob"
	"github.com/berth/berth/test/testbed"
)

// partSize is the least that S3 takes.
const partSize = 5 << 20

func TestMain(m *testing.M) {
	if flag.Parse(); testing.Short() {
		_ = flag.Set("test.skip", "^TestS3")
	} else {
		testbed.Isolate()
	}
	os.Exit(m.Run())
}

func must(t rapid.TB, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

func noise(size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{byte(size)}).Read(data)
	return data
}

func sizes(t rapid.TB, s blob.Store, dir string) map[string]int64 {
	t.Helper()
	all := map[string]int64{}
	for info, err := range s.List(context.Background(), dir) {
		must(t, err)
		all[info.Key] = info.Size
	}
	return all
}

func wantBlob(t rapid.TB, s blob.Store, key string, want []byte) {
	t.Helper()
	got, err := blob.ReadAll(context.Background(), s, key)
	if must(t, err); !bytes.Equal(got, want) {
		t.Fatalf("%s has %d bytes, %.20q; want %d, %.20q", key, len(got), got, len(want), want)
	}
}

// A subject is a store, with a way to count what unfinished Puts take up in it.
type subject struct {
	blob.Store
	unfinished func() int
}

func TestDir(t *testing.T) {
	conform(t, func(t *testing.T) subject {
		dir := filepath.Join(t.TempDir(), "not made yet")
		return subject{blob.Dir(dir), func() int {
			partial, _ := os.ReadDir(filepath.Join(dir, ".partial"))
			return len(partial)
		}}
	})
}

// conform runs what every Store must pass, each test on an empty one.
func conform(t *testing.T, open func(*testing.T) subject) {
	for name, test := range map[string]func(*testing.T, subject){
		"any size comes back":       anySizeComesBack,
		"whole or not at all":       wholeOrNotAtAll,
		"tidy after a crash":        tidyAfterACrash,
		"seeking":                   seeking,
		"versions never mix":        versionsNeverMix,
		"racing puts":               racingPuts,
		"directories and deletion":  directoriesAndDeletion,
		"faulty keys":               faultyKeys,
		"a cut listing says so":     cutListingSaysSo,
		"only a free store is free": onlyAFreeStoreIsFree,
	} {
		t.Run(name, func(t *testing.T) { test(t, open(t)) })
	}
}

func anySizeComesBack(t *testing.T, s subject) {
	for _, size := range []int{0, 1, 300 << 10, partSize, partSize + 1, 3 * partSize} {
		key, data := fmt.Sprint("odd +%?#&=é/", size), noise(size)
		must(t, s.Put(t.Context(), key, func(w io.Writer) error {
			_, err := io.CopyBuffer(struct{ io.Writer }{w}, iotest.HalfReader(bytes.NewReader(data)), make([]byte, 99_999))
			return err
		}))
		wantBlob(t, s, key, data)
		if listed, ok := sizes(t, s, "")[key]; !ok || listed != int64(size) {
			t.Errorf("%s is listed with %d bytes (%v)", key, listed, ok)
		}
	}
}

func wholeOrNotAtAll(t *testing.T, s subject) {
	must(t, blob.PutBytes(t.Context(), s, "g/old", []byte("first")), blob.PutBytes(t.Context(), s, "g/old", []byte("second")))
	for _, size := range []int{4, partSize + 4} {
		for key, want := range map[string]error{"g/old": io.ErrUnexpectedEOF, "g/new": context.Canceled} {
			ctx, cancel := context.WithCancel(t.Context())
			err := s.Put(ctx, key, func(w io.Writer) error {
				_, err := w.Write(noise(size))
				must(t, err)
				wantBlob(t, s, "g/old", []byte("second"))
				if key == "g/old" {
					return want
				}
				cancel()
				_, err = w.Write([]byte("more"))
				return err
			})
			if cancel(); !errors.Is(err, want) {
				t.Errorf("Put of %s = %v, want %v", key, err, want)
			}
		}
	}
	if got := sizes(t, s, ""); !maps.Equal(got, map[string]int64{"g/old": 6}) || s.unfinished() > 0 {
		t.Errorf("the store has %v and %d unfinished puts, want only the last whole blob", got, s.unfinished())
	}
}

func tidyAfterACrash(t *testing.T, s subject) {
	must(t, blob.PutBytes(t.Context(), s, "g/kept", []byte("kept")))
	// From outside, a Put that is under way is like one that a crash has cut.
	_ = s.Put(t.Context(), "g/cut", func(w io.Writer) error {
		_, err := w.Write(noise(partSize + 1))
		if must(t, err); s.unfinished() != 1 || len(sizes(t, s, "")) != 1 {
			t.Errorf("there are %d unfinished puts and the blobs %v, want one of each", s.unfinished(), sizes(t, s, ""))
		}
		if must(t, s.Tidy(t.Context())); s.unfinished() != 0 {
			t.Error("Tidy left an unfinished put")
		}
		return io.ErrUnexpectedEOF
	})
	wantBlob(t, s, "g/kept", []byte("kept"))
}

func seeking(t *testing.T, s subject) {
	data := noise(1 << 20)
	must(t, blob.PutBytes(t.Context(), s, "b", data))
	b, err := s.Open(t.Context(), "b")
	must(t, err)
	defer b.Close()
	rapid.Check(t, func(t *rapid.T) {
		offset, length := rapid.IntRange(0, len(data)).Draw(t, "offset"), rapid.IntRange(0, 100_000).Draw(t, "length")
		_, err := b.Seek(int64(offset-len(data)), io.SeekEnd)
		got, readErr := io.ReadAll(io.LimitReader(b, int64(length)))
		if must(t, err, readErr); !bytes.Equal(got, data[offset:min(offset+length, len(data))]) {
			t.Fatalf("read %d wrong bytes", len(got))
		}
	})
}

func versionsNeverMix(t *testing.T, s subject) {
	old := bytes.Repeat([]byte("a"), 2<<20)
	must(t, blob.PutBytes(t.Context(), s, "b", old))
	first, err := s.Open(t.Context(), "b")
	must(t, err, blob.PutBytes(t.Context(), s, "b", bytes.ToUpper(old)))
	defer first.Close()
	second, err := s.Open(t.Context(), "b")
	must(t, err)
	defer second.Close()
	if first.Version == second.Version || first.Size != int64(len(old)) || first.Modified.IsZero() {
		t.Errorf("opened %+v, and then %+v", first, second)
	}
	_, err = first.Seek(-10, io.SeekEnd)
	must(t, err)
	if rest, err := io.ReadAll(first); err == nil && string(rest) != "aaaaaaaaaa" {
		t.Errorf("the old blob ends in %q", rest)
	}
}

func racingPuts(t *testing.T, s subject) {
	var group errgroup.Group
	for letter := range byte(8) {
		group.Go(func() error { return blob.PutBytes(t.Context(), s, "g/b", bytes.Repeat([]byte{letter}, 100_000)) })
	}
	must(t, group.Wait())
	got, err := blob.ReadAll(t.Context(), s, "g/b")
	must(t, err)
	wantBlob(t, s, "g/b", bytes.Repeat(got[:1], 100_000))
}

func directoriesAndDeletion(t *testing.T, s subject) {
	ctx := t.Context()
	for _, key := range []string{"logs/j.1/0", "logs/j.1/deep/1", "logs/j.10/0", "logs/j.1x", "logsmore/a", "top"} {
		must(t, blob.PutBytes(ctx, s, key, []byte("x")))
	}
	if got := sizes(t, s, "logs/j.1"); !maps.Equal(got, map[string]int64{"logs/j.1/0": 1, "logs/j.1/deep/1": 1}) {
		t.Errorf("logs/j.1 lists %v", got)
	}
	for range 2 {
		must(t, s.DeleteAll(ctx, "logs/j.1"), s.Delete(ctx, "top"), s.DeleteAll(ctx, "never/there"))
	}
	if got := sizes(t, s, ""); !maps.Equal(got, map[string]int64{"logs/j.10/0": 1, "logs/j.1x": 1, "logsmore/a": 1}) {
		t.Errorf("what is left is %v", got)
	}
	for _, key := range []string{"top", "logs/j.1/0", "never/there"} {
		if _, err := s.Open(ctx, key); !errors.Is(err, fs.ErrNotExist) || len(sizes(t, s, key)) > 0 {
			t.Errorf("Open(%s) = %v", key, err)
		}
	}
}

func faultyKeys(t *testing.T, s subject) {
	for _, key := range []string{"", ".", "..", "../out", "/root", "a//b", "a/", "a/../b", ".partial/x", "a/.b", "\xff"} {
		_, opening := s.Open(t.Context(), key)
		for _, err := range []error{opening, blob.PutBytes(t.Context(), s, key, nil), s.Delete(t.Context(), key), s.DeleteAll(t.Context(), key)} {
			if !errors.Is(err, fs.ErrInvalid) {
				t.Errorf("the key %q gives %v", key, err)
			}
		}
	}
}

func cutListingSaysSo(t *testing.T, s subject) {
	must(t, blob.PutBytes(t.Context(), s, "g/b", nil))
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	var last error
	for _, last = range s.List(ctx, "") {
		continue
	}
	if !errors.Is(last, context.Canceled) {
		t.Errorf("the listing ends with %v", last)
	}
}

func onlyAFreeStoreIsFree(t *testing.T, s subject) {
	if owner, err := blob.OwnerOf(t.Context(), s); err != nil || owner != (blob.Owner{}) {
		t.Errorf("an empty store has the owner %v, %v", owner, err)
	}
	must(t, blob.PutBytes(t.Context(), s, "photos/cat", nil))
	if _, err := blob.OwnerOf(t.Context(), s); !errors.Is(err, blob.ErrOccupied) || !strings.Contains(err.Error(), "not empty") {
		t.Errorf("a store with other things in it: %v", err)
	}
	want := blob.Owner{Cluster: "c", Life: "l"}
	must(t, blob.SetOwner(t.Context(), s, want))
	if owner, err := blob.OwnerOf(t.Context(), s); err != nil || owner != want {
		t.Errorf("the owner is %v, %v", owner, err)
	}
}

func TestHeldStoreDeletesOnlyAfterwardsAndSparesWhatCameBack(t *testing.T) {
	ctx, s := t.Context(), &blob.Holdable{Store: blob.Dir(t.TempDir())}
	for _, key := range []string{"logs/a/0", "images/gone", "images/back"} {
		must(t, blob.PutBytes(ctx, s, key, nil))
	}
	first, second := s.Hold(), s.Hold()
	must(t, s.DeleteAll(ctx, "logs/a"), s.Delete(ctx, "images/gone"), s.Delete(ctx, "images/back"), blob.PutBytes(ctx, s, "images/back", []byte("x")))
	if must(t, first(ctx)); len(sizes(t, s, "")) != 3 {
		t.Errorf("while it is held the store has %v", sizes(t, s, ""))
	}
	if must(t, second(ctx)); !maps.Equal(sizes(t, s, ""), map[string]int64{"images/back": 1}) {
		t.Errorf("afterwards it has %v", sizes(t, s, ""))
	}
}
