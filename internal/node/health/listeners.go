package health

import (
	"context"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"maps"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"
)

const (
	firstLook = 200 * time.Millisecond
	// maxHinted bounds the other ports that a message names.
	maxHinted = 5
)

// AwaitListeners returns once something has listened on each of the ports, in
// the network of the process that pid names. It makes no connection. report is
// told each change in why a port does not serve, and "" when it does.
func AwaitListeners(ctx context.Context, pid func() int, ports []uint16, report func(port uint16, detail string)) {
	said := map[uint16]string{}
	for pause := firstLook; len(ports) > 0 && wait(ctx, pause); pause = min(2*pause, longestPause) {
		var tables []byte
		for _, name := range []string{"tcp", "tcp6"} {
			table, _ := os.ReadFile(fmt.Sprintf("/proc/%d/net/%s", pid(), name)) // it is gone between restarts
			tables = append(tables, table...)
		}
		listening := parseListeners(string(tables))
		ports = slices.DeleteFunc(slices.Clone(ports), func(port uint16) bool {
			detail := explainPort(listening, port)
			if before, told := said[port]; !told || before != detail {
				said[port] = detail
				report(port, detail)
			}
			return detail == ""
		})
	}
}

func explainPort(listening map[uint16]bool, port uint16) string {
	if reachable, found := listening[port]; reachable {
		return ""
	} else if found {
		return "the op listens there on its loopback address only; have it listen on 0.0.0.0"
	}
	var others []string
	for _, other := range slices.Sorted(maps.Keys(listening)) {
		if listening[other] && len(others) < maxHinted {
			others = append(others, strconv.Itoa(int(other)))
		}
	}
	if len(others) == 0 {
		return fmt.Sprintf("nothing listens on %d", port)
	}
	return fmt.Sprintf("nothing listens on %d; the op listens on %s", port, strings.Join(others, ", "))
}

// parseListeners reads /proc/net/tcp and tcp6. A port is true if it is open
// beyond loopback.
func parseListeners(tables string) map[uint16]bool {
	const listen = "0A"
	listening := map[uint16]bool{}
	for line := range strings.Lines(tables) {
		fields := strings.Fields(line)
		if len(fields) < 4 || fields[3] != listen {
			continue
		}
		hexAddress, hexPort, _ := strings.Cut(fields[1], ":")
		words, _ := hex.DecodeString(hexAddress)
		// The kernel prints each 32-bit word as a number of this machine's.
		for word := range slices.Chunk(words[:len(words)/4*4], 4) {
			binary.NativeEndian.PutUint32(word, binary.BigEndian.Uint32(word))
		}
		address, ok := netip.AddrFromSlice(words)
		if port, err := strconv.ParseUint(hexPort, 16, 16); ok && err == nil {
			listening[uint16(port)] = listening[uint16(port)] || !address.Unmap().IsLoopback()
		}
	}
	return listening
}
