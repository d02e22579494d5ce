package stock

import (
	"context"
	"errors"
)

// MakeRoom evicts what is spare from the downloads' disk, least recently used
// first, until so many bytes are freed. It is for a download or an image that would not fit.
func (k *Keeper) MakeRoom(ctx context.Context, bytes int64) (freed int64) {
	imageDisk, imageErr := k.measure(k.config.Images.Dir())
	downloadDisk, downloadErr := k.measure(k.config.Downloads.Root())
	entries, failures := k.spare()
	for _, e := range entries {
		if freed < bytes && ctx.Err() == nil && (!e.image || imageDisk.device == downloadDisk.device) {
			n, err := (&tidier{Keeper: k}).discard(e, "a download or an image needs the room")
			freed, failures = freed+n, errors.Join(failures, err)
		}
	}
	if err := errors.Join(imageErr, downloadErr, failures); err != nil {
		k.config.Log.Error("cannot make room for a download", "error", err)
	}
	return freed
}
