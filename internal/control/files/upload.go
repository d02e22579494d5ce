package files

import (
	"context"
	"errors"
	"fmt"
	"io"
	"iter"

	"github.com/berth/berth/internal/model"
	"github.com/berth/berth/internal/store/blob"
)

// PutTree stores a tree's names. It returns its digest, and the index of an entry
// for each content that the namespace lacks. It fails with model.ErrInvalid at the
// first entry that is malformed or past a limit.
func (s *Service) PutTree(ctx context.Context, namespace string, tree iter.Seq2[model.TreeEntry, error]) (digest string, missing []int, err error) {
	sp, err := s.space(ctx, namespace)
	if err != nil {
		return "", nil, err
	}
	var (
		entries []model.TreeEntry
		checker model.TreeChecker
	)
	for e, err := range tree {
		if err == nil {
			err = checker.Check(e)
		}
		if err != nil {
			return "", nil, err
		}
		entries = append(entries, e)
	}
	if len(entries) == 0 {
		return "", nil, model.Refuse(model.ErrInvalid, errors.New("the tree has no entries"))
	}
	encoded, err := encodeTree(entries)
	if err != nil {
		return "", nil, err
	}
	digest = digestOf(encoded)
	sp.collecting.RLock()
	defer sp.collecting.RUnlock()
	if err := blob.PutBytes(ctx, s.blobs, sp.key(treesDir, digest), encoded); err != nil {
		return "", nil, err
	}
	sp.addTree(digest)
	return digest, sp.missing(entries), nil
}

// PutContents durably stores the contents of some of a tree's entries, which r has
// one after another. It fails with model.ErrInvalid if they do not match. The packs
// that were full by the time of a failure are kept.
func (s *Service) PutContents(ctx context.Context, namespace, digest string, indexes []int, r io.Reader) error {
	sp, err := s.space(ctx, namespace)
	if err != nil {
		return err
	}
	sp.collecting.RLock()
	entries, err := sp.useTree(ctx, digest)
	sp.collecting.RUnlock()
	if err != nil {
		return err
	}
	var files []model.TreeEntry
	listed := map[int]bool{}
	for _, i := range indexes {
		if i < 0 || i >= len(entries) || !entries[i].Mode.IsRegular() || listed[i] {
			return model.Refuse(model.ErrInvalid, fmt.Errorf("entry %d is not a file of the tree, or is listed twice", i))
		}
		listed[i], files = true, append(files, entries[i])
	}
	for len(files) > 0 {
		if files, err = sp.putPack(ctx, digest, files, r); err != nil {
			return err
		}
	}
	if _, err = io.ReadFull(r, make([]byte, 1)); errors.Is(err, io.EOF) {
		return nil
	} else if err == nil {
		err = model.Refuse(model.ErrInvalid, errors.New("there is more data than the entries have"))
	}
	return err
}

// putPack stores as many files as fit in a pack, and returns the others.
func (sp *space) putPack(ctx context.Context, digest string, files []model.TreeEntry, r io.Reader) ([]model.TreeEntry, error) {
	name, contents, err := sp.writePack(ctx, func(p *packWriter) error {
		for ; len(files) > 0 && (p.size == 0 || p.size+files[0].Size <= packSize); files = files[1:] {
			if err := p.add(contentOf(files[0]), r); errors.Is(err, errMismatch) {
				return model.Refuse(model.ErrInvalid, fmt.Errorf("%q: %w; if it changed while it was sent, try again", files[0].Name, err))
			} else if err != nil {
				return fmt.Errorf("store %q: %w", files[0].Name, err)
			}
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	sp.collecting.RLock()
	defer sp.collecting.RUnlock()
	// A pack is kept only for a tree that is here, whose collection then finds it.
	if err := sp.touchTree(digest); err != nil {
		return nil, errors.Join(err, sp.blobs.Delete(ctx, sp.key(packsDir, name)))
	}
	sp.index(name, contents)
	return files, nil
}
