package backup

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"sync"
	"time"

	"github.com/berth/berth/internal/model"
	"github.com/berth/berth/internal/store"
	"github.com/berth/berth/internal/store/blob"
)

// parallelBlobs hides the time that a bucket takes to answer.
const parallelBlobs = 16

// A Source is a cluster that can be backed up.
type Source struct {
	Database store.Database
	Blobs    *blob.Holdable
	KeyFile  string
	Version  string
	// Live says that this is the server's own process.
	Live bool
	Now  func() time.Time

	busy sync.Mutex
}

// Options change what a backup holds.
type Options struct{ NoBlobs, WithKey bool }

// Write writes a backup, and returns what its owner should know about it. The blobs are
// at least those that the database knew; a restore's cluster collects any others.
func (s *Source) Write(ctx context.Context, w io.Writer, o Options) (notes []string, err error) {
	if !s.busy.TryLock() {
		return nil, model.Refuse(model.ErrConflict, errors.New("another backup is being taken; wait for it to end"))
	}
	defer s.busy.Unlock()
	release := s.Blobs.Hold()
	// A deletion that fails now is no fault of the backup, and is made up for by a collector.
	defer func() { _ = release(context.WithoutCancel(ctx)) }()

	at := s.Now()
	snapshot, err := s.Database.Snapshot(ctx)
	if err != nil {
		return nil, err
	}
	defer snapshot.Close()
	c := contents{manifest: manifest{
		Layout: layout, Version: s.Version, TakenAt: at.UTC(), Live: s.Live || snapshot.Leased, Format: snapshot.Format,
		Owner: snapshot.Identity.Owner, UnfinishedJobs: snapshot.UnfinishedJobs, HasBlobs: !o.NoBlobs, DataKey: snapshot.DataKey,
	}}
	if err := s.prepare(ctx, &c.manifest, o); err != nil {
		return nil, err
	}
	archive, err := newArchiveWriter(w, at)
	if err == nil {
		err = writeDatabase(ctx, archive, c.manifest, snapshot)
	}
	if err == nil && c.HasBlobs {
		err = s.writeBlobs(ctx, archive, &c)
	}
	if err == nil {
		err = archive.finish()
	}
	if err != nil {
		return nil, err
	}
	return c.backupNotes(snapshot.Name, s.Blobs.String(), s.KeyFile), nil
}

// prepare sees that the key and the blobs are those of the database.
func (s *Source) prepare(ctx context.Context, m *manifest, o Options) (err error) {
	if o.WithKey {
		if m.Key, err = os.ReadFile(s.KeyFile); err != nil {
			return fmt.Errorf("read the key file: %w", err)
		}
		if !store.CheckKey(m.Key, m.DataKey) {
			return fmt.Errorf("%s is not the cluster's key file", s.KeyFile)
		}
	}
	if o.NoBlobs {
		return nil
	}
	owner, err := blob.OwnerOf(ctx, s.Blobs)
	if owner.Restoring = false; err == nil && owner != m.Owner {
		return fmt.Errorf("%s is not the cluster's blob store; set --blob-store as for the server, or add --no-blobs", s.Blobs)
	}
	return err
}

// writeDatabase closes the snapshot, which keeps the database from reusing space.
func writeDatabase(ctx context.Context, archive *archiveWriter, m manifest, snapshot *store.Snapshot) error {
	text, err := json.Marshal(m)
	if err == nil {
		err = archive.addBytes(manifestName, text)
	}
	if err != nil {
		return err
	}
	n := 0
	for rows, err := range snapshot.Rows(ctx) {
		if n++; err == nil {
			text, err = json.Marshal(rows)
		}
		if err == nil {
			err = archive.addBytes(fmt.Sprintf("%s%06d.json", rowsDir, n), text)
		}
		if err != nil {
			return err
		}
	}
	return snapshot.Close()
}

type opened struct {
	*blob.Blob
	err error
}

func (s *Source) writeBlobs(ctx context.Context, archive *archiveWriter, c *contents) (err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	for next := range s.openAhead(ctx) { // to its end, so that all are closed
		b := <-next
		// One that has gone was deleted by a server that is not this process.
		if err == nil && !errors.Is(b.err, fs.ErrNotExist) {
			if err = b.err; err == nil {
				err = archive.add(blobsDir+b.Key, b.Size, b)
				c.blobBytes += b.Size
			}
		}
		if b.err == nil {
			_ = b.Close()
		}
		if err != nil {
			cancel()
		}
	}
	return err
}

// openAhead opens every blob, several at a time.
func (s *Source) openAhead(ctx context.Context) <-chan chan opened {
	queue := make(chan chan opened, parallelBlobs)
	go func() {
		defer close(queue)
		for info, err := range s.Blobs.List(ctx, "") {
			if info.Key == blob.OwnerKey {
				continue
			}
			next := make(chan opened, 1)
			queue <- next
			go func() {
				b := opened{err: err}
				if err == nil {
					b.Blob, b.err = s.Blobs.Open(ctx, info.Key)
				}
				next <- b
			}()
		}
	}()
	return queue
}
