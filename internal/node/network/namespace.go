package network

import (
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"strings"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/berth/berth/internal/node/nsthread"
)

// loopbackIndex is the index of lo in every namespace.
const loopbackIndex = 1

// Isolated returns a new network namespace that has only lo. The caller closes it.
func Isolated() (*os.File, error) { return newNamespace(pingGroups(), nil) }

// newNamespace makes a task's namespace. wire, if set, runs inside it.
func newNamespace(pingGroups string, wire func(inside *netlink.Handle, namespace *os.File) error) (namespace *os.File, err error) {
	err = nsthread.Do(func() (err error) {
		if err := unix.Unshare(unix.CLONE_NEWNET); errors.Is(err, unix.ENOSPC) {
			return errors.New("no more network namespaces are allowed: raise the sysctl user.max_net_namespaces")
		} else if err != nil {
			return fmt.Errorf("make a network namespace: %w", err)
		}
		if namespace, err = os.Open("/proc/thread-self/ns/net"); err != nil {
			return err
		}
		// As under Docker, ping and low ports need no capability. Only lo,
		// which exists already, keeps IPv6.
		err = errors.Join(
			setSysctl("ipv4/ping_group_range", pingGroups),
			setSysctl("ipv4/ip_unprivileged_port_start", "0"),
			disableIPv6("default"))
		if err != nil {
			return err
		}
		inside, err := netlink.NewHandle(unix.NETLINK_ROUTE)
		if err != nil {
			return err
		}
		defer inside.Close()
		if err := inside.LinkSetUp(linkAt(loopbackIndex)); err != nil || wire == nil {
			return err
		}
		return wire(inside, namespace)
	})
	if err != nil && namespace != nil {
		_ = namespace.Close()
		return nil, err
	}
	return namespace, err
}

// pingGroups returns the widest ping_group_range that the kernel accepts here:
// both of its ends must be mapped in our user namespace.
func pingGroups() string {
	gidMap, _ := os.ReadFile("/proc/self/gid_map")
	var highest uint64
	for line := range strings.Lines(string(gidMap)) {
		var inside, outside, count uint64
		if _, err := fmt.Sscan(line, &inside, &outside, &count); err == nil {
			highest = max(highest, inside+count-1)
		}
	}
	return fmt.Sprintf("0 %d", min(highest, math.MaxInt32))
}

// within runs f on a thread in a network namespace. Sockets that f makes stay
// in that namespace.
func within(namespace *os.File, f func() error) error {
	return nsthread.Do(func() error {
		raw, err := namespace.SyscallConn()
		if err != nil {
			return err
		}
		if closed := raw.Control(func(fd uintptr) { err = unix.Setns(int(fd), unix.CLONE_NEWNET) }); closed != nil {
			return ErrClosed
		} else if err != nil {
			return fmt.Errorf("enter network namespace: %w", err)
		}
		return f()
	})
}

// ownsHostNetwork reports whether we may change the network namespace that the
// process runs in. The kernel names its owner only to those at or above it.
func ownsHostNetwork() bool {
	host, err := os.Open("/proc/self/ns/net")
	if err != nil {
		return false
	}
	defer host.Close()
	owner, err := unix.IoctlRetInt(int(host.Fd()), unix.NS_GET_USERNS)
	if err != nil {
		return false
	}
	_ = unix.Close(owner)
	return os.Geteuid() == 0
}

// setSysctl sets a value below net/ in the calling thread's namespace.
func setSysctl(name, value string) error {
	f, err := os.OpenFile("/proc/sys/net/"+name, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_, err = f.WriteString(value)
	return errors.Join(err, f.Close())
}

func disableIPv6(link string) error {
	if err := setSysctl("ipv6/conf/"+link+"/disable_ipv6", "1"); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil // a kernel without IPv6
}
