// Package lease is the file through which a node's agent tells shims how long a
// fenced allocation may run. Its time counts from boot and includes sleep, so
// neither a change of the date nor a suspended machine stretches a lease.
package lease

import (
	"os"
	"strconv"
	"time"

	"golang.org/x/sys/unix"
)

// Now returns the time since the machine booted.
func Now() time.Duration {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_BOOTTIME, &now) // it fails only for an unknown clock
	return time.Duration(now.Nano())
}

// Extend sets the end of a lease, as a time of Now. It is a symbolic link's text,
// which takes no block of a disk that has filled.
func Extend(path string, until time.Duration) error {
	next := path + ".next"
	_ = os.Remove(next) // what a crash left
	if err := os.Symlink(strconv.FormatInt(int64(until), 10), next); err != nil {
		return err
	}
	return os.Rename(next, path)
}

// Left returns how long a lease still lasts. One that cannot be read has ended.
func Left(path string) time.Duration {
	text, _ := os.Readlink(path)
	until, _ := strconv.ParseInt(text, 10, 64)
	return time.Duration(until) - Now()
}

// Await returns when a lease has ended.
func Await(path string) {
	// Timers stand still while the machine sleeps, so none is set for long.
	for left := Left(path); left > 0; left = Left(path) {
		time.Sleep(min(left, time.Second))
	}
}
