// Package space puts the server's database and blobs under a disk guard, and tells what
// takes the room on the server and on its nodes.
package space

import (
	"context"
	"errors"
	"io"
	"strings"
	"syscall"

	"github.com/berth/berth/internal/control/ledger"
	"github.com/berth/berth/internal/disk"
	"github.com/berth/berth/internal/model"
	"github.com/berth/berth/internal/store"
	"github.com/berth/berth/internal/store/blob"
)

// Storage is a database on the guarded disk. Its commits draw on the ballast.
type Storage struct {
	ledger.Storage
	Guard *disk.Guard
}

// Commit implements ledger.Storage.
func (s Storage) Commit(ctx context.Context, changes model.Changes) error {
	return s.Guard.Persist(func() error {
		err := s.Storage.Commit(ctx, changes)
		if store.NoRoom(err) {
			return errors.Join(err, syscall.ENOSPC)
		}
		return err
	})
}

// Blobs is a store on the guarded disk. Uploads and imports stop at the reserve, and what jobs
// leave may use that up. Either then fails with model.ErrDiskFull.
type Blobs struct {
	blob.Store
	Guard *disk.Guard
}

// Put implements blob.Store.
func (g Blobs) Put(ctx context.Context, key string, content func(io.Writer) error) error {
	if kind := kindOf(key); kind != model.DataUploads && kind != model.DataImports {
		return g.Guard.Explain(g.Store.Put(ctx, key, content))
	}
	return g.Guard.Explain(g.Store.Put(ctx, key, func(w io.Writer) error { return content(g.Guard.Writer(w)) }))
}

// kindOf tells what a blob is by the first part of its key.
func kindOf(key string) model.DataKind {
	switch owner, _, _ := strings.Cut(key, "/"); owner {
	case "artifacts":
		return model.DataOutputs
	case "images":
		return model.DataImports
	default:
		return model.DataKind(owner)
	}
}
