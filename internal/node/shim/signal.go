package shim

import (
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// The real-time signals, as glibc and so Docker number them.
const (
	sigRTMin = 34
	sigRTMax = 64
)

// parseSignal reads an image's STOPSIGNAL: a number, or a name with or without
// "SIG", such as QUIT or SIGRTMIN+3. Anything else gives SIGTERM.
func parseSignal(text string) unix.Signal {
	name := strings.TrimPrefix(strings.ToUpper(text), "SIG")
	if signal := unix.SignalNum("SIG" + name); signal != 0 {
		return signal
	}
	base := 0
	if rest, ok := strings.CutPrefix(name, "RTMIN"); ok {
		base, name = sigRTMin, rest
	} else if rest, ok := strings.CutPrefix(name, "RTMAX"); ok {
		base, name = sigRTMax, rest
	}
	n, err := strconv.Atoi(name)
	if err != nil && name != "" || base+n < 1 || base+n > sigRTMax {
		return unix.SIGTERM
	}
	return unix.Signal(base + n)
}
