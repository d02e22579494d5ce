package e2e

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/berth/berth/test/testbed"
)

// A site is a PostgreSQL database and a LAN, for servers and agents.
type site struct {
	t        *testing.T
	postgres *testbed.Postgres
	// database is the URL, without the password.
	database string
	lan      *testbed.LAN
	// shared has the key file, and stands for a blob store that all servers reach.
	shared string
	ports  int
}

func newSite(t *testing.T) *site {
	s := &site{t: t, postgres: testbed.NewPostgres(t), lan: testbed.NewLAN(t), shared: t.TempDir()}
	s.database = strings.Replace(s.postgres.NewDatabase(t), ":"+testbed.PostgresPassword, "", 1)
	check(t, os.WriteFile(filepath.Join(s.shared, "berth.key"), []byte("a key file has thirty-two bytes."), 0o600))
	check(t, os.Mkdir(filepath.Join(s.shared, "blobs"), 0o700))
	return s
}

// A peer is a server of a site, in the foreground.
type peer struct {
	*cluster
	process *process
	// log is that of its earlier processes.
	log string
}

type peerStatus struct {
	PID            int
	Role, Database string
	Epoch          int
	NosanaURL      string `json:"nosana_url"`
	Servers        []struct {
		PID  int
		Role string
	}
}

// newPeer returns a server that has not been started, with more lines for its settings.
func (s *site) newPeer(settings string) *peer {
	t := s.t
	s.ports++
	p := &peer{cluster: &cluster{lan: s.lan, address: fmt.Sprintf("%s:%d", s.lan.Host, 8440+s.ports)}}
	p.berth = newCLI(t, setup{settings: fmt.Sprintf("database: %s\ndatabase-password-file: ../password\nlisten: %s\n%s", s.database, p.address, settings)})
	p.write("password", "\uFEFF"+testbed.PostgresPassword+"\r\n")
	check(t, os.Mkdir(filepath.Join(p.home, "server"), 0o700))
	for _, name := range []string{"berth.key", "blobs"} {
		check(t, os.Symlink(filepath.Join(s.shared, name), filepath.Join(p.home, "server", name)))
	}
	t.Cleanup(p.close)
	return p
}

func (s *site) startPeer() *peer {
	p := s.newPeer(noNode)
	p.begin()
	p.ready()
	return p
}

func (p *peer) begin() {
	if p.process != nil {
		p.log += p.process.stderr.String()
	}
	p.process = &process{t: p.t, cmd: p.command("server"), done: make(chan struct{})}
	p.process.begin()
}

func (p *peer) ready() { p.process.await("msg=serving") }

func (p *peer) close() {
	if p.process == nil {
		return
	}
	_ = p.process.cmd.Process.Signal(syscall.SIGCONT)
	if p.process.cmd.Process.Signal(syscall.SIGTERM) == nil {
		p.process.wait().exits(0)
	}
	for pid := range p.processesWith("cmdline", "mountinfo") {
		_ = syscall.Kill(pid, syscall.SIGKILL)
	}
	log := p.log + p.process.stderr.String()
	if strings.Contains(log, "level=ERROR") || strings.Contains(log, "\ngoroutine ") || strings.Contains(log, testbed.PostgresPassword) {
		p.t.Errorf("the server at %s logged an error or the password", p.address)
	}
	if p.t.Failed() {
		p.t.Logf("server at %s:\n%s", p.address, log)
	}
}

func (p *peer) awaitStatus(what string, holds func(peerStatus) bool) (status peerStatus) {
	p.t.Helper()
	eventually(p.t, "the server at "+p.address+" "+what, func() bool {
		out := p.do("server", "status", "-o", "json")
		if out.code == 0 {
			status = decode[peerStatus](p.t, out.stdout)
		}
		return out.code == 0 && holds(status)
	})
	return status
}

func (p *peer) awaitRole(role string) peerStatus {
	p.t.Helper()
	return p.awaitStatus("is "+role, func(s peerStatus) bool { return s.Role == role })
}

// awaitAddress returns once the agent knows a server.
func (a *agent) awaitAddress(p *peer) {
	eventually(a.t, "the agent knows "+p.address, func() bool {
		identity, _ := os.ReadFile(filepath.Join(a.home, "agent", "identity.json"))
		return strings.Contains(string(identity), p.address)
	})
}

const (
	noNode  = "no-node: true\n"
	longJob = "echo before; " + gate + "; echo after"
)

