// Package nsthread lends out OS threads whose namespaces may be changed
// without the change reaching the rest of the process.
package nsthread

import (
	"runtime"

	"golang.org/x/sys/unix"
)

// Do runs f on a locked OS thread that is discarded afterwards, so f may call
// unshare or setns. Goroutines that f starts run in the process's own
// namespaces, and so does a nested Do.
//
// The thread may have run other goroutines before. A child that one of them
// started with Pdeathsig gets its signal when the thread ends, so whoever uses
// Pdeathsig must keep the starting thread locked.
func Do(f func() error) error {
	done := make(chan error, 1)
	go func() {
		runtime.LockOSThread()
		if unix.Gettid() != unix.Getpid() {
			done <- f() // ending while locked ends the thread
			return
		}
		// The runtime cannot end the main thread, and /proc/self shows its
		// namespaces. Occupying it forces the next goroutine elsewhere.
		defer runtime.UnlockOSThread()
		done <- Do(f)
	}()
	return <-done
}
