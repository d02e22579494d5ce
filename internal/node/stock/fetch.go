package stock

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/berth/berth/internal/model"
	"github.com/berth/berth/internal/node/download"
)

// itemRefresh is how often what is ready is compared with its source.
const itemRefresh = time.Hour

// An item is one requirement: an image or a download.
type item struct {
	model.Requirement
	image    model.RequiredImage
	download model.Download
	// key is an image's name or a download's key.
	key string

	task
	fromMarket bool
	// progress is written without the keeper's lock, which a cache must not wait for.
	progress atomic.Pointer[model.Progress]
}

func (k *Keeper) itemsOf(list model.Requirements, fromMarket bool) (items []*item) {
	for _, i := range list.Images {
		items = append(items, &item{Requirement: i.Requirement(), image: i, key: i.Name, task: newTask(), fromMarket: fromMarket})
	}
	for _, d := range list.Downloads {
		key := k.config.Downloads.Key("", d)
		items = append(items, &item{Requirement: d.Requirement(download.Describe), download: d, key: key, task: newTask(), fromMarket: fromMarket})
	}
	return items
}

type identity struct {
	image bool
	key   string
}

func (it *item) identity() identity { return identity{it.Image, it.key} }

func (it *item) credential() model.Credential {
	if it.image.Credential == nil {
		return model.Credential{}
	}
	return *it.image.Credential
}

// merge returns the first of wanted for each thing, or the current item where
// that is the same. It stops the current ones that are left over.
func merge(current, wanted []*item) (merged []*item) {
	left, seen := map[identity]*item{}, map[identity]bool{}
	for _, it := range current {
		left[it.identity()] = it
	}
	for _, it := range wanted {
		id := it.identity()
		if seen[id] {
			continue
		}
		seen[id] = true
		if same := left[id]; same != nil && same.credential() == it.credential() {
			delete(left, id)
			same.fromMarket, it = it.fromMarket, same
		}
		merged = append(merged, it)
	}
	for _, it := range left {
		it.stop()
	}
	return merged
}

// fetchNext fetches the image, or the download, that has been due the longest.
// It returns how long there is nothing more to do.
func (k *Keeper) fetchNext(ctx context.Context, images bool) time.Duration {
	k.mu.Lock()
	defer k.mu.Unlock()
	var next *item
	for _, it := range k.items {
		if it.Image == images && (next == nil || it.due.Before(next.due)) {
			next = it
		}
	}
	if next == nil {
		return never
	}
	if wait := time.Until(next.due); wait > 0 {
		return wait
	}

	ctx = next.begin(ctx)
	k.mu.Unlock()
	err := k.fetch(ctx, next)
	k.mu.Lock()
	if ctx.Err() == nil && next.end(err, itemRefresh) {
		k.config.Log.Warn("cannot fetch what the pool requires", "name", next.Name, "error", err)
	}
	return 0
}

func (k *Keeper) fetch(ctx context.Context, it *item) error {
	defer it.progress.Store(nil)
	progress := func(p model.Progress) { it.progress.Store(&p) }
	if it.Image {
		return k.config.Images.Fetch(ctx, it.key, progress)
	}
	_, err := k.config.Downloads.Acquire(ctx, download.Request{Download: it.download, Progress: progress})
	return err
}
