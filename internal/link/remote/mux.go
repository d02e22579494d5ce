package remote

import (
	"encoding/binary"
	"io"
	"net"

	"github.com/hashicorp/yamux"
)

func muxConfig() *yamux.Config {
	c := yamux.DefaultConfig()
	c.KeepAliveInterval, c.ConnectionWriteTimeout = pingInterval, pingTimeout
	c.MaxStreamWindowSize, c.LogOutput = window, io.Discard
	return c
}

// A muxConn sends a yamux frame's header together with its data. yamux writes them
// apart, which would cost every message two TLS records and two packets.
type muxConn struct {
	net.Conn
	// header is set while its data is awaited. yamux writes from one goroutine.
	header []byte
}

func (c *muxConn) Write(p []byte) (int, error) {
	// In yamux's specification, a header is a version, a type, flags, a stream and a length.
	const size, dataFrame, small = 12, 0, 8 << 10
	switch {
	case c.header != nil && len(p) <= small:
		_, err := c.Conn.Write(append(c.header, p...))
		c.header = nil
		return len(p), err
	case c.header != nil:
		_, err := c.Conn.Write(c.header)
		if c.header = nil; err != nil {
			return 0, err
		}
	case len(p) == size && p[1] == dataFrame && binary.BigEndian.Uint32(p[8:]) > 0:
		c.header = append(c.header, p...)
		return size, nil
	}
	return c.Conn.Write(p)
}
