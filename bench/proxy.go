package main

import (
	"fmt"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"strconv"
	"syscall"
)

// plainProxyVariable makes this program the plain proxy. It names a file with the
// certificate and its key.
const plainProxyVariable = "BERTH_BENCH_PROXY"

// plainProxy starts the gateway's peer. It listens here, but runs in the network of
// the task with that pid. So it reaches the backend over loopback, and is spared
// the link and the firewall that the gateway has to cross.
func (l *lab) plainProxy(task int, pair string) (address string, pid int, err error) {
	self, err := os.Executable()
	if err != nil {
		return "", 0, err
	}
	listener, err := net.ListenTCP("tcp4", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		return "", 0, err
	}
	defer listener.Close()
	socket, err := listener.File()
	if err != nil {
		return "", 0, err
	}
	defer socket.Close()
	cmd := exec.Command("nsenter", "--target", strconv.Itoa(task), "--net", self)
	cmd.Env, cmd.ExtraFiles, cmd.Stderr = append(os.Environ(), plainProxyVariable+"="+pair), []*os.File{socket}, os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	if err := cmd.Start(); err != nil {
		return "", 0, err
	}
	l.onClose(func() error {
		defer func() { _ = cmd.Wait() }() // which reports the signal
		return cmd.Process.Kill()
	})
	return listener.Addr().String(), cmd.Process.Pid, nil
}

// servePlainProxy departs from the defaults only to keep a connection to the
// backend for each caller, where they would keep two.
func servePlainProxy(pair string) error {
	const inherited = 3
	listener, err := net.FileListener(os.NewFile(inherited, "listener"))
	if err != nil {
		return err
	}
	proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: fmt.Sprint("127.0.0.1:", backendPort)})
	proxy.Transport = &http.Transport{MaxIdleConnsPerHost: callers, DisableCompression: true}
	return http.ServeTLS(listener, proxy, pair, pair)
}
