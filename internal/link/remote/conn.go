package remote

import (
	"io"
	"net"
	"sync"
	"time"
)

// A conn is a TCP connection to a task, relayed in a stream's data.
type conn struct {
	*stream
	reading, writing sync.Mutex
}

func (c *conn) Read(p []byte) (int, error) {
	c.reading.Lock()
	defer c.reading.Unlock()
	return c.stream.Read(p)
}

func (c *conn) Write(p []byte) (int, error) {
	c.writing.Lock()
	defer c.writing.Unlock()
	return c.stream.Write(p)
}

// CloseWrite is as for a TCP connection.
func (c *conn) CloseWrite() error {
	c.writing.Lock()
	defer c.writing.Unlock()
	return c.finish(nil)
}

func (c *conn) Close() error {
	c.abort()
	return nil
}

func (c *conn) LocalAddr() net.Addr                { return c.conn.LocalAddr() }
func (c *conn) RemoteAddr() net.Addr               { return c.conn.RemoteAddr() }
func (c *conn) SetDeadline(t time.Time) error      { return c.conn.SetDeadline(t) }
func (c *conn) SetReadDeadline(t time.Time) error  { return c.conn.SetReadDeadline(t) }
func (c *conn) SetWriteDeadline(t time.Time) error { return c.conn.SetWriteDeadline(t) }

// relay is the node's end of a conn. It returns when the caller has closed that.
func relay(s *stream, task net.Conn) {
	var replies sync.WaitGroup
	replies.Go(func() {
		_, err := io.Copy(s, task)
		_ = s.finish(err)
	})
	if _, err := io.Copy(task, s); err == nil {
		if half, ok := task.(interface{ CloseWrite() error }); ok {
			_ = half.CloseWrite()
		}
	}
	s.awaitHangUp() // a task that has stopped reading may still answer
	s.abort()
	_ = task.Close()
	replies.Wait()
}
