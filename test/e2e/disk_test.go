package e2e

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	it "github.com/berth/berth/internal/image/imagetest"
)

// smallLimits suit a disk of 96 MiB.
const smallLimits = "min-free-disk: 12M\ndisk-reserve: 8M\n"

// A smallDisk is a file system that holds one installation's home.
type smallDisk struct {
	t   *testing.T
	dir string
}

// newSmallDisk must come before the installation, so as to outlast it.
func newSmallDisk(t *testing.T, kind string) smallDisk {
	t.Helper()
	dir, err := os.MkdirTemp("", "disk-") // t.TempDir is too long for a socket
	check(t, err)
	if kind == "tmpfs" {
		check(t, syscall.Mount("tmpfs", dir, "tmpfs", 0, "size=96m"))
	} else {
		// No blocks for root alone, or the disk would not be full for the test.
		script := `truncate -s 104M "$1" && PATH=$PATH:/usr/sbin:/sbin mke2fs -t ext4 -q -m 0 -b 4096 "$1" && mount -o loop "$1" "$2"`
		if out, err := exec.Command("sh", "-c", script, "sh", filepath.Join(t.TempDir(), "disk"), dir).CombinedOutput(); err != nil {
			t.Fatalf("make an ext4 file system: %v: %s", err, out)
		}
	}
	t.Cleanup(func() { check(t, errors.Join(syscall.Unmount(dir, syscall.MNT_DETACH), os.Remove(dir))) })
	return smallDisk{t, dir}
}

// house moves the home of an installation that has not been used.
func (d smallDisk) house(b *berth) {
	home := filepath.Join(d.dir, filepath.Base(b.dir))
	b.home, b.node = home, home+strings.TrimPrefix(b.node, b.home)
	b.env = append(b.env, "BERTH_HOME="+home)
	check(d.t, os.Mkdir(home, 0o755))
	b.configure(setup{settings: smallLimits})
	d.t.Cleanup(d.empty)
}

// fill is another program, which leaves so many bytes free.
func (d smallDisk) fill(leave int64) {
	d.t.Helper()
	f, err := os.OpenFile(d.dir+"/filler", os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	check(d.t, err)
	defer f.Close()
	for _, piece := range []int64{256 << 10, 4096} {
		for block := make([]byte, piece); ; {
			var fs syscall.Statfs_t
			check(d.t, syscall.Statfs(d.dir, &fs))
			if leave > 0 && int64(fs.Bavail)*fs.Frsize < leave+piece {
				break
			}
			_, err := f.Write(block)
			if errors.Is(err, syscall.ENOSPC) {
				break
			}
			check(d.t, err)
		}
		_ = f.Sync() // ext4 gives back what it had set aside for delayed writes
	}
}

func (d smallDisk) empty() { check(d.t, os.RemoveAll(d.dir+"/filler")) }

type diskInfo struct {
	Node         string
	ReserveBytes int64 `json:"reserve_bytes"`
	Full         bool
	Uses         []struct {
		Kind  string
		Bytes int64
	}
}

func (d diskInfo) use(kind string) int64 {
	for _, use := range d.Uses {
		if use.Kind == kind {
			return use.Bytes
		}
	}
	return -1
}

type dfInfo struct {
	Server diskInfo
	Nodes  []diskInfo
}

func (b *berth) df() dfInfo { return read[dfInfo](b, "df") }

// awaitBallast returns once server and node have all that they keep on a small disk.
func (b *berth) awaitBallast() {
	b.t.Helper()
	eventually(b.t, "the ballast is there", func() bool {
		df := b.df()
		return df.Server.use("ballast") >= 2<<20 && df.Nodes[0].use("ballast") >= 2<<20
	})
}

func TestFullDiskRefusesNewWorkButNotWhatMakesRoom(t *testing.T) {
	t.Parallel()
	for _, kind := range []string{"tmpfs", "ext4"} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			disk, registry := newSmallDisk(t, kind), it.NewRegistry(t, "", "")
			b := newBerthWith(t, setup{cold: true})
			disk.house(b)
			pulled := registry.Host + "/app:1"
			saying(t, "pulled").Push(t, pulled, "", "")
			b.importImage(busybox, imageWith(t))
			b.importImage("spare", it.New(it.Layer{it.File("spare", "")}))
			b.must("volume", "create", "spare")
			first, second := b.detach("echo first"), b.detach("echo second")
			b.must("job", "wait", first)
			b.must("job", "wait", second)
			running := b.detach("seq 200000; " + gate)
			b.awaitRunning(running, 0)
			b.awaitBallast()

			volumes := b.must("volume", "ls", "-o", "json")
			disk.fill(6 << 20)
			advice := []string{"disk is full", "berth df"}
			b.sh("true").exits(125).says(advice...).says("below 8 MiB", "berth job rm")
			b.sh("true", "--copy", b.write("input", "text")+":/input").exits(125).says(advice...)
			b.feed(imageWith(t).OCILayout(t, "new"), "image", "import", "-", "new").exits(1).says(advice...)
			b.do("image", "pull", pulled).exits(1).says(advice...)
			b.do("run", "--image", busybox, "--matrix", b.write("rows.csv", "n\n1\n"), "--", "true").exits(125).says(advice...)
			b.awaitNodeState("local", "disk-full")
			b.do("volume", "create", "new", "--node", "local").exits(1).says(advice...)
			equal(t, "volumes", b.must("volume", "ls", "-o", "json"), volumes)

			for _, command := range [][]string{
				{"job", "ls"}, {"image", "ls"}, {"volume", "ls"}, {"df"}, {"job", "logs", first},
				{"job", "rm", first}, {"image", "rm", "spare"}, {"volume", "rm", "spare"}, {"image", "prune"}, {"pool", "prune"},
				{"job", "rm", "--force", running}, // whose log has no room on the server
			} {
				disk.fill(0)
				b.must(command...)
			}
			disk.fill(0)
			b.killServer()
			b.do("job", "logs", second).exits(0).prints("second\n")
			b.must("job", "rm", second)

			disk.empty()
			b.sh("echo again").exits(0).prints("again\n")
			b.awaitBallast()
		})
	}
}

