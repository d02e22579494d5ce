// Package stock keeps a node supplied with the images and downloads that its
// pool requires, and clears its caches of the rest. It guarantees that:
//   - nothing in use or required is deleted;
//   - until all of the pool's lists have been read, what was required stays so,
//     also across restarts;
//   - the credentials in a list never reach the node's disk.
package stock

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"sync"
	"time"

	"github.com/berth/berth/internal/disk"
	"github.com/berth/berth/internal/model"
	"github.com/berth/berth/internal/node/download"
	"github.com/berth/berth/internal/outbound"
)

// Images is the part of an image.Store that a keeper uses.
type Images interface {
	Dir() string
	Require(images []model.RequiredImage, complete bool) error
	Fetch(ctx context.Context, name string, progress func(model.Progress)) error
	List() ([]model.Image, error)
	Evict(key model.ImageKey, lastUse time.Time) (evicted bool, freed int64, err error)
	ForgetLost() error
	Sweep() (freed int64, err error)
}

// Downloads is the part of a download.Cache that a keeper uses.
type Downloads interface {
	Root() string
	Key(namespace string, d model.Download) string
	Acquire(ctx context.Context, r download.Request) (name string, err error)
	List() ([]download.Info, error)
	Remove(key string) (freed int64, err error)
}

// Config sets a keeper up.
type Config struct {
	Dir       string
	Images    Images
	Downloads Downloads
	Outbound  *outbound.Policy
	// Below the MinFree of DiskLimits, caches are evicted.
	DiskLimits disk.Limits
	Log        *slog.Logger
}

// A Keeper implements link.Stockist. It fetches and tidies while Run does.
type Keeper struct {
	config     Config
	measure    func(dir string) (fileSystem, error)
	readMarket func(ctx context.Context, address model.Secret) (model.Requirements, error)

	wakeMarket, wakeImages, wakeDownloads, wakeTidy alarm

	// mu guards the fields below and those of the tasks. It is held while a download
	// is deleted, so that it cannot become required meanwhile.
	mu     sync.Mutex
	pool   model.Pool
	market *market // nil if the pool has none
	items  []*item
	marks  marks
	// version counts the changes to the requirements.
	version int
}

// Open returns a keeper that knows what was required before, and fetches nothing
// until Require is called.
func Open(c Config) (*Keeper, error) {
	if err := os.MkdirAll(c.Dir, 0o700); err != nil {
		return nil, err
	}
	k := &Keeper{
		config: c, measure: measureDisk,
		wakeMarket: newAlarm(), wakeImages: newAlarm(), wakeDownloads: newAlarm(), wakeTidy: newAlarm(),
	}
	k.readMarket = func(ctx context.Context, address model.Secret) (model.Requirements, error) {
		return readMarket(ctx, c.Outbound, address)
	}
	var err error
	if k.marks, err = loadMarks(c.Dir); err != nil {
		return nil, fmt.Errorf("read which downloads are required: %w", err)
	}
	return k, nil
}

// Run returns when the context has ended.
func (k *Keeper) Run(ctx context.Context) {
	var loops sync.WaitGroup
	defer loops.Wait()
	loops.Go(func() { k.wakeMarket.loop(ctx, k.refreshMarket) })
	// Images and downloads have a lane each, so that no image waits for a model.
	loops.Go(func() {
		k.wakeImages.loop(ctx, func(ctx context.Context) time.Duration { return k.fetchNext(ctx, true) })
	})
	loops.Go(func() {
		k.wakeDownloads.loop(ctx, func(ctx context.Context) time.Duration { return k.fetchNext(ctx, false) })
	})
	loops.Go(func() { k.wakeTidy.loop(ctx, (&tidier{Keeper: k}).step) })
}

// Require implements link.Stockist.
func (k *Keeper) Require(_ context.Context, pool model.Pool) error {
	k.mu.Lock()
	defer k.mu.Unlock()
	previous := k.market
	if k.market = nil; previous != nil {
		previous.stop()
	}
	if pool.Market != "" {
		k.market = &market{task: newTask()}
		if previous != nil && pool.Market == k.pool.Market {
			k.market.list, k.market.readAt = previous.list, previous.readAt
		}
	}
	k.pool = pool
	err := k.applyLocked()
	for _, it := range k.items {
		it.again()
	}
	k.wakeMarket.ring()
	return err
}

// applyLocked makes the items and the marks follow the lists.
func (k *Keeper) applyLocked() error {
	wanted := k.itemsOf(k.pool.Required, false)
	complete := k.market == nil || !k.market.readAt.IsZero()
	if k.market != nil {
		wanted = append(wanted, k.itemsOf(k.market.list, true)...)
	}
	k.items = merge(k.items, wanted)
	k.version++

	var images []model.RequiredImage
	var downloads []string
	for _, it := range k.items {
		if it.Image {
			images = append(images, it.image)
		} else {
			downloads = append(downloads, it.key)
		}
	}
	err := errors.Join(k.config.Images.Require(images, complete), k.marks.set(downloads, complete))
	k.wakeImages.ring()
	k.wakeDownloads.ring()
	k.wakeTidy.ring()
	return err
}

// Stock implements link.Stockist.
func (k *Keeper) Stock(context.Context) (model.Stock, error) {
	d, err := k.measure(k.config.Images.Dir())
	if err != nil {
		return model.Stock{}, err
	}
	stock := model.Stock{FreeDisk: d.free, MinFreeDisk: k.config.DiskLimits.On(d.size).MinFree}
	k.mu.Lock()
	defer k.mu.Unlock()
	if m := k.market; m != nil {
		stock.Market, stock.MarketReadAt, stock.MarketError = m.state, m.readAt, m.failure
	}
	for _, it := range k.items {
		item := model.StockItem{Requirement: it.Requirement, FromMarket: it.fromMarket, State: it.state, Error: it.failure}
		if p := it.progress.Load(); p != nil {
			item.Progress = *p
		}
		stock.Items = append(stock.Items, item)
	}
	return stock, nil
}
