package backup

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/berth/berth/internal/store"
	"github.com/berth/berth/internal/store/blob"
)

// smallBlob is the size up to which blobs wait in memory, to be stored side by side.
const smallBlob = 1 << 20

// A Target is where a backup is to become a cluster. No server may be running on it.
type Target struct {
	Database store.Database
	Blobs    blob.Store
	KeyFile  string
	// KeyFrom, if set, is a copy of the cluster's key file, for a backup without the key.
	KeyFrom string
	// Resume is the operator's word that no server has run since the backup.
	Resume bool
	// ReuseBlobs is their word that the cluster which has the blob store is gone.
	ReuseBlobs bool
}

// Check reads a whole backup, and says what it holds.
func Check(ctx context.Context, file io.ReadSeeker) (notes []string, err error) {
	c, err := verify(ctx, file)
	if err != nil {
		return nil, fmt.Errorf("cannot use the file: %w", err)
	}
	return c.checkNotes(), nil
}

// Restore changes nothing before it has verified the file and the target. The cluster
// comes to be with its last step, the database's commit; after a failure or a crash before
// that, it may be run again.
func Restore(ctx context.Context, file io.ReadSeeker, t Target) (notes []string, err error) {
	c, err := verify(ctx, file)
	if err != nil {
		return nil, fmt.Errorf("cannot use the file: %w", err)
	}
	r := &restore{Target: t, contents: c, file: file}
	for _, step := range []func(context.Context) error{r.checkDatabase, r.checkKey, r.checkBlobs} {
		if err := step(ctx); err != nil {
			return nil, err
		}
	}
	id := store.Identity{Owner: blob.Owner{Cluster: c.Owner.Cluster, Life: rand.Text(), Store: store.BlobStoreName(t.Blobs)}}
	if !t.Resume {
		id.RestoredFrom = c.TakenAt
	}
	if err := r.fill(ctx, id.Owner); err != nil {
		return nil, errors.Join(err, r.undo(context.WithoutCancel(ctx)))
	}
	if err := t.Database.Load(ctx, c.Format, r.rows, id); err != nil {
		// A commit that got no answer may have happened, and then needs its blobs.
		if ctx := context.WithoutCancel(ctx); t.Database.CheckBlank(ctx, c.Format) == nil {
			err = errors.Join(err, r.undo(ctx))
		}
		return nil, err
	}
	_ = blob.SetOwner(ctx, t.Blobs, id.Owner) // or else the first server does
	return r.restoreNotes(), nil
}

type restore struct {
	Target
	contents
	file io.ReadSeeker
	// lacksKey says that the key file is yet to be written.
	lacksKey bool
	// before and present are the blob store's owner and keys, as they were found.
	before  blob.Owner
	present map[string]bool
}

func (r *restore) checkDatabase(ctx context.Context) error {
	if r.Resume && r.Live {
		return errors.New("--resume needs a backup that was taken while no server ran, and this server went on afterwards; " +
			"run `berth server stop` and back up again, or leave out --resume")
	}
	err := r.Database.CheckBlank(ctx, r.Format)
	if errors.Is(err, store.ErrNotBlank) {
		return fmt.Errorf("%w, which a restore never overwrites; use a new BERTH_HOME or an empty database, or move that cluster away", err)
	}
	return err
}

func (r *restore) checkKey(context.Context) error {
	if r.KeyFrom != "" {
		var err error
		if r.Key, err = os.ReadFile(r.KeyFrom); err != nil {
			return err
		}
		if !store.CheckKey(r.Key, r.DataKey) {
			return fmt.Errorf("%s is not the key file of the backup's cluster", r.KeyFrom)
		}
	}
	key, err := os.ReadFile(r.KeyFile)
	switch r.lacksKey = errors.Is(err, fs.ErrNotExist); {
	case r.lacksKey && r.Key == nil:
		return errors.New("the backup does not hold the cluster's key; give --key-file your copy of server/berth.key, from the old BERTH_HOME")
	case r.lacksKey:
		return nil
	case err == nil && !store.CheckKey(key, r.DataKey):
		return fmt.Errorf("%s is not the key file of the backup's cluster; move it away", r.KeyFile)
	}
	return err
}

