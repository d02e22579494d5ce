package layer

import (
	"io/fs"
	"os"
	"path/filepath"
	"unicode/utf8"
)

// A Census sums up a built layer, so that lost and truncated files can be
// noticed without reading any.
type Census struct {
	Entries     int64  `json:"entries"`
	Bytes       int64  `json:"bytes"`             // in regular files, counting each name
	Largest     string `json:"largest,omitempty"` // a file's path within the layer
	LargestSize int64  `json:"largestSize,omitempty"`
}

// Count takes the census of the layer in dir.
func Count(dir string) (Census, error) {
	var c Census
	dir = filepath.Clean(dir)
	err := filepath.WalkDir(dir, func(path string, d fs.DirEntry, err error) error {
		c.Entries++
		if err != nil || !d.Type().IsRegular() {
			return err
		}
		info, err := d.Info()
		if err != nil {
			return err
		}
		c.Bytes += info.Size()
		// JSON would not preserve a name that is not UTF-8.
		if name := path[len(dir):]; info.Size() > c.LargestSize && utf8.ValidString(name) {
			c.Largest, c.LargestSize = name, info.Size()
		}
		return nil
	})
	return c, err
}

// Plausible checks with one system call that the layer in dir is there and
// its largest file whole.
func (c Census) Plausible(dir string) bool {
	info, err := os.Lstat(dir + c.Largest)
	return err == nil && (c.Largest == "" || info.Size() == c.LargestSize)
}
