package shim

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// A pipe carries data out of the container.
type pipe struct{ r, w *os.File }

// open makes a pipe whose read end takes deadlines, whose write end blocks as
// programs expect, and which any user may open again as /dev/stdout.
func (p *pipe) open() error {
	var fds [2]int
	if err := unix.Pipe2(fds[:], unix.O_CLOEXEC); err != nil {
		return fmt.Errorf("make a pipe: %w", err)
	}
	err := errors.Join(unix.SetNonblock(fds[0], true), unix.Fchmod(fds[1], 0o666))
	p.r, p.w = os.NewFile(uintptr(fds[0]), "pipe"), os.NewFile(uintptr(fds[1]), "pipe")
	return err
}

func closePipes(pipes ...pipe) {
	for _, p := range pipes {
		_, _ = p.r.Close(), p.w.Close()
	}
}
