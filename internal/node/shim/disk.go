package shim

import (
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

const (
	diskPoll = 250 * time.Millisecond
	// diskSlack is what may be left when a large write has been refused whole.
	diskSlack = 2 << 20
)

// watchDisk looks at the container's disk until filled is called, which reports
// whether that was ever seen full. The kernel keeps no count of refused writes, and
// many programs delete what they could not finish before they exit.
func (s *supervisor) watchDisk() (filled func() bool) {
	if s.Disk == "" {
		return func() bool { return false }
	}
	var (
		full     bool
		watching sync.WaitGroup
	)
	done := make(chan struct{})
	watching.Go(func() {
		for !full {
			select {
			case <-done:
				return
			case <-time.After(diskPoll):
				full = isFull(s.Disk)
			}
		}
	})
	return func() bool {
		close(done)
		watching.Wait()
		return full || isFull(s.Disk)
	}
}

func isFull(path string) bool {
	var disk unix.Statfs_t
	return unix.Statfs(path, &disk) == nil && (int64(disk.Bavail)*disk.Frsize < diskSlack || disk.Ffree == 0)
}
