// Package logs keeps the output of running tasks on a node. A log is a
// directory of segments in logframe's format, each named for its first offset.
// One process writes it, usually the task's shim, and any number read it.
//
// A log stays within its bound by dropping the segments between the first and
// the latest, so that it keeps how the task began and how it ended. A reader
// can hold the writer back instead, with a lock on the offsets it has yet to
// read. The lock goes with the reader's process, so a dead server stalls no task.
package logs

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/berth/berth/internal/logframe"
)

const (
	segmentSuffix = ".log"
	holdFile      = "hold"
	endFile       = "end"
)

// Create makes an empty log, unless there is one.
func Create(dir string) error { return os.MkdirAll(dir, 0o700) }

// Begin makes a log, or opens an ended one for more, and returns the offset at
// which the next writer will start.
func Begin(dir string) (offset int64, err error) {
	if err := Create(dir); err != nil {
		return 0, err
	}
	if err := os.Remove(filepath.Join(dir, endFile)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return 0, err
	}
	_, offset, err = extent(dir)
	return offset, err
}

// extent returns a log's segments and the offset that follows its last whole frame.
func extent(dir string) (starts []int64, end int64, err error) {
	if starts, err = listSegments(dir); err != nil || len(starts) == 0 {
		return nil, 0, err
	}
	last, err := os.Open(segmentPath(dir, starts[len(starts)-1]))
	if err != nil {
		return nil, 0, err
	}
	defer last.Close()
	decoder := logframe.NewDecoder(last, starts[len(starts)-1])
	for err == nil {
		_, err = decoder.Next()
	}
	if decoder.Offset() == starts[len(starts)-1] {
		starts = starts[:len(starts)-1] // it has no frame, and will be written anew
	}
	return starts, decoder.Offset(), nil
}

// End tells followers that nothing more will be written. The mark is a link, which
// needs no room on a disk that the task may have filled.
func End(dir string) error {
	hold, err := openHold(dir)
	if err != nil {
		return err
	}
	err = os.Link(hold.Name(), filepath.Join(dir, endFile))
	if errors.Is(err, fs.ErrExist) {
		err = nil
	}
	return errors.Join(err, hold.Close())
}

// Empty reports whether nothing was written to a log.
func Empty(dir string) (bool, error) {
	starts, err := listSegments(dir)
	return len(starts) == 0, err
}

func segmentPath(dir string, start int64) string {
	return filepath.Join(dir, fmt.Sprintf("%016x%s", start, segmentSuffix))
}

// listSegments returns the first offset of each segment, in order.
func listSegments(dir string) ([]int64, error) {
	entries, err := os.ReadDir(dir)
	var starts []int64
	for _, entry := range entries {
		if name, ok := strings.CutSuffix(entry.Name(), segmentSuffix); ok {
			if start, err := strconv.ParseInt(name, 16, 64); err == nil {
				starts = append(starts, start)
			}
		}
	}
	slices.Sort(starts)
	return starts, err
}

func openHold(dir string) (*os.File, error) {
	return os.OpenFile(filepath.Join(dir, holdFile), os.O_RDWR|os.O_CREATE, 0o600)
}

// holdFrom leaves the file locked from offset on, and nowhere else.
func holdFrom(hold *os.File, offset int64) error {
	err := unix.FcntlFlock(hold.Fd(), unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_RDLCK, Whence: io.SeekStart, Start: offset})
	if err != nil || offset == 0 {
		return err
	}
	return unix.FcntlFlock(hold.Fd(), unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_UNLCK, Whence: io.SeekStart, Len: offset})
}

// heldBefore reports whether a reader still needs anything before end.
func heldBefore(hold *os.File, end int64) bool {
	lock := unix.Flock_t{Type: unix.F_WRLCK, Whence: io.SeekStart, Len: end}
	return unix.FcntlFlock(hold.Fd(), unix.F_OFD_GETLK, &lock) == nil && lock.Type != unix.F_UNLCK
}
