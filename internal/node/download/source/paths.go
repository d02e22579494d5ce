package source

import (
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/berth/berth/internal/flow"
)

const (
	// maxFiles bounds the memory that a listing takes, and maxPages one that never ends.
	maxFiles, maxPages = 200_000, 20_000
	// maxFileSize is S3's own limit.
	maxFileSize = 50 << 40
)

var errTooMany = fmt.Errorf("it lists more than %d files, or never ends; name a narrower prefix, or pack the files in an archive", maxFiles)

// arrange makes a tree of files. Of two with one path, the later stays.
func arrange(files []File) ([]File, error) {
	byPath := make(map[string]File, len(files))
	for _, f := range files {
		var err error
		if f.Path, err = flow.LocalPath(f.Path); err != nil {
			return nil, err
		}
		if f.Size > maxFileSize {
			return nil, fmt.Errorf("%q is said to have %d bytes, which cannot be", f.Path, f.Size)
		}
		byPath[f.Path] = f
	}
	if len(byPath) > maxFiles {
		return nil, errTooMany
	}
	for _, name := range slices.Collect(maps.Keys(byPath)) {
		for dir := path.Dir(name); dir != "."; dir = path.Dir(dir) {
			if byPath[dir].Size != 0 {
				return nil, fmt.Errorf("%q is both a file and a directory; choose with files", dir)
			}
			delete(byPath, dir) // some tools mark a directory with an empty object
		}
	}
	return slices.SortedFunc(maps.Values(byPath), func(a, b File) int { return strings.Compare(a.Path, b.Path) }), nil
}
