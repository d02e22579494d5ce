package network

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/vishvananda/netlink"

	"github.com/berth/berth/internal/node/holder/detached"
)

// relayPatience is how long a relay may take to start.
const relayPatience = 10 * time.Second

// userUplink is an ordinary user's uplink: a tap device in the hub, behind
// which a detached relay turns packets into the host's sockets.
type userUplink struct {
	hub *hub
	dir string
	// supervise is told once of each relay that works.
	supervise func(context.Context, *detached.Process)
	relay     *detached.Process
}

func (u *userUplink) recordPath() string { return filepath.Join(u.dir, "relay.json") }
func (u *userUplink) logPath() string    { return filepath.Join(u.dir, "relay.log") }

// relayCommands returns the relays in order of preference. slirp4netns is first
// because some versions of pasta stall on a fast upload, which no trial at the
// start would show. Neither is asked to configure its device, because versions
// differ in what they copy from the host.
func relayCommands(own subnet) [][]string {
	// The hub comes as stdin. pasta gives up the capabilities that it would need
	// to look into the holder's /proc entry, and closes higher descriptors.
	const hubPath = "/proc/self/fd/0"
	return [][]string{
		{
			"slirp4netns", "--disable-host-loopback", "--disable-dns", "--enable-sandbox", "--enable-seccomp",
			"--cidr", netip.PrefixFrom(own.Addr(), 24).String(), "--netns-type=path", hubPath, uplinkName,
		},
		{
			"pasta", "--foreground", "--quiet", "--runas", "0", "--ipv4-only", "--no-dhcp",
			"--address", own.gateway().String(), "--netmask", "30", "--gateway", own.nextHop().String(),
			// By default pasta joins the host's loopback and ports to the namespace's.
			"--no-map-gw", "-t", "none", "-u", "none", "-T", "none", "-U", "none",
			"--ns-ifname", uplinkName, "--mtu", "1500", "--no-netns-quit", "--netns", hubPath,
		},
	}
}

func (u *userUplink) ensure(ctx context.Context) error {
	routed, err := u.hub.routesOut()
	if err != nil {
		return err
	}
	if routed && u.relay != nil && u.relay.Alive() {
		return nil
	}
	if u.relay, err = detached.Find(u.recordPath()); err != nil || !routed {
		if u.relay, err = u.startAny(ctx); err != nil {
			return err
		}
	}
	u.supervise(ctx, u.relay)
	return nil
}

func (u *userUplink) startAny(ctx context.Context) (*detached.Process, error) {
	if err := u.remove(); err != nil { // one that serves a hub that is gone
		return nil, err
	}
	if err := checkTun(); err != nil {
		return nil, fmt.Errorf("%w; to mend it: %s", err, tunRemedy)
	}
	var failures []string
	for _, command := range relayCommands(u.hub.subnet) {
		relay, err := u.start(ctx, command)
		if err == nil {
			return relay, nil
		} else if errors.Is(err, exec.ErrNotFound) {
			failures = append(failures, command[0]+" is not installed")
		} else {
			failures = append(failures, fmt.Sprintf("%s failed: %v", command[0], err))
		}
	}
	return nil, fmt.Errorf("%s; to mend it: %s", strings.Join(failures, "; "), relayRemedy)
}

func (u *userUplink) start(ctx context.Context, command []string) (*detached.Process, error) {
	log, err := os.OpenFile(u.logPath(), os.O_WRONLY|os.O_CREATE|os.O_TRUNC|os.O_APPEND, 0o600)
	if err != nil {
		return nil, err
	}
	defer log.Close()
	relay, err := detached.Start(detached.Spec{Record: u.recordPath(), Command: command, Input: u.hub.namespace, Output: log})
	if err != nil {
		return nil, err
	}
	if err := u.connect(ctx, relay); err != nil {
		return nil, errors.Join(err, relay.Stop())
	}
	return relay, nil
}

// connect waits until the relay answers ARP. A relay makes its device before it
// builds its sandbox, so the device alone proves nothing.
func (u *userUplink) connect(ctx context.Context, relay *detached.Process) error {
	ctx, cancel := context.WithTimeoutCause(ctx, relayPatience, fmt.Errorf("no answer in %v", relayPatience))
	defer cancel()
	tick := time.NewTicker(2 * time.Millisecond)
	defer tick.Stop()
	for relay.Alive() {
		if link, err := u.hub.raiseUplink(); err == nil && u.answers(link) {
			return u.hub.routeOut(link)
		}
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-tick.C:
		}
	}
	output, _ := os.ReadFile(u.logPath())
	lines := slices.DeleteFunc(strings.Split(string(output), "\n"), func(line string) bool {
		return line == "" || strings.HasSuffix(line, "to syslog")
	})
	return fmt.Errorf("it exited, saying %q", strings.Join(lines[max(0, len(lines)-3):], " / "))
}

func (u *userUplink) answers(link int) bool {
	nextHop := u.hub.subnet.nextHop().AsSlice()
	known, _ := u.hub.netlink.NeighList(link, netlink.FAMILY_V4)
	if slices.ContainsFunc(known, func(n netlink.Neigh) bool { return n.IP.Equal(nextHop) && len(n.HardwareAddr) > 0 }) {
		return true
	}
	// NTF_USE makes the kernel ask, as if it had a packet to send.
	_ = u.hub.netlink.NeighSet(&netlink.Neigh{LinkIndex: link, IP: nextHop, Flags: netlink.NTF_USE})
	return false
}

func (u *userUplink) remove() error {
	relay, err := detached.Find(u.recordPath())
	if err == nil {
		err = relay.Stop()
	}
	if err != nil && !errors.Is(err, detached.ErrNotRunning) {
		return fmt.Errorf("stop the relay: %w", err)
	}
	return errors.Join(removeIfPresent(u.recordPath()), removeIfPresent(u.logPath()))
}
