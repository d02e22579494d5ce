package network

import (
	"context"
	"os"
	"strings"
	"sync"
	"testing"
)

// Strangers can make the gateway dial, and a process has only so many threads.
func TestKernelDialsThatWaitHoldNoThreads(t *testing.T) {
	const dials = 200
	m := openHere(t, t.TempDir())
	attachHere(t, m, "job", 0).run("ip route add blackhole " + m.hub.subnet.gateway().String())
	ctx, giveUp := context.WithCancel(t.Context())
	var dialling sync.WaitGroup
	defer dialling.Wait()
	defer giveUp()
	for range dials {
		dialling.Go(func() {
			if _, err := m.Dial(ctx, "job", 0, servicePort); ctx.Err() == nil {
				t.Errorf("a dial that should wait ended with error %v", err)
			}
		})
	}
	eventually(t, "every dial waits for an answer", func() bool {
		const synSent = " 02 "
		var table []byte
		must(t, within(m.hub.namespace, func() (err error) {
			table, err = os.ReadFile("/proc/thread-self/net/tcp")
			return err
		}))
		return strings.Count(string(table), synSent) >= dials
	})
	eventually(t, "they hold no threads", func() bool {
		threads, err := os.ReadDir("/proc/self/task")
		must(t, err)
		return len(threads) < dials
	})
}