// finish lets a longJob end, and checks that it has run once.
func (p *peer) finish(id string, op opInfo) {
	p.t.Helper()
	equal(p.t, "the job's process", p.awaitRunning(id, 0).PID, op.PID)
	p.release(op)
	p.do("job", "wait", id).exits(0)
	p.do("job", "logs", id).exits(0).prints("before\nafter\n")
}

func TestStandbyTakesOverFromAKilledServer(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	first := s.newPeer(noNode)
	second := s.newPeer(noNode)
	first.begin()
	first.ready()
	first.importImage(busybox, imageWith(t))
	node := first.join("a")
	second.begin() // after the node's welcome
	second.ready()
	node.awaitAddress(second)
	node.cluster = second.cluster

	before := second.awaitRole("standby")
	equal(t, "the standby's pid", before.PID, second.process.cmd.Process.Pid)
	equal(t, "servers", len(before.Servers), 2)
	second.do("server", "status").exits(0).shows("standby", "active", first.address, s.postgres.Address)
	second.do("node", "token").exits(0).says(first.address, second.address)
	id := second.detach(longJob)
	op := second.awaitRunning(id, 0)
	following := second.start("job", "logs", "-f", id)
	following.await("before")

	first.process.signal(syscall.SIGKILL)
	first.process.wait()
	if after := second.awaitRole("active"); after.Epoch <= before.Epoch {
		t.Errorf("the epoch went from %d to %d", before.Epoch, after.Epoch)
	}
	second.awaitNodeState("a", "ready")
	second.finish(id, op)
	following.wait().exits(0).prints("before\nafter\n")

	first.begin()
	first.awaitRole("standby")
	first.sh("echo forwarded").exits(0).prints("forwarded\n")
	first.must("server", "stop")
	first.process.wait().exits(0)
	second.awaitStatus("is alone", func(s peerStatus) bool { return s.Role == "active" && len(s.Servers) == 1 })
}

func TestBlobsInABucketOutliveTheServerThatTookThem(t *testing.T) {
	t.Parallel()
	s, s3 := newSite(t), testbed.NewSeaweed(t)
	start := func() *peer {
		p := s.newPeer(noNode + "blob-store: s3://private/berth\nblob-endpoint: " + s3.URL)
		check(t, os.Remove(filepath.Join(p.home, "server", "blobs")))
		p.env = append(p.env, s3.Environment(t)...)
		p.begin()
		p.ready()
		return p
	}
	first, second := start(), start()
	first.importImage(busybox, imageWith(t)) // after the standby has started
	node := first.join("a")
	node.awaitAddress(second)
	node.cluster = second.cluster
	first.write("src/file", "uploaded\n")
	ended := first.detach("cat /src/file; cp /src/file /out", "--copy", "src:/src", "--keep", "/out")
	first.do("job", "wait", ended).exits(0)
	first.settle()
	running := first.detach(longJob)
	op := first.awaitRunning(running, 0)
	first.must("pool", "set", "later")
	queued := first.detach("cat /src/file", "--copy", "src:/src", "--pool", "later")

	first.process.signal(syscall.SIGKILL)
	first.process.wait()
	second.awaitRole("active")
	second.do("job", "logs", ended).exits(0).prints("uploaded\n")
	second.must("job", "cp", ended, "fetched")
	fetched, err := os.ReadFile(filepath.Join(second.dir, "fetched", "file"))
	check(t, err)
	equal(t, "the artifact", string(fetched), "uploaded\n")
	second.join("b", "--pool", "later") // it has neither the image nor the upload
	second.do("job", "wait", queued).exits(0)
	second.do("job", "logs", queued).exits(0).prints("uploaded\n")
	second.finish(running, op)
	second.settle()
	equal(t, "bytes of blobs on the servers' disks", first.diskUse("server/blobs")+second.diskUse("server/blobs"), 0)
}

func TestFrozenServerIsReplacedAndThenStandsBy(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	first, second := s.startPeer(), s.startPeer()
	first.importImage(busybox, imageWith(t))
	node := first.join("a")
	node.awaitAddress(second)
	id := first.detach(longJob)
	op := first.awaitRunning(id, 0)

	first.process.signal(syscall.SIGSTOP)
	epoch := second.awaitRole("active").Epoch
	second.must("node", "label", "a", "decided=while-frozen")
	asked := first.start("node", "get", "a") // it waits in the frozen server's socket
	second.awaitNodeState("a", "ready")
	first.process.signal(syscall.SIGCONT)
	if answer := asked.wait(); answer.code == 0 {
		answer.shows("while-frozen")
	}
	equal(t, "epoch", first.awaitRole("standby").Epoch, epoch)
	first.process.await("no longer the active one")
	first.finish(id, op)
}

