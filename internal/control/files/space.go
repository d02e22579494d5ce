package files

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/berth/berth/internal/model"
)

const treesDir, packsDir, claimsDir = "trees", "packs", "claims"

// A space is the uploads of one namespace.
type space struct {
	dir, tmp string
	// collecting is read-locked by whoever finds that something is here and marks
	// it as used, so that it is not collected in between.
	collecting sync.RWMutex

	mu       sync.Mutex // guards the fields below
	contents map[content]location
	// expected counts the uploads of each tree that no job has claimed yet.
	expected map[string]int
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

func openSpace(dir, tmp string) (*space, error) {
	sp := &space{dir: dir, tmp: tmp, contents: map[content]location{}, expected: map[string]int{}}
	if err := errors.Join(makeDir(sp.path(treesDir)), makeDir(sp.path(packsDir)), makeDir(sp.path(claimsDir))); err != nil {
		return nil, err
	}
	// A server that was killed may have named a pack and not yet made that durable.
	if err := syncDir(sp.path(packsDir)); err != nil {
		return nil, err
	}
	packs, err := os.ReadDir(sp.path(packsDir))
	for _, pack := range packs {
		// A damaged pack counts as empty: its contents are asked for again.
		if contents, err := readPackIndex(sp.path(packsDir, pack.Name())); err == nil {
			sp.index(pack.Name(), contents)
		} else if !errors.Is(err, errDamaged) {
			return nil, err
		}
	}
	return sp, err
}

func (sp *space) path(parts ...string) string { return filepath.Join(sp.dir, filepath.Join(parts...)) }

// index makes a pack the place to read its contents from.
func (sp *space) index(pack string, contents []content) {
	sp.mu.Lock()
	defer sp.mu.Unlock()
	var offset int64
	for _, c := range contents {
		sp.contents[c] = location{pack, offset}
		offset += c.Size
	}
}

func (sp *space) locate(c content) (location, bool) {
	sp.mu.Lock()
	defer sp.mu.Unlock()
	at, ok := sp.contents[c]
	return at, ok
}

// missing returns an entry for each content that is not here. Empty ones never are.
func (sp *space) missing(entries []model.TreeEntry) (indexes []int) {
	listed := map[content]bool{}
	for i, e := range entries {
		if _, here := sp.locate(contentOf(e)); e.Size > 0 && !here && !listed[contentOf(e)] {
			listed[contentOf(e)], indexes = true, append(indexes, i)
		}
	}
	return indexes
}

// touchTree puts off a tree's collection.
func (sp *space) touchTree(digest string) error {
	if !isDigest(digest) {
		return model.Refuse(model.ErrInvalid, fmt.Errorf("%.100q is not the digest of a tree", digest))
	}
	now := time.Now()
	err := os.Chtimes(sp.path(treesDir, digest), now, now)
	if errors.Is(err, fs.ErrNotExist) {
		return model.Refuse(model.ErrConflict, fmt.Errorf("the server has no tree %s; send the files again", digest))
	}
	return err
}

// useTree touches a tree and reads it.
func (sp *space) useTree(digest string) ([]model.TreeEntry, error) {
	if err := sp.touchTree(digest); err != nil {
		return nil, err
	}
	return readTree(sp.path(treesDir, digest))
}

func (sp *space) expect(change int, trees ...string) {
	sp.mu.Lock()
	defer sp.mu.Unlock()
	for _, digest := range trees {
		if sp.expected[digest] += change; sp.expected[digest] <= 0 {
			delete(sp.expected, digest)
		}
	}
}

// expire leaves it to claims alone to keep trees, except those that a job is expected for.
func (sp *space) expire(trees []string) error {
	sp.mu.Lock()
	defer sp.mu.Unlock()
	for _, digest := range trees {
		if sp.expected[digest] > 0 {
			continue
		}
		if err := os.Chtimes(sp.path(treesDir, digest), time.Time{}, time.Unix(1, 0)); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

// readClaim returns the digests of a job's trees.
func readClaim(path string) ([]string, error) {
	text, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return strings.Fields(string(text)), err
}
