package nsthread

import (
	"errors"
	"fmt"
	"os"
	"testing"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
)

// A private working directory stands in for a namespace, as it needs no privilege.
func TestChangesStayOnTheThread(t *testing.T) {
	home, err := unix.Getwd()
	if err != nil {
		t.Fatal(err)
	}
	var all errgroup.Group
	all.SetLimit(8)
	for range 500 {
		all.Go(func() error {
			return Do(func() error {
				if dir, _ := unix.Getwd(); dir != home || unix.Gettid() == os.Getpid() {
					return fmt.Errorf("ran on thread %d of process %d, in %s", unix.Gettid(), os.Getpid(), dir)
				}
				if err := unix.Unshare(unix.CLONE_FS); err != nil {
					return err
				}
				return unix.Chdir("/")
			})
		})
	}
	if err := all.Wait(); err != nil {
		t.Error(err)
	}
	if dir, _ := os.Readlink("/proc/self/cwd"); dir != home {
		t.Errorf("the process moved to %s", dir)
	}
}

func TestErrorIsReturned(t *testing.T) {
	if err := Do(func() error { return os.ErrClosed }); !errors.Is(err, os.ErrClosed) {
		t.Errorf("error = %v, want %v", err, os.ErrClosed)
	}
}