func TestServersAndTasksOutlastTheDatabase(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	first, second := s.startPeer(), s.startPeer()
	first.importImage(busybox, imageWith(t))
	first.join("a")
	id := first.detach(longJob)
	op := first.awaitRunning(id, 0)

	s.postgres.Stop()
	check(t, s.postgres.Start())
	second.awaitStatus("is ready", func(peerStatus) bool { return true })
	second.sh("echo restarted").exits(0).prints("restarted\n")

	s.postgres.Stop()
	for _, p := range []*peer{first, second} {
		eventually(t, "no server is active", func() bool {
			return strings.Contains(p.do("server", "status").stderr, "no active server answers")
		})
	}
	check(t, s.postgres.Start())
	first.awaitStatus("is ready", func(peerStatus) bool { return true })
	first.awaitNodeState("a", "ready")
	first.finish(id, op)
}

func TestServersThatStartAtOnceHaveOneLeaderAndANodeEach(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	active, standby := s.newPeer("nosana-listen: 127.0.0.1:0"), s.newPeer("nosana-listen: 127.0.0.1:0")
	active.begin()
	standby.begin()
	active.ready()
	standby.ready()
	if read[peerStatus](active.berth, "server", "status").Role != "active" {
		active, standby = standby, active
	}
	active.awaitRole("active")
	status := standby.awaitRole("standby")

	// Only the active server's listener can have refused this.
	reply, err := http.Get(status.NosanaURL + "/job/none/ops")
	check(t, err)
	defer reply.Body.Close()
	equal(t, "the node API's status through a standby", reply.StatusCode, http.StatusUnauthorized)

	standby.importImage(busybox, imageWith(t))
	nodes := read[[]nodeInfo](standby.berth, "node", "ls")
	equal(t, "nodes", len(nodes), 2)
	ops := map[string]opInfo{}
	for _, n := range nodes {
		id := standby.detach(longJob, "--node", n.ID)
		ops[id] = standby.awaitRunning(id, 0)
	}
	active.must("server", "stop")
	active.process.wait().exits(0)
	standby.awaitRole("active")
	active.begin()
	active.ready()
	for id, op := range ops {
		active.finish(id, op)
	}
	active.settle()
	equal(t, "nodes after a restart", len(read[[]nodeInfo](active.berth, "node", "ls")), 2)
	for _, p := range []*peer{active, standby} {
		p.must("server", "stop")
		p.process.wait().exits(0)
		equal(t, "what a stopped server left", p.nodeTraces(), nil)
	}
}

func TestHomeOfAPeerStartsNoServerWithoutItsDatabase(t *testing.T) {
	t.Parallel()
	p := newSite(t).newPeer("")
	p.begin()
	p.ready()
	p.importImage(busybox, imageWith(t))
	id := p.detach(longJob)
	op := p.awaitRunning(id, 0)
	p.process.signal(syscall.SIGKILL)
	p.process.wait()

	// As if the database and the blob store had been given as flags.
	settings, blobs := filepath.Join(p.home, "settings.yaml"), filepath.Join(p.home, "server", "blobs")
	for _, path := range []string{settings, blobs} {
		check(t, os.Rename(path, path+".aside"))
	}
	p.do("job", "ls").exits(1).says("PostgreSQL", "--database")
	p.do("server").exits(1).says("PostgreSQL", "--database")
	for _, path := range []string{settings, blobs} {
		check(t, os.Rename(path+".aside", path))
	}
	p.begin()
	p.ready()
	p.finish(id, op)
	p.settle()
}

func TestServerSaysWhatKeepsItFromItsDatabase(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.newPeer(noNode + "tls-cert: absent.pem\ntls-key: absent.pem").do("server").exits(1).says("absent.pem")
	p := s.newPeer(noNode)
	refused := func(parts ...string) {
		t.Helper()
		if out := p.do("server").exits(1).says(parts...); strings.Contains(out.stderr, "hunter2") || strings.Contains(out.stderr, testbed.PostgresPassword) {
			t.Errorf("the password is in: %s", out)
		}
	}
	key := filepath.Join(p.home, "server", "berth.key")
	check(t, os.Remove(key))
	refused(key, "copy it from another server")
	check(t, os.WriteFile(key, make([]byte, 32), 0o600))
	refused(key, "is not the key file")
	p.write("password", "hunter2")
	refused("password authentication failed", "--database-password-file")
	s.postgres.Stop()
	refused(s.postgres.Address, "check that PostgreSQL runs there")
}
