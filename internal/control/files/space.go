package files

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/berth/berth/internal/model"
	"github.com/berth/berth/internal/store/blob"
)

const (
	treesDir, packsDir, claimsDir = "trees", "packs", "claims"
	// indexReaders is how many packs are read at once when a space is loaded.
	indexReaders = 16
)

// A space is the uploads of one namespace. It lists its blobs once, and from then
// on knows what it has: only the active server writes there.
type space struct {
	blobs blob.Store
	dir   string
	// wake asks for a collection.
	wake func()

	loading sync.Mutex // guards loaded
	loaded  bool
	// collecting is read-locked by whoever finds that something is here and marks
	// it as used, so that it is not collected in between.
	collecting sync.RWMutex

	mu       sync.Mutex // guards the fields below
	contents map[content]location
	// packs has sizes, and readers counts who has each open.
	packs   map[string]int64
	readers map[string]int
	// littered says that there may be packs to which no content leads.
	littered bool
	// trees has the time of each one's last use.
	trees  map[string]time.Time
	claims map[string]claim
	// expected counts the uploads of each tree that no job has claimed yet.
	expected map[string]int
}

// A claim is a job's hold on its trees.
type claim struct {
	trees []string
	at    time.Time
	// admitted is set once the job has been seen to exist.
	admitted bool
}

// A content has its size in its identity, so that no tree can give it another.
type content struct {
	ID   model.ContentID
	Size int64
}

func contentOf(e model.TreeEntry) content { return content{e.Content, e.Size} }

type location struct {
	pack   string
	offset int64
}

func (sp *space) key(dir, name string) string { return sp.dir + "/" + dir + "/" + name }

func (sp *space) claimKey(job, digest string) string { return sp.key(claimsDir, digest+"."+job) }

func (sp *space) load(ctx context.Context) error {
	sp.loading.Lock()
	defer sp.loading.Unlock()
	if sp.loaded {
		return nil
	}
	sp.contents, sp.packs, sp.readers, sp.littered = map[content]location{}, map[string]int64{}, map[string]int{}, true
	sp.trees, sp.claims, sp.expected = map[string]time.Time{}, map[string]claim{}, map[string]int{}
	var packs []string
	for info, err := range sp.blobs.List(ctx, sp.dir) {
		if err != nil {
			return err
		}
		switch name := path.Base(info.Key); path.Base(path.Dir(info.Key)) {
		case treesDir:
			sp.trees[name] = info.Modified
		case claimsDir:
			digest, job, _ := strings.Cut(name, ".")
			sp.claims[job] = claim{trees: append(sp.claims[job].trees, digest), at: info.Modified}
		case packsDir:
			packs = append(packs, name)
		}
	}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(indexReaders)
	for _, pack := range packs {
		group.Go(func() error {
			// A damaged pack counts as empty: its contents are asked for again.
			contents, err := readPackIndex(ctx, sp.blobs, sp.key(packsDir, pack))
			if err != nil && !errors.Is(err, errDamaged) && !errors.Is(err, fs.ErrNotExist) {
				return err
			}
			sp.index(pack, contents)
			return nil
		})
	}
	err := group.Wait()
	sp.loaded = err == nil
	return err
}

// index makes a pack the place to read its contents from.
func (sp *space) index(pack string, contents []content) {
	sp.mu.Lock()
	defer sp.mu.Unlock()
	var offset int64
	for _, c := range contents {
		sp.contents[c] = location{pack, offset}
		offset += c.Size
	}
	sp.packs[pack] = offset + int64(len(contents))*indexEntrySize + countSize
}

// missing returns an entry for each content that is not here. Empty ones never are.
func (sp *space) missing(entries []model.TreeEntry) (indexes []int) {
	sp.mu.Lock()
	defer sp.mu.Unlock()
	listed := map[content]bool{}
	for i, e := range entries {
		if _, here := sp.contents[contentOf(e)]; e.Size > 0 && !here && !listed[contentOf(e)] {
			listed[contentOf(e)], indexes = true, append(indexes, i)
		}
	}
	return indexes
}

// addTree notes a tree that has just been stored for a job to come.
func (sp *space) addTree(digest string) {
	sp.mu.Lock()
	defer sp.mu.Unlock()
	sp.trees[digest] = time.Now()
	sp.expected[digest]++
}

// touchTree puts off a tree's collection.
func (sp *space) touchTree(digest string) error {
	if !isDigest(digest) {
		return model.Refuse(model.ErrInvalid, fmt.Errorf("%.100q is not the digest of a tree", digest))
	}
	sp.mu.Lock()
	defer sp.mu.Unlock()
	if _, here := sp.trees[digest]; !here {
		return model.Refuse(model.ErrConflict, fmt.Errorf("the server has no tree %s; send the files again", digest))
	}
	sp.trees[digest] = time.Now()
	return nil
}

// useTree touches a tree and reads it.
func (sp *space) useTree(ctx context.Context, digest string) ([]model.TreeEntry, error) {
	if err := sp.touchTree(digest); err != nil {
		return nil, err
	}
	return sp.readTree(ctx, digest)
}

func (sp *space) claimed(job string) []string {
	sp.mu.Lock()
	defer sp.mu.Unlock()
	return sp.claims[job].trees
}

func (sp *space) claim(ctx context.Context, job string, trees []string) error {
	sp.mu.Lock()
	sp.claims[job] = claim{trees: trees, at: time.Now()} // first, so that half a claim is collected too
	for _, digest := range trees {
		if sp.expected[digest]--; sp.expected[digest] <= 0 {
			delete(sp.expected, digest)
		}
	}
	sp.mu.Unlock()
	for _, digest := range trees {
		if err := blob.PutBytes(ctx, sp.blobs, sp.claimKey(job, digest), nil); err != nil {
			return err
		}
	}
	return nil
}

func (sp *space) unclaim(ctx context.Context, job string) error {
	for _, digest := range sp.claimed(job) {
		if err := sp.blobs.Delete(ctx, sp.claimKey(job, digest)); err != nil {
			return err
		}
	}
	sp.mu.Lock()
	defer sp.mu.Unlock()
	delete(sp.claims, job)
	return nil
}

// expire leaves it to claims alone to keep trees, except those that a job is expected for.
func (sp *space) expire(trees []string) {
	sp.mu.Lock()
	defer sp.mu.Unlock()
	for _, digest := range trees {
		if _, here := sp.trees[digest]; here && sp.expected[digest] == 0 {
			sp.trees[digest] = time.Time{}
		}
	}
}
