package main

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"text/tabwriter"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/berth/berth/test/testbed"
)

const (
	gatewayAddress = "127.0.0.1:8443"
	gatewayDomain  = "bench.test"
	backendPort    = 8080
	replyBytes     = 1024

	callers    = 32
	loadRounds = 9
	loadSpell  = 500 * time.Millisecond
	// leastShare is how much of the plain proxy's rate the gateway must reach.
	leastShare = 0.7
)

// A target is a proxy in front of the backend.
type target struct {
	url, address, token string
	pid                 int
}

// gateway loads the gateway and a plain proxy in turn. Both are processes of their
// own with the same certificate and backend, and keep connections on both sides.
func gateway(ctx context.Context, l *lab) error {
	certificate, key, err := testbed.SelfSigned(time.Now().Add(time.Hour), "*."+gatewayDomain)
	if err != nil {
		return err
	}
	pair, roots := l.path("tls.pem"), x509.NewCertPool()
	roots.AppendCertsFromPEM(certificate)
	if err := os.WriteFile(pair, slices.Concat(certificate, key), 0o600); err != nil {
		return err
	}
	s, err := l.berth(ctx, "--listen", gatewayAddress, "--domain", gatewayDomain, "--tls-cert", pair, "--tls-key", pair)
	if err != nil {
		return err
	}
	fmt.Printf("\nRequests a second over TLS, from %d callers, for %d bytes each: medians of %d rounds in turn\n", callers, replyBytes, loadRounds)
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "load\tgateway\thttputil.ReverseProxy\tgateway's share\tCPU time a request, gateway and plain")
	var missed error
	for _, load := range []struct {
		name           string
		http2, private bool
	}{{"HTTP/1.1", false, false}, {"HTTP/2", true, false}, {"HTTP/1.1, private", false, true}} {
		ours, plain, err := l.targets(ctx, s, pair, load.private)
		if err != nil {
			return err
		}
		got, err := compare(ctx, roots, load.http2, ours, plain)
		if err != nil {
			return err
		}
		share := got[0].rate / got[1].rate
		fmt.Fprintf(table, "%s\t%.0f\t%.0f\t%.0f%%\t%d and %d µs\n", load.name, got[0].rate, got[1].rate, 100*share, got[0].cpu.Microseconds(), got[1].cpu.Microseconds())
		if share < leastShare {
			missed = fmt.Errorf("with %s the gateway has less than %.0f%% of the plain proxy's rate", load.name, 100*leastShare)
		}
	}
	return errors.Join(table.Flush(), missed)
}

// targets starts a job, a backend in its network, and a plain proxy for that.
func (l *lab) targets(ctx context.Context, s *server, pair string, private bool) (ours, plain target, err error) {
	ours = target{address: gatewayAddress, pid: s.pid}
	var task int
	if ours.url, task, err = l.idleEndpoint(ctx, s, private); err != nil {
		return ours, plain, err
	}
	if private {
		if ours.token, err = output(ctx, with(s.command, "token", "create", "--role", "viewer")...); err != nil {
			return ours, plain, err
		}
	}
	listener, err := testbed.ListenInside(task, backendPort)
	if err != nil {
		return ours, plain, err
	}
	reply := bytes.Repeat([]byte("x"), replyBytes)
	backend := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(reply) })}
	go func() { _ = backend.Serve(listener) }()
	l.onClose(backend.Close)
	plain = ours
	plain.address, plain.pid, err = l.plainProxy(task, pair)
	return ours, plain, err
}

