package jobspec

import (
	"errors"
	"net/netip"
	"strconv"
	"strings"
)

// A PublishedPort leads from a TCP port of the job's node to one of an op.
type PublishedPort struct {
	// Address is one of the node's. The zero value is all of them.
	Address        netip.Addr
	HostPort, Port uint16
}

// ParsePublishedPort reads "[ADDRESS:]HOSTPORT:PORT", with an IPv6 address in
// brackets. It allows Docker's suffix "/tcp".
func ParsePublishedPort(s string) (PublishedPort, error) {
	s, protocol, hasProtocol := strings.Cut(s, "/")
	if hasProtocol && protocol != "tcp" {
		return PublishedPort{}, errors.New("only TCP ports can be published")
	}
	rest, port := cutPort(s)
	address, hostPort := cutPort(rest)
	published := PublishedPort{HostPort: hostPort, Port: port}
	if hostPort == 0 || port == 0 {
		return published, errors.New("write the node's port and then the op's, each from 1 to 65535, as in 8080:80 or 127.0.0.1:8080:80")
	}
	if address == "" {
		return published, nil
	}
	at, err := netip.ParseAddrPort(address + ":1")
	if err != nil || at.Addr().Zone() != "" || at.Addr().IsMulticast() {
		return published, errors.New("what comes before the ports must be an IP address of the node, such as 127.0.0.1 or [::1]")
	}
	published.Address = at.Addr().Unmap()
	return published, nil
}

// cutPort takes the port off the end of s. It is zero if there is none.
func cutPort(s string) (before string, port uint16) {
	i := strings.LastIndexByte(s, ':')
	n, err := strconv.ParseUint(s[i+1:], 10, 16)
	if err != nil {
		return "", 0
	}
	return s[:max(i, 0)], uint16(n)
}
