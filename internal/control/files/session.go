package files

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"slices"

	"github.com/berth/berth/internal/link"
	"github.com/berth/berth/internal/model"
)

// Session serves one node. own returns an allocation if it is that node's.
func (s *Service) Session(own func(id string) (model.Allocation, error)) link.FileSession {
	return session{s, own}
}

type session struct {
	service *Service
	own     func(id string) (model.Allocation, error)
}

func (s session) ReadTree(ctx context.Context, allocation, tree string, each func(model.TreeEntry, io.Reader) error) error {
	a, err := s.own(allocation)
	if err != nil {
		return err
	}
	sp, err := s.service.space(ctx, a.Namespace)
	if err != nil {
		return err
	}
	if !slices.Contains(sp.claimed(a.Owner), tree) {
		return model.Refuse(model.ErrNotFound, fmt.Errorf("job %s has no tree %s", a.Owner, tree))
	}
	entries, err := sp.readTree(ctx, tree)
	if err != nil {
		return err
	}
	packs := packReader{space: sp}
	defer packs.close()
	for _, e := range entries {
		if err := ctx.Err(); err != nil {
			return err
		}
		err := packs.read(ctx, contentOf(e), func(data io.Reader) error { return each(e, contextReader{ctx, data}) })
		if err != nil {
			return fmt.Errorf("copy %q: %w", e.Name, err)
		}
	}
	return nil
}

func (s session) PutArtifact(ctx context.Context, allocation string, task int, write func(io.Writer) error) error {
	if _, err := s.own(allocation); err != nil {
		return err
	}
	return s.service.blobs.Put(ctx, artifactKey(allocation, task), func(w io.Writer) error {
		buffered := bufio.NewWriterSize(w, bufferSize)
		if err := write(buffered); err != nil {
			return err
		}
		return buffered.Flush()
	})
}

// A contextReader ends a long transfer with its context.
type contextReader struct {
	ctx context.Context
	r   io.Reader
}

func (c contextReader) Read(p []byte) (int, error) {
	if err := c.ctx.Err(); err != nil {
		return 0, err
	}
	return c.r.Read(p)
}
