package images

import (
	"context"
	"io"
	"maps"
	"os"
	"path"
	"strings"
)

// BlobDir is where in the blob store imports are. Those that have a blob in common share it.
const BlobDir = "images"

func blobKey(digest string) string { return BlobDir + "/" + strings.Replace(digest, ":", "-", 1) }

func blobDigest(key string) string { return strings.Replace(path.Base(key), "-", ":", 1) }

// expect keeps blobs from being deleted until done is called, which with discard
// deletes those that no import has come to need.
func (s *Service) expect(ctx context.Context, blobs map[string]int64) (done func(discard bool)) {
	s.changing.Lock()
	defer s.changing.Unlock()
	for digest := range blobs {
		s.arriving[digest]++
	}
	return func(discard bool) {
		s.changing.Lock()
		defer s.changing.Unlock()
		for digest := range blobs {
			if s.arriving[digest]--; s.arriving[digest] == 0 {
				delete(s.arriving, digest)
			}
		}
		if discard {
			s.deleteSpareLocked(context.WithoutCancel(ctx), maps.Clone(blobs))
		}
	}
}

// move makes a file a blob. One that is there is written again, which is how a damaged one is mended.
func (s *Service) move(ctx context.Context, file, digest string) error {
	f, err := os.Open(file)
	if err != nil {
		return err
	}
	defer f.Close()
	err = s.Blobs.Put(ctx, blobKey(digest), func(w io.Writer) error {
		_, err := io.Copy(w, f)
		return err
	})
	if err != nil {
		return err
	}
	return os.Remove(file)
}

// deleteSpareLocked deletes those of blobs, which it may change, that nothing needs.
// A failure costs only room, until the next Collect.
func (s *Service) deleteSpareLocked(ctx context.Context, blobs map[string]int64) (freed int64) {
	for _, i := range s.all() {
		for digest := range i.Blobs {
			delete(blobs, digest)
		}
	}
	for digest, size := range blobs {
		if s.arriving[digest] > 0 {
			continue
		}
		if err := s.Blobs.Delete(ctx, blobKey(digest)); err == nil {
			freed += size
		} else if ctx.Err() == nil {
			s.Log.Warn("cannot delete a blob of an image", "digest", digest, "error", err)
		}
	}
	return freed
}

// Collect deletes the blobs that a crash has left without an import.
func (s *Service) Collect(ctx context.Context) (freed int64, _ error) {
	found := map[string]int64{}
	for info, err := range s.Blobs.List(ctx, BlobDir) {
		if err != nil {
			return 0, err
		}
		found[blobDigest(info.Key)] = info.Size
	}
	s.changing.Lock()
	defer s.changing.Unlock()
	return s.deleteSpareLocked(ctx, found), nil
}

// Run collects once, and returns when the context has ended.
func (s *Service) Run(ctx context.Context) error {
	if _, err := s.Collect(ctx); err != nil && ctx.Err() == nil {
		s.Log.Warn("cannot look for leftovers of imports", "error", err)
	}
	<-ctx.Done()
	return nil
}
