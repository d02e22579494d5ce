package image

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"
	"time"
)

// The fewest digits that may stand for a digest.
const minDigestPrefix = 4

// List returns the stored images, by name.
func (s *Store) List() ([]Info, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closing.Err() != nil {
		return nil, errClosed
	}
	infos := make([]Info, 0, len(s.records))
	for _, r := range s.records {
		infos = append(infos, s.infoLocked(r))
	}
	slices.SortFunc(infos, byName)
	return infos, nil
}

func byName(a, b Info) int { return cmp.Compare(a.Name, b.Name) }

func (s *Store) infoLocked(r *record) Info {
	r = s.markedLocked(r)
	info := Info{
		Name: r.Name, Digest: r.Digest.String(), Imported: r.imported(), InUse: s.heldLocked(r),
		Required: r.Required, Private: r.Private, Uses: s.uses[r.Name], CreatedAt: r.CreatedAt, UsedAt: r.CreatedAt,
	}
	for _, l := range r.Layers {
		info.Size += l.Census.Bytes
	}
	if file, err := os.Stat(s.recordPath(r.Name)); err == nil && file.ModTime().After(r.CreatedAt) {
		info.UsedAt = file.ModTime()
	}
	return info
}

// Remove deletes the image with that name, or every name of the image with
// that digest, which may be shortened while it is unique. It fails with
// ErrNotFound, ErrRequired, ErrInUse, or ErrInvalid for a prefix of several digests.
func (s *Store) Remove(nameOrDigest string) error {
	_, end, err := s.begin(context.Background())
	if err != nil {
		return err
	}
	defer end()

	s.mu.Lock()
	found, err := s.findLocked(nameOrDigest)
	held := slices.ContainsFunc(found, s.heldLocked)
	required := slices.IndexFunc(found, s.requiredLocked)
	s.mu.Unlock()
	if err != nil {
		return err
	}
	if required >= 0 {
		return fmt.Errorf("%w: take %s off the pool's list first; `berth pool get` shows it", ErrRequired, found[required].Name)
	}
	if !held {
		_, _, err = s.removeRecords(func(r *record) bool {
			named := slices.ContainsFunc(found, func(f *record) bool { return f.Name == r.Name })
			held = held || named && s.heldLocked(r) // since the look above
			return named
		})
	}
	if held {
		return fmt.Errorf("%w: stop the jobs that use %s first", ErrInUse, nameOrDigest)
	}
	return err
}

func (s *Store) findLocked(nameOrDigest string) (found []*record, _ error) {
	ref, err := parseReference(nameOrDigest)
	if err != nil {
		return nil, err
	}
	if r := s.records[ref.String()]; r != nil {
		return []*record{r}, nil
	}
	for _, r := range s.records {
		prefix := strings.TrimPrefix(nameOrDigest, r.Digest.Algorithm+":")
		if len(prefix) >= minDigestPrefix && strings.HasPrefix(r.Digest.Hex, prefix) || r.pinnedBy(ref) {
			found = append(found, r)
		}
	}
	if len(found) == 0 {
		return nil, fmt.Errorf("%w: %s; `berth image ls` lists the stored ones", ErrNotFound, nameOrDigest)
	}
	if slices.ContainsFunc(found, func(r *record) bool { return r.Digest != found[0].Digest }) {
		return nil, invalidError{fmt.Errorf("several digests start with %s; give more of it", nameOrDigest)}
	}
	return found, nil
}

// Prune deletes the pulled images that are neither held nor required, with all
// the imported ones too, and any data that no image needs. freed is in bytes.
func (s *Store) Prune(all bool) (removed []Info, freed int64, err error) {
	_, end, err := s.begin(context.Background())
	if err != nil {
		return nil, 0, err
	}
	defer end()
	removed, freed, err = s.removeRecords(func(r *record) bool { return all || !r.imported() })
	swept, sweepErr := s.sweep()
	return removed, freed + swept, errors.Join(err, sweepErr)
}

// Evict deletes a pulled image, unless it is held or required, or has been used
// since lastUse, which is the UsedAt on which the caller decided.
func (s *Store) Evict(name string, lastUse time.Time) (evicted bool, freed int64, err error) {
	removed, freed, err := s.removeIf(func(r *record) bool {
		return r.Name == name && !r.imported() && !s.infoLocked(r).UsedAt.After(lastUse)
	})
	return len(removed) > 0, freed, err
}

// ForgetLost drops the records of pulled images that have lost a layer's
// directory. A required one stays, for Fetch to mend.
func (s *Store) ForgetLost() error {
	lost := func(l *storedLayer) bool {
		_, err := os.Stat(s.path(l.path()))
		return errors.Is(err, fs.ErrNotExist)
	}
	_, _, err := s.removeIf(func(r *record) bool { return !r.imported() && slices.ContainsFunc(r.Layers, lost) })
	return err
}

// Sweep deletes the data that no image needs, such as what failed pulls have
// left for their next attempt.
func (s *Store) Sweep() (freed int64, err error) {
	_, end, err := s.begin(context.Background())
	if err != nil {
		return 0, err
	}
	defer end()
	return s.sweep()
}

// removeIf is removeRecords as a call of its own.
func (s *Store) removeIf(match func(*record) bool) (removed []Info, freed int64, err error) {
	_, end, err := s.begin(context.Background())
	if err != nil {
		return nil, 0, err
	}
	defer end()
	return s.removeRecords(match)
}

// removeRecords deletes the images that match and are neither held nor required.
// match is called with mu held.
func (s *Store) removeRecords(match func(*record) bool) (removed []Info, freed int64, err error) {
	c := &claim{}
	s.writeMu.Lock()
	s.mu.Lock()
	for name, r := range s.records {
		if !match(r) || s.heldLocked(r) || s.requiredLocked(r) {
			continue
		}
		info := s.infoLocked(r)
		if err = removeFile(s.recordPath(name)); err != nil {
			break
		}
		delete(s.records, name)
		s.forgetUsesLocked(name)
		removed, c.paths = append(removed, info), append(c.paths, r.paths()...)
	}
	s.mu.Unlock()
	if len(removed) > 0 {
		// A record must not come back after a power cut and find its data gone.
		err = errors.Join(err, s.disk.Sync(s.path(recordsDir)))
	}
	s.writeMu.Unlock()
	slices.SortFunc(removed, byName)
	c.keep = err != nil
	return removed, s.drop(c), err
}
