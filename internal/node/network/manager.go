// Package network gives each job a private network with names and a way out.
package network

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"net/netip"
	"os"

	"github.com/berth/berth/internal/model"
	"github.com/berth/berth/internal/node/holder"
)

type Config struct {
	Instance string
	Dir      string
	Holder   *holder.Holder
	Log      *slog.Logger
}
type Manager struct{}
type Attachment struct {
	Namespace  *os.File
	Address    netip.Addr
	ResolvConf []byte
}

func Open(Config) (*Manager, error) { return nil, errors.ErrUnsupported }
func (m *Manager) Outbound() error  { return nil }
func (m *Manager) Attach(network string, task int, names []string) (Attachment, error) {
	return Attachment{}, errors.ErrUnsupported
}
func Isolated() (*os.File, error)                        { return nil, errors.ErrUnsupported }
func (m *Manager) Detach(network string, task int) error { return nil }
func (m *Manager) Remove(network string) error           { return nil }
func (m *Manager) Networks() []string                    { return nil }
func (m *Manager) Dial(ctx context.Context, network string, task int, port uint16) (net.Conn, error) {
	return nil, errors.ErrUnsupported
}
func (m *Manager) Close() error    { return nil }
func (m *Manager) Teardown() error { return nil }
func Check() []model.Finding       { return nil }
