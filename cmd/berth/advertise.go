//go:build linux

package main

import (
	"net"
	"net/netip"
	"strconv"
	"strings"

	"github.com/berth/berth/internal/node/network"
)

// maxGuesses keeps a token short on a machine with many addresses.
const maxGuesses = 4

// addresses returns where other machines reach --listen: what the operator says, or
// else the listener's address, or for one on all interfaces the likely ones.
func (l listeners) addresses(advertised []string) (all []string) {
	if l.gateway == nil {
		return nil
	}
	own := l.gateway.Addr().(*net.TCPAddr)
	if len(advertised) == 0 && !own.IP.IsUnspecified() {
		advertised = []string{own.IP.String()}
	} else if len(advertised) == 0 {
		for _, address := range network.HostAddresses() {
			advertised = append(advertised, address.String())
		}
		advertised = advertised[:min(len(advertised), maxGuesses)]
	}
	for _, address := range advertised {
		if _, _, err := net.SplitHostPort(address); err != nil {
			address = net.JoinHostPort(strings.Trim(address, "[]"), strconv.Itoa(own.Port))
		}
		all = append(all, address)
	}
	if all == nil {
		all = []string{netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 1}), uint16(own.Port)).String()}
	}
	return all
}