func TestJobThatFillsTheDiskIsCleanedUpAndKeepsItsLog(t *testing.T) {
	t.Parallel()
	disk := newSmallDisk(t, "tmpfs")
	b := newBerthWith(t, setup{cold: true})
	disk.house(b)
	b.importImage(busybox, imageWith(t))
	b.awaitBallast()
	id := b.detach("echo filling; while true; do cat /dev/zero >>/file 2>/dev/null; done")
	b.awaitNodeState("local", "disk-full")
	if df := b.df(); !df.Server.Full || df.Nodes[0].use("jobs") < 48<<20 {
		t.Errorf("df does not blame the job: %+v", df)
	}
	b.must("job", "stop", "--kill", id)
	b.settle()
	b.do("job", "logs", id).exits(0).prints("filling\n")
	b.sh("echo again").exits(0).prints("again\n")
}

func TestImportAndPullThatWouldFillTheDiskStopAtTheReserve(t *testing.T) {
	t.Parallel()
	disk, registry := newSmallDisk(t, "tmpfs"), it.NewRegistry(t, "", "")
	b := newBerthWith(t, setup{cold: true})
	disk.house(b)
	b.importImage(busybox, imageWith(t))
	disk.fill(20 << 20)
	large := it.New(it.Layer{it.File("zeros", strings.Repeat("\x00", 16<<20))})
	large.Push(t, registry.Host+"/large:1", "", "")
	b.do("image", "pull", registry.Host+"/large:1").exits(1).says("node's disk is full", "below 8 MiB")
	b.feed(it.Gzip.Compress(t, it.Layer{it.File("zeros", strings.Repeat("\x00", 32<<20))}.Tar(t)), "image", "import", "-", "large").
		exits(1).says("server's disk is full", "below 8 MiB")
	b.sh("echo room").exits(0).prints("room\n")
}

func TestFullNodeGetsNoWorkUntilItHasRoomAgain(t *testing.T) {
	t.Parallel()
	disk := newSmallDisk(t, "tmpfs")
	c := newCluster(t, "")
	small := c.newAgent("small")
	disk.house(small.berth)
	small.run("--join", c.must("node", "token"), "--name", "small")
	c.join("large")
	c.must("image", "pull", busybox)
	c.awaitBallast()

	disk.fill(0)
	c.awaitNodeState("small", "disk-full")
	c.do("df").exits(0).shows("node small  full", "node large  ok", "imports", "berth image rm")
	c.sh("true").exits(0)
	c.must("image", "prune", "--all", "--node", "small")
	disk.fill(0)
	small.kill()
	small.run()
	c.must("node", "cordon", "large")
	c.awaitNodeState("small", "disk-full")
	id := c.detach("true")
	c.do("job", "get", id).exits(0).shows("queued", "low on disk space")

	disk.empty()
	c.do("job", "wait", id).exits(0)
}

func TestDfShowsWhatTakesTheRoom(t *testing.T) {
	t.Parallel()
	const size = 1 << 20
	b := newBerth(t)
	b.write("input", string(noise(size)))
	b.sh("cat /input; cp /input /data/; cp /input /out/", "--copy", "input:/input", "--volume", "kept:/data", "--keep", "/out").exits(0)
	b.settle()
	df := b.df()
	for where, kinds := range map[*diskInfo][]string{&df.Server: {"logs", "outputs", "uploads", "imports"}, &df.Nodes[0]: {"images", "volumes"}} {
		for _, kind := range kinds {
			if got := where.use(kind); got < size || got > 4*size {
				t.Errorf("%s take %d bytes", kind, got)
			}
		}
	}
	if df.Server.Full || df.Server.use("database") <= 0 || df.Nodes[0].use("jobs") >= size {
		t.Errorf("df = %+v", df)
	}
	b.do("df", "--node", "nosuch").exits(1).says("berth node ls")
	b.do("server", "--disk-reserve", "2G", "--min-free-disk", "1G").exits(1).says("less than min-free-disk")
}
