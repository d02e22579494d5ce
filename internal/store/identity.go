package store

import (
	"cmp"
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"fmt"
	"time"

	"github.com/berth/berth/internal/store/blob"
)

const readIdentity = `SELECT cluster, life, blob_store, restored_from FROM cluster_identity`

// An Identity tells a cluster from others, and from its own copies.
type Identity struct {
	// Owner is the mark of its blob store.
	Owner blob.Owner
	// RestoredFrom is the time of a backup whose unfinished work no server has dealt with yet.
	RestoredFrom time.Time
}

func scanIdentity(rows *sql.Rows, id *Identity) error {
	var restored int64
	err := rows.Scan(&id.Owner.Cluster, &id.Owner.Life, &id.Owner.Store, &restored)
	if restored != 0 {
		id.RestoredFrom = time.Unix(0, restored)
	}
	return err
}

// Identity returns the cluster's. It has no Owner before the first ClaimBlobs.
func (s *Store) Identity(ctx context.Context) (Identity, error) {
	return only(query(ctx, s, scanIdentity, readIdentity))
}

// SettleRestore clears Identity.RestoredFrom.
func (s *Store) SettleRestore(ctx context.Context) error {
	_, err := s.writer.ExecContext(ctx, `UPDATE cluster_identity SET restored_from = 0`)
	return err
}

// BlobStoreName returns what blob.Owner.Store is for a store.
func BlobStoreName(blobs blob.Store) string {
	if _, isDir := blobs.(blob.Dir); isDir {
		return ""
	}
	return blobs.String()
}

// ClaimBlobs checks that blobs is the cluster's store, or makes it so if it is free and
// nothing would be left behind in another. own is the server's directory, which it may
// be. Any server may call this, whether it is active or not.
func (s *Store) ClaimBlobs(ctx context.Context, blobs blob.Store, own blob.Dir) error {
	// In this order, since a server that starts at the same time writes them in the other.
	owner, err := blob.OwnerOf(ctx, blobs)
	if errors.Is(err, blob.ErrOccupied) {
		// That server may also have come between two of OwnerOf's looks.
		owner, err = blob.OwnerOf(ctx, blobs)
	}
	if errors.Is(err, blob.ErrOccupied) {
		return fmt.Errorf("the blob store %s cannot be used: %w; empty it, or give --blob-store a prefix of its own", blobs, err)
	} else if err != nil {
		return err
	}
	id, err := s.Identity(ctx)
	if err != nil {
		return err
	}
	if err := checkOwner(ctx, id, owner, blobs, own); err != nil {
		return err
	}
	if id.Owner.Cluster == "" {
		if _, err := s.writer.ExecContext(ctx, `UPDATE cluster_identity SET cluster = $1, life = $2 WHERE cluster = ''`, rand.Text(), rand.Text()); err != nil {
			return err
		}
		if id, err = s.Identity(ctx); err != nil {
			return err
		}
	}
	// A free store is first marked as a copy would be, so that any step may be the last before a crash.
	if owner.Cluster == "" {
		owner, err = id.Owner, blob.SetOwner(ctx, blobs, id.Owner)
	}
	if name := BlobStoreName(blobs); err == nil && name != id.Owner.Store {
		id.Owner.Store = name
		_, err = s.writer.ExecContext(ctx, `UPDATE cluster_identity SET blob_store = $1`, name)
	}
	// A bucket is written at each start, to see that the credentials may.
	if err == nil && (owner != id.Owner || owner.Store != "") {
		err = blob.SetOwner(ctx, blobs, id.Owner)
	}
	return err
}

func checkOwner(ctx context.Context, id Identity, owner blob.Owner, blobs blob.Store, own blob.Dir) error {
	const move = "copy all that is in it, " + blob.OwnerKey + " too, to the new place first"
	name, ours := BlobStoreName(blobs), owner.Cluster == id.Owner.Cluster && owner.Life == id.Owner.Life
	switch {
	case id.Owner.Store != name && (owner.Cluster == "" && id.Owner.Store != "" || ours && owner.Store != id.Owner.Store):
		return fmt.Errorf("the cluster's blobs are in %s, not in %s; set --blob-store to match, or %s", cmp.Or(id.Owner.Store, "a server's own directory"), blobs, move)
	case owner.Cluster == "" && name != "":
		for info, err := range own.List(ctx, "") {
			if err != nil || info.Key != blob.OwnerKey {
				return errors.Join(err, fmt.Errorf("the cluster's blobs are in %s, not in %s; %s, or use `berth server backup` and `restore`", own, blobs, move))
			}
		}
	case owner.Cluster == "", ours:
	case owner.Restoring:
		return fmt.Errorf("a restore into the blob store %s did not finish; run `berth server restore` again, on an empty database", blobs)
	case owner.Cluster == id.Owner.Cluster:
		return fmt.Errorf("the blob store %s belongs to another copy of this cluster, which a restore made or replaced; start that one, with its --database", blobs)
	default:
		return fmt.Errorf("the blob store %s belongs to another cluster; check --database, or else empty the store or give --blob-store a prefix of its own", blobs)
	}
	return nil
}
