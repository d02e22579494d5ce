package download

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/berth/berth/internal/model"
	"github.com/berth/berth/internal/outbound"
)

// STUB
// Sources are the operator's endpoints. Empty ones are the public services.
type Sources struct{ HuggingFace, Ollama, S3 string }
type Options struct {
	Outbound *outbound.Policy
	Sources  Sources
	Log      *slog.Logger
}
type Request struct {
	// Namespace is empty for what a pool requires, which an identical request of any namespace may reuse.
	Namespace string
	Download  model.Download
	Holder    string
	Progress  func(model.Progress)
}
type Info struct {
	Key, Description string
	Size             int64
	InUse            bool
	UsedAt           time.Time
}
type Cache struct{}

func Open(dir string, o Options) (*Cache, error) { return &Cache{}, nil }
func (c *Cache) Close() error                    { return nil }

// Acquire syncs a download and returns the name, under Root, of a directory that stays unchanged until the holder is released.
func (c *Cache) Acquire(ctx context.Context, r Request) (name string, err error) {
	return "", errors.New("stub")
}
func (c *Cache) Root() string                { return "" }
func (c *Cache) Release(holder string) error { return nil }
func (c *Cache) Holders() []string           { return nil }

// List includes unfinished downloads.
func (c *Cache) List() ([]Info, error) { return nil, nil }

// Remove fails with model.ErrConflict for one that is in use.
func (c *Cache) Remove(key string) (freed int64, err error) { return 0, nil }

// Key returns the Info.Key of a request.
func (c *Cache) Key(namespace string, d model.Download) string { return "" }

// Describe names a download without its secrets.
func Describe(d model.Download) string { return "" }
func HTTPStatus(err error) int         { return 0 }
