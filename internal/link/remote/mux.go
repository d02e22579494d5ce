package remote

import (
	"io"
	"net"
	"runtime"
	"sync"

	"github.com/hashicorp/yamux"
)

func muxConfig() *yamux.Config {
	c := yamux.DefaultConfig()
	c.KeepAliveInterval, c.ConnectionWriteTimeout = pingInterval, pingTimeout
	c.MaxStreamWindowSize, c.LogOutput = window, io.Discard
	return c
}

// A muxConn gathers the frames that are written in quick succession. A call is several
// small ones, and each would cost a TLS record and a packet. None waits for a timer.
type muxConn struct {
	net.Conn
	// writing is held from taking the gathered frames until they are written.
	writing sync.Mutex

	mu       sync.Mutex // guards the fields below
	gathered []byte
	// failure is that of an earlier write, after which the connection is closed.
	failure error
}

const maxGathered = 16 << 10

func (c *muxConn) Write(p []byte) (int, error) {
	c.mu.Lock()
	first, fits, failure := len(c.gathered) == 0, len(c.gathered)+len(p) <= maxGathered, c.failure
	if fits && failure == nil {
		c.gathered = append(c.gathered, p...)
	}
	c.mu.Unlock()
	switch {
	case failure != nil:
		return 0, failure
	case !fits:
		return len(p), c.flush(p)
	case first:
		go func() {
			runtime.Gosched() // for whoever has the next frame
			_ = c.flush(nil)
		}()
	}
	return len(p), nil
}

// flush writes what has gathered, and then more.
func (c *muxConn) flush(more []byte) (err error) {
	c.writing.Lock()
	defer c.writing.Unlock()
	c.mu.Lock()
	gathered := c.gathered
	c.gathered = nil
	c.mu.Unlock()
	for _, data := range [][]byte{gathered, more} {
		if len(data) > 0 && err == nil {
			_, err = c.Conn.Write(data)
		}
	}
	if err != nil {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.failure = err
		_ = c.Close() // so that the reader hears of it too
	}
	return err
}
