package blob

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
)

// OwnerKey is the blob that says whose the store is. A cluster deletes the blobs that
// it does not know, so two must never share a store.
const OwnerKey = "cluster.json"

// ErrOccupied says that a store has no owner, and cannot be given one.
var ErrOccupied = errors.New("it is in other use")

// An Owner is a cluster in one of its lives: a restore begins another, since the
// original may still be running.
type Owner struct {
	Cluster string `json:"cluster"`
	Life    string `json:"life"`
	// Store is where the mark was made, which tells a fresh copy of a store from what a move
	// has left behind. It is empty for a directory.
	Store string `json:"store,omitempty"`
	// Restoring is set until a restore has committed its database.
	Restoring bool `json:"restoring,omitempty"`
}

// OwnerOf returns the zero Owner for a store that is free to take. It fails with
// ErrOccupied for one that has no owner but other blobs, or lies inside an owned one.
func OwnerOf(ctx context.Context, s Store) (owner Owner, err error) {
	text, err := ReadAll(ctx, s, OwnerKey)
	if err == nil && (json.Unmarshal(text, &owner) != nil || owner.Cluster == "") {
		return Owner{}, fmt.Errorf("%w: its %s is not Berth's", ErrOccupied, OwnerKey)
	}
	if !errors.Is(err, fs.ErrNotExist) {
		return owner, err
	}
	if empty, err := isEmpty(ctx, s); err != nil {
		return owner, err
	} else if !empty {
		return owner, fmt.Errorf("%w: it is not empty, and has no %s", ErrOccupied, OwnerKey)
	}
	if bucket, ok := s.(*S3); ok {
		for _, outer := range bucket.enclosing() {
			// The credentials may well end at the prefix.
			if _, err := ReadAll(ctx, outer, OwnerKey); err == nil {
				return owner, fmt.Errorf("%w: it lies inside %s, which is a cluster's", ErrOccupied, outer)
			}
		}
	}
	return owner, nil
}

// SetOwner marks a store as an owner's.
func SetOwner(ctx context.Context, s Store, owner Owner) error {
	text, err := json.Marshal(owner)
	if err != nil {
		return err
	}
	return PutBytes(ctx, s, OwnerKey, text)
}

func isEmpty(ctx context.Context, s Store) (bool, error) {
	for _, err := range s.List(ctx, "") {
		return false, err
	}
	return true, nil
}
