package stock

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/berth/berth/internal/model"
	"github.com/berth/berth/internal/node/download"
)

const diskSize = 1000

// A thing is a cached image or download. The name of a download begins with "dl".
type thing struct {
	size                               int64
	usedAt                             time.Time
	inUse, required, private, imported bool
}

func isDownload(name string) bool { return name[:2] == "dl" }

// A world is a disk with both caches, their sources and a market, in a bubble of
// fake time. Its caches delete whatever they are told to, unless it is in use.
type world struct {
	t      *testing.T
	config Config
	keeper *Keeper
	stop   func()

	mu      sync.Mutex // guards the fields below
	things  map[string]*thing
	wanted  map[string]bool
	removed []string
	fetches map[string]int
	// source, if set, decides how a fetch ends.
	source func(ctx context.Context, name string) error
	market *model.Requirements // nil while it is down
	// downloadDevice is 0 if the caches share a disk.
	downloadDevice uint64
}

func newWorld(t *testing.T) *world {
	w := &world{t: t, things: map[string]*thing{}, fetches: map[string]int{}, stop: func() {}}
	w.config = Config{Dir: t.TempDir(), Images: fakeImages{w}, Downloads: fakeDownloads{w}, Log: slog.New(slog.DiscardHandler)}
	t.Cleanup(func() { w.stop() })
	return w
}

// start begins a keeper, in place of the one before.
func (w *world) start() {
	w.stop()
	k, err := Open(w.config)
	if err != nil {
		w.t.Fatal(err)
	}
	k.measure, k.readMarket, w.keeper = w.measure, w.readMarket, k
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { k.Run(ctx) })
	w.stop = func() { cancel(); running.Wait() }
	synctest.Wait()
}

func (w *world) change(f func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	f()
}

func (w *world) pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func list(names ...string) (r model.Requirements) {
	for _, name := range names {
		if isDownload(name) {
			r.Downloads = append(r.Downloads, model.Download{Ollama: &model.OllamaSource{Model: name}})
		} else {
			r.Images = append(r.Images, model.RequiredImage{Name: name})
		}
	}
	return r
}

func (w *world) require(market model.Secret, names ...string) {
	if err := w.keeper.Require(w.t.Context(), model.Pool{Required: list(names...), Market: market}); err != nil {
		w.t.Fatal(err)
	}
	synctest.Wait()
}

func (w *world) stock() model.Stock {
	stock, err := w.keeper.Stock(w.t.Context())
	if err != nil {
		w.t.Fatal(err)
	}
	return stock
}

func (w *world) wantCached(want ...string) {
	w.t.Helper()
	w.mu.Lock()
	defer w.mu.Unlock()
	if got := slices.Sorted(maps.Keys(w.things)); !slices.Equal(got, want) {
		w.t.Errorf("cached: %q, want %q", got, want)
	}
}

func (w *world) readMarket(context.Context, model.Secret) (model.Requirements, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.market == nil {
		return model.Requirements{}, errors.New("down")
	}
	return *w.market, nil
}

func (w *world) measure(dir string) (fileSystem, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	device := map[bool]uint64{true: w.downloadDevice}
	d := fileSystem{device: device[isDownload(dir)], size: diskSize, free: diskSize}
	for name, th := range w.things {
		if device[isDownload(name)] == d.device {
			d.free -= th.size
		}
	}
	return d, nil
}

func (w *world) fetch(ctx context.Context, name string) error {
	var source func(context.Context, string) error
	w.change(func() { w.fetches[name]++; source = w.source })
	if source != nil {
		if err := source(ctx, name); err != nil {
			return err
		}
	}
	w.change(func() {
		if w.things[name] == nil {
			w.things[name] = &thing{size: 1, usedAt: time.Now(), required: w.wanted[name]}
		}
	})
	return nil
}

func (w *world) remove(name string) (int64, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	th := w.things[name]
	if th == nil || th.inUse {
		w.t.Errorf("asked to remove %s, which is %+v", name, th)
		return 0, model.ErrConflict
	}
	delete(w.things, name)
	w.removed = append(w.removed, name)
	return th.size, nil
}

type fakeImages struct{ *world }

func (fakeImages) Dir() string           { return "images" }
func (fakeImages) ForgetLost() error     { return nil }
func (fakeImages) Sweep() (int64, error) { return 0, nil }

func (f fakeImages) Require(images []model.RequiredImage, complete bool) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.wanted = map[string]bool{}
	for _, i := range images {
		f.wanted[i.Name] = true
	}
	for name, th := range f.things {
		th.required = f.wanted[name] || th.required && !complete
	}
	return nil
}

func (f fakeImages) Fetch(ctx context.Context, name string, progress func(model.Progress)) error {
	progress(model.Progress{Done: 1, Total: 2})
	return f.fetch(ctx, name)
}

func (f fakeImages) List() (infos []model.Image, _ error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for name, th := range f.things {
		if !isDownload(name) {
			infos = append(infos, model.Image{ImageKey: model.ImageKey{Name: name}, UsedAt: th.usedAt, InUse: th.inUse, Required: th.required, Private: th.private, Imported: th.imported})
		}
	}
	return infos, nil
}

func (f fakeImages) Evict(key model.ImageKey, _ time.Time) (bool, int64, error) {
	freed, err := f.remove(key.Name)
	return err == nil, freed, err
}

type fakeDownloads struct{ *world }

func (fakeDownloads) Root() string                          { return "dl" }
func (fakeDownloads) Key(_ string, d model.Download) string { return d.Ollama.Model }
func (f fakeDownloads) Remove(key string) (int64, error)    { return f.remove(key) }

func (f fakeDownloads) Acquire(ctx context.Context, r download.Request) (string, error) {
	return "", f.fetch(ctx, r.Download.Ollama.Model)
}

func (f fakeDownloads) List() (infos []download.Info, _ error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for name, th := range f.things {
		if isDownload(name) {
			infos = append(infos, download.Info{Key: name, Description: name, UsedAt: th.usedAt, InUse: th.inUse})
		}
	}
	return infos, nil
}
