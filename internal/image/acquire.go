package image

import (
	"context"
	"fmt"

	"github.com/berth/berth/internal/image/oci"
)

// Acquire returns an image ready to mount, and holds it for r.Holder.
//
// An imported name is used as it is. Any other is resolved at its registry's
// mirrors or the registry, and pulled if it is new. If the registry is down, the
// cached image is used with a Warning, provided that it is public or that the
// registry gave it to the same credentials before and it is not Private.
//
// For an image that is required with credentials, those come before the
// request's, unless the request is Private.
func (s *Store) Acquire(ctx context.Context, r Request) (Image, error) {
	ref, err := parseReference(r.Reference)
	if err != nil {
		return Image{}, err
	}
	ctx, end, err := s.begin(ctx)
	if err != nil {
		return Image{}, err
	}
	defer end()
	c := &claim{}
	defer s.drop(c)

	cached := s.lookup(c, ref)
	usable := cached != nil && s.intact(cached.Layers...)
	credential, listed := s.requirement(ref)
	switch {
	case cached != nil && cached.imported():
		if !usable {
			if cached, err = s.repair(ctx, c, cached); err != nil {
				return Image{}, err
			}
		}
		return s.use(cached, r.Holder)
	case usable && ref.Tag == "" && cached.public() && !cached.Private:
		return s.use(cached, r.Holder) // a digest cannot change
	case usable && cached.Shared && !listed && !r.Private:
		return s.use(cached, r.Holder) // still required, by a list that has yet to be read
	case !usable:
		cached = nil
	}

	var img Image
	own := access{credentials: r.Credentials, private: r.Private && r.Holder != "", holder: r.Holder, progress: r.Progress}
	if credential == nil || r.Private {
		img, err = s.acquireRemote(ctx, c, ref, cached, own)
	} else {
		img, err = s.acquireShared(ctx, c, ref, cached, own, *credential)
	}
	if err != nil {
		return Image{}, fmt.Errorf("pull %s: %w", ref, err)
	}
	return img, nil
}

// lookup returns the record for ref, if any, with its data claimed.
func (s *Store) lookup(c *claim, ref oci.Reference) *record {
	s.mu.Lock()
	defer s.mu.Unlock()
	found := s.records[ref.String()]
	if ref.Tag == "" {
		for _, r := range s.records {
			if r.imported() && r.pinnedBy(ref) {
				found = r
			}
		}
	}
	if found != nil {
		s.claimLocked(c, found.paths()...)
	}
	return found
}

// pinnedBy reports whether ref names r's repository and digest.
func (r *record) pinnedBy(ref oci.Reference) bool {
	if r.Digest != ref.Digest {
		return false
	}
	own, err := oci.ParseReference(r.Name)
	return err == nil && own.Registry == ref.Registry && own.Repository == ref.Repository
}

func (s *Store) use(r *record, holder string) (Image, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.useLocked(r, holder)
}