// idleEndpoint runs a job that exposes the backend's port and does nothing.
func (l *lab) idleEndpoint(ctx context.Context, s *server, private bool) (url string, pid int, err error) {
	file := l.path("endpoint.json")
	definition := fmt.Appendf(nil, `{"version": "0.1", "ops": [{"type": "container/run", "id": "idle",
		"args": {"image": %q, "cmd": ["sleep", "3600"], "expose": %d, "private": %t}}]}`, image, backendPort, private)
	if err := os.WriteFile(file, definition, 0o600); err != nil {
		return "", 0, err
	}
	id, err := output(ctx, with(s.command, "run", "-d", file)...)
	if err != nil {
		return "", 0, err
	}
	l.onClose(func() error {
		_, err := output(context.WithoutCancel(ctx), with(s.command, "job", "rm", "--force", id)...)
		return err
	})
	for ; ; time.Sleep(10 * time.Millisecond) {
		text, err := output(ctx, with(s.command, "job", "get", id, "-o", "json")...)
		if err != nil {
			return "", 0, err
		}
		var job struct {
			Ops []struct {
				State, Reason string
				PID           int
				Endpoints     []struct{ URL string }
			}
		}
		if err := json.Unmarshal([]byte(text), &job); err != nil {
			return "", 0, err
		}
		switch op := job.Ops[0]; op.State {
		case "pending", "starting":
		case "running":
			return op.Endpoints[0].URL, op.PID, nil
		default:
			return "", 0, fmt.Errorf("the backend's op %s: %s", op.State, op.Reason)
		}
	}
}

// A throughput has the proxy's own cost beside its rate, which the callers and the
// backend dilute where they share its cores.
type throughput struct {
	rate float64
	cpu  time.Duration
}

// compare returns each target's median rate. Its first round only opens connections.
func compare(ctx context.Context, roots *x509.CertPool, http2 bool, targets ...target) ([]throughput, error) {
	transports, rounds := make([]*http.Transport, len(targets)), make([][]throughput, len(targets))
	for i, t := range targets {
		transports[i] = &http.Transport{
			DialContext:     func(context.Context, string, string) (net.Conn, error) { return net.Dial("tcp", t.address) },
			TLSClientConfig: &tls.Config{RootCAs: roots}, ForceAttemptHTTP2: http2, MaxIdleConnsPerHost: callers, DisableCompression: true,
		}
		defer transports[i].CloseIdleConnections()
	}
	for range 1 + loadRounds {
		for i, t := range targets {
			got, err := t.load(ctx, transports[i])
			if err != nil {
				return nil, err
			}
			rounds[i] = append(rounds[i], got)
		}
	}
	medians := make([]throughput, len(targets))
	for i := range targets {
		counted := rounds[i][1:]
		slices.SortFunc(counted, func(a, b throughput) int { return int(a.rate - b.rate) })
		medians[i] = counted[len(counted)/2]
	}
	return medians, nil
}

func (t target) load(ctx context.Context, transport *http.Transport) (throughput, error) {
	cpuBefore, err := cpuTime(t.pid)
	if err != nil {
		return throughput{}, err
	}
	var (
		served atomic.Int64
		all    errgroup.Group
	)
	began := time.Now()
	for range callers {
		all.Go(func() (err error) {
			for more := true; more; more = err == nil && time.Since(began) < loadSpell {
				err = t.call(ctx, transport)
				served.Add(1)
			}
			return err
		})
	}
	failure := all.Wait()
	rate := float64(served.Load()) / time.Since(began).Seconds()
	cpu, err := cpuTime(t.pid)
	return throughput{rate, (cpu - cpuBefore) / time.Duration(served.Load())}, errors.Join(failure, err)
}

func (t target) call(ctx context.Context, transport *http.Transport) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, t.url, nil)
	if err != nil {
		return err
	}
	if t.token != "" {
		request.Header.Set("Authorization", "Bearer "+t.token)
	}
	response, err := transport.RoundTrip(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	n, err := io.Copy(io.Discard, response.Body)
	if err == nil && (response.StatusCode != http.StatusOK || n != replyBytes || (response.ProtoMajor == 2) != transport.ForceAttemptHTTP2) {
		err = fmt.Errorf("%s answered %s %s with %d bytes", t.address, response.Proto, response.Status, n)
	}
	return err
}

// cpuTime returns what a process has used, in user and in kernel mode.
func cpuTime(pid int) (time.Duration, error) {
	const user, system, tick = 11, 12, 10 * time.Millisecond
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	if err != nil {
		return 0, err
	}
	fields := strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:]))
	inUser, userErr := strconv.Atoi(fields[user])
	inSystem, systemErr := strconv.Atoi(fields[system])
	return time.Duration(inUser+inSystem) * tick, errors.Join(userErr, systemErr)
}
