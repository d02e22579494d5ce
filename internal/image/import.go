package image

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"syscall"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/berth/berth/internal/image/archive"
	"github.com/berth/berth/internal/image/oci"
)

// Import stores the image in r under name, replacing any of that name. r is a
// root file system tar, a docker save archive or the tar of an OCI layout, and
// may be compressed. A bad name or archive gives ErrInvalid.
func (s *Store) Import(ctx context.Context, r io.Reader, name string) (Info, error) {
	ref, err := parseReference(name)
	if err != nil {
		return Info{}, err
	}
	if ref.Tag == "" {
		return Info{}, invalidError{fmt.Errorf("cannot import as %s: give a name with a tag, not a digest", ref)}
	}
	ctx, end, err := s.begin(ctx)
	if err != nil {
		return Info{}, err
	}
	defer end()

	info, err := s.importArchive(ctx, r, ref)
	if err != nil {
		err = fmt.Errorf("import %s: %w", ref, err)
		if ctx.Err() == nil && !machineFault(err) {
			err = invalidError{err}
		}
	}
	return info, err
}

// machineFault tells the failures that another archive would meet as well.
func machineFault(err error) bool {
	errno, ok := errors.AsType[syscall.Errno](err)
	return ok && !slices.Contains([]syscall.Errno{syscall.ENOTDIR, syscall.EISDIR, syscall.ELOOP, syscall.ENAMETOOLONG, syscall.EINVAL}, errno)
}

func (s *Store) importArchive(ctx context.Context, r io.Reader, ref oci.Reference) (Info, error) {
	dir := s.tempPath()
	if err := os.Mkdir(dir, 0o700); err != nil {
		return Info{}, err
	}
	defer s.discard(dir)
	blobs := archive.Blobs(dir)
	digest, err := archive.Read(ctx, r, blobs, ref)
	if err != nil {
		return Info{}, fmt.Errorf("read the archive: %w", err)
	}
	c := &claim{}
	defer s.drop(c)
	rec, err := s.unpackImport(ctx, c, blobs, ref.String(), digest)
	if err != nil {
		return Info{}, err
	}

	// Even if the layers were there, the blobs are new.
	if err := s.disk.SyncAll(s.dir); err != nil {
		return Info{}, fmt.Errorf("flush layers: %w", err)
	}
	for _, l := range rec.Layers {
		l.synced.Store(true)
	}
	s.writeMu.Lock()
	defer s.writeMu.Unlock()
	s.mu.Lock()
	s.claimLocked(c, rec.paths()...)
	s.mu.Unlock()
	for _, b := range rec.Blobs {
		if err := s.disk.Rename(blobs.Path(b), s.blobs().Path(b)); err != nil {
			return Info{}, err
		}
	}
	if err := s.disk.Sync(s.path(blobsDir)); err != nil {
		return Info{}, err
	}
	if err := s.writeRecord(c, rec); err != nil {
		return Info{}, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.infoLocked(rec), nil
}

func (s *Store) blobs() archive.Blobs { return archive.Blobs(s.path(blobsDir)) }

func (s *Store) unpackImport(ctx context.Context, c *claim, blobs archive.Blobs, name string, digest v1.Hash) (*record, error) {
	img, err := oci.Describe(ctx, blobs, digest)
	if err != nil {
		return nil, err
	}
	rec := &record{Name: name, Digest: digest, Config: img.Config, Warning: img.Warning, CreatedAt: time.Now(), Blobs: img.Documents}
	for _, l := range img.Layers {
		if !slices.Contains(rec.Blobs, l.Digest) {
			rec.Blobs = append(rec.Blobs, l.Digest)
		}
	}
	return retryBorrowed(func() (_ *record, err error) {
		// No registry has this name, so no pull can reach an imported layer.
		rec.Layers, err = s.unpack(ctx, c, origin{Source: blobs, scope: "/imported"}, img.Layers, nil)
		return rec, err
	})
}

// repair unpacks a damaged imported image again from its blobs.
func (s *Store) repair(ctx context.Context, c *claim, old *record) (*record, error) {
	rec, err := s.unpackImport(ctx, c, s.blobs(), old.Name, old.Digest)
	if err != nil {
		if ctx.Err() != nil {
			return nil, err
		}
		return nil, fmt.Errorf("imported image %s is damaged; import it again: %w", old.Name, err)
	}
	rec.CreatedAt = old.CreatedAt
	if err := s.syncLayers(rec.Layers); err != nil {
		return nil, err
	}
	s.writeMu.Lock()
	defer s.writeMu.Unlock()
	if s.records[old.Name] != old { // repaired, replaced or removed meanwhile
		return rec, nil
	}
	return rec, s.writeRecord(c, rec)
}
