package image

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/berth/berth/internal/image/oci"
	"github.com/berth/berth/internal/image/registry"
	"github.com/berth/berth/internal/model"
)

const (
	// How long a registry may take to resolve a tag when nothing is cached.
	resolveTimeout = 30 * time.Second
	// Readers are bounded, because short-lived tokens each count as one.
	maxReaders = 32
)

// acquireRemote gets ref from its registry. cached is nil or intact, and claimed.
func (s *Store) acquireRemote(ctx context.Context, c *claim, ref oci.Reference, cached *record, r Request) (Image, error) {
	repo := s.client.Repository(ref, r.Credentials)
	reader, private := repo.Identity(), r.Private && r.Holder != ""
	fallback := cached != nil && !cached.Private && (cached.public() || slices.Contains(cached.Readers, reader))

	timeout := resolveTimeout
	if fallback {
		timeout = s.patience
	}
	resolving, cancel := context.WithTimeout(ctx, timeout)
	digest, err := repo.Resolve(resolving, ref)
	cancel()
	if status := HTTPStatus(err); status == http.StatusUnauthorized || status == http.StatusForbidden || status == http.StatusNotFound {
		s.revoke(c, ref.String(), reader)
	}

	rec := cached
	if err == nil && (cached == nil || cached.Digest != digest) {
		rec, err = retryBorrowed(func() (*record, error) { return s.pull(ctx, c, repo, ref, digest, r.Progress) })
		c.keep = err != nil && !private // the next attempt needs only the rest
	}
	switch {
	case ctx.Err() != nil:
		c.keep = !private
		return Image{}, ctx.Err()
	case err == nil:
		return s.settle(c, rec, reader, private, r.Holder)
	case !registry.Down(err):
		return Image{}, err
	case fallback:
		img, useErr := s.use(cached, r.Holder)
		img.Warning = strings.TrimSuffix(fmt.Sprintf("using the cached %s, which may be out of date: %v; %s", ref, err, img.Warning), "; ")
		return img, useErr
	case cached != nil:
		return Image{}, fmt.Errorf("%w (the cached copy needs the registry's consent)", err)
	}
	return Image{}, err
}

// pull fetches what the store lacks of an image that the caller may read.
func (s *Store) pull(ctx context.Context, c *claim, repo *registry.Repository, ref oci.Reference, digest v1.Hash, report func(model.Progress)) (*record, error) {
	if rec := s.lookup(c, ref); rec != nil && rec.Digest == digest && !rec.imported() && s.intact(rec.Layers...) {
		return rec, nil // pulled while this call resolved the tag
	}
	key := ref.Registry + "/" + ref.Repository + "@" + digest.String()
	f, started := s.descriptions.join(key, func(ctx context.Context, _ *atomic.Int64) (*oci.Image, error) {
		return oci.Describe(ctx, repo, digest)
	})
	defer f.leave()
	select {
	case <-ctx.Done():
		return nil, ctx.Err()
	case <-f.done:
	}
	if f.err != nil {
		if !started {
			return nil, borrowedError{f.err}
		}
		return nil, f.err
	}

	from := origin{Source: repo}
	if repo.Identity() != "" {
		from.scope, from.check = ref.Registry, repo.CheckBlob
	}
	layers, err := s.unpack(ctx, c, from, f.value.Layers, report)
	if err != nil {
		return nil, err
	}
	rec := &record{Name: ref.String(), Digest: digest, Config: f.value.Config, Warning: f.value.Warning, Layers: layers, CreatedAt: time.Now()}
	return rec, s.syncLayers(layers)
}

// settle records that the registry gave rec to reader, and uses it. It writes
// nothing if that is on record already.
func (s *Store) settle(c *claim, rec *record, reader string, private bool, holder string) (Image, error) {
	s.mu.Lock()
	if merged(s.records[rec.Name], rec, reader, private) == nil {
		defer s.mu.Unlock()
		return s.useLocked(rec, holder)
	}
	s.mu.Unlock()

	// Held until the hold exists, or another's Release could remove a private record.
	s.writeMu.Lock()
	defer s.writeMu.Unlock()
	if next := merged(s.records[rec.Name], rec, reader, private); next != nil {
		if err := s.writeRecord(c, next); err != nil {
			return Image{}, fmt.Errorf("record the image: %w", err)
		}
	}
	return s.use(rec, holder)
}

// merged returns the record that should replace current now that reader has
// pulled rec, or nil if current should stay.
func merged(current, rec *record, reader string, private bool) *record {
	next := *rec
	next.Readers, next.Private = nil, private
	if !private { // a private request leaves no trace of its credentials
		next.Readers = []string{reader}
	}
	if current == nil {
		return &next
	}
	if current.imported() { // during the pull
		return nil
	}
	next.Private = private && current.Private
	if current.Digest != rec.Digest {
		return &next
	}
	known := private || current.public() || slices.Contains(current.Readers, reader)
	if known && next.Private == current.Private && slices.Equal(current.Layers, rec.Layers) {
		return nil
	}
	next.CreatedAt, next.Readers = current.CreatedAt, current.Readers
	if !known {
		next.Readers = append([]string{reader}, current.Readers[:min(len(current.Readers), maxReaders-1)]...)
	}
	return &next
}

// revoke keeps a reader that the registry refused from getting the image
// during a later outage.
func (s *Store) revoke(c *claim, name, reader string) {
	s.writeMu.Lock()
	defer s.writeMu.Unlock()
	current := s.records[name]
	if current == nil || !slices.Contains(current.Readers, reader) {
		return
	}
	next := *current
	next.Readers = slices.DeleteFunc(slices.Clone(current.Readers), func(r string) bool { return r == reader })
	if err := s.writeRecord(c, &next); err != nil {
		s.log.Warn("cannot record that a registry refused an image", "image", name, "error", err)
	}
}
