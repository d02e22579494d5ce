package disk

import (
	"context"
	"io/fs"
	"path/filepath"
	"syscall"

	"github.com/berth/berth/internal/model"
)

// blockSize is the unit of stat's block count.
const blockSize = 512

// Usage returns the disk with uses, and the ballast as a last one.
func (g *Guard) Usage(ctx context.Context, uses ...model.DiskUse) (model.DiskUsage, error) {
	d, err := g.Measure()
	if err == nil {
		err = ctx.Err() // the uses may be incomplete
	}
	return model.DiskUsage{Disk: d, Uses: append(uses, Use(ctx, model.DataBallast, filepath.Join(g.config.Dir, ballastDir)))}, err
}

// Use adds up the room that files and directories take, as du does. What is missing,
// or goes meanwhile, counts as nothing.
func Use(ctx context.Context, kind model.DataKind, paths ...string) model.DiskUse {
	type inode struct{ device, number uint64 }
	use, linked := model.DiskUse{Kind: kind}, map[inode]bool{}
	for _, path := range paths {
		_ = filepath.WalkDir(path, func(path string, entry fs.DirEntry, err error) error {
			var file syscall.Stat_t
			if err != nil || syscall.Lstat(path, &file) != nil {
				return ctx.Err()
			}
			if id := (inode{file.Dev, file.Ino}); file.Nlink > 1 && !entry.IsDir() {
				if linked[id] {
					return nil
				}
				linked[id] = true
			}
			use.Bytes += file.Blocks * blockSize
			return ctx.Err()
		})
	}
	return use
}