func (r *restore) checkBlobs(ctx context.Context) (err error) {
	const elsewhere = "empty it, or give --blob-store a prefix of its own"
	switch r.before, err = blob.OwnerOf(ctx, r.Blobs); {
	case errors.Is(err, blob.ErrOccupied):
		return fmt.Errorf("the blob store %s cannot be used: %w; %s", r.Blobs, err, elsewhere)
	case err != nil, r.before.Cluster == "":
		return err
	case r.before.Cluster != r.Owner.Cluster:
		return fmt.Errorf("the blob store %s belongs to another cluster; %s", r.Blobs, elsewhere)
	case !r.before.Restoring && !r.ReuseBlobs:
		return fmt.Errorf("the blob store %s belongs to the cluster that was backed up; add --reuse-blob-store if that one will never run again, "+
			"or else give --blob-store another prefix", r.Blobs)
	}
	r.present = map[string]bool{}
	for info, err := range r.Blobs.List(ctx, "") {
		if err != nil {
			return err
		}
		r.present[info.Key] = true
	}
	return nil
}

// fill puts in place all but the database.
func (r *restore) fill(ctx context.Context, owner blob.Owner) error {
	owner.Restoring = true
	if err := blob.SetOwner(ctx, r.Blobs, owner); err != nil {
		return err
	}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallelBlobs + 1)
	group.Go(func() error {
		for e, err := range entries(r.file) {
			if key, isBlob := strings.CutPrefix(e.name, blobsDir); err == nil && isBlob && !r.present[key] {
				err = r.putBlob(ctx, group, key, e)
			}
			if err != nil {
				return err
			}
		}
		return nil
	})
	if err := group.Wait(); err != nil || !r.lacksKey {
		return err
	}
	return blob.WriteFile(r.KeyFile, copying(bytes.NewReader(r.Key)))
}

func (r *restore) putBlob(ctx context.Context, group *errgroup.Group, key string, e entry) error {
	if e.size > smallBlob {
		return r.Blobs.Put(ctx, key, copying(e))
	}
	content, err := io.ReadAll(e)
	if err == nil {
		group.Go(func() error { return blob.PutBytes(ctx, r.Blobs, key, content) })
	}
	return cmp.Or(err, ctx.Err())
}

func copying(r io.Reader) func(io.Writer) error {
	return func(w io.Writer) error {
		_, err := io.Copy(w, r)
		return err
	}
}

// undo leaves the blob store and the key file as they were found.
func (r *restore) undo(ctx context.Context) error {
	if r.lacksKey {
		_ = os.Remove(r.KeyFile) // it may not have been written
	}
	for info, err := range r.Blobs.List(ctx, "") {
		if err == nil && !r.present[info.Key] && info.Key != blob.OwnerKey {
			err = r.Blobs.Delete(ctx, info.Key)
		}
		if err != nil {
			return fmt.Errorf("some blobs are left, which the next try will use: %w", err)
		}
	}
	if r.before.Cluster == "" {
		return r.Blobs.Delete(ctx, blob.OwnerKey)
	}
	return blob.SetOwner(ctx, r.Blobs, r.before)
}

func (r *restore) rows(yield func(store.Rows, error) bool) {
	for e, err := range entries(r.file) {
		var rows store.Rows
		switch {
		case err != nil:
		case strings.HasPrefix(e.name, blobsDir):
			return
		case strings.HasPrefix(e.name, rowsDir):
			err = json.NewDecoder(e).Decode(&rows)
		default:
			continue
		}
		if !yield(rows, err) {
			return
		}
	}
}
