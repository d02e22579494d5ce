package e2e

import (
	"archive/tar"
	"crypto/sha256"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	it "github.com/berth/berth/internal/image/imagetest"
)

// ownShell runs a script in the commands' directory, as their user.
func (b *berth) ownShell(script string) outcome {
	b.t.Helper()
	shell := *b
	shell.program = "/bin/sh"
	return shell.do("-ec", script).exits(0)
}

// filesIn gives the content of each file below dir, and the target of each link.
func (b *berth) filesIn(dir string) map[string]string {
	b.t.Helper()
	dir, found := filepath.Join(b.dir, dir), map[string]string{}
	check(b.t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		name := strings.TrimPrefix(path, dir+"/")
		if target, err := os.Readlink(path); err == nil {
			found[name] = "-> " + target
			return nil
		}
		data, err := os.ReadFile(path)
		found[name] = string(data)
		return err
	}))
	return found
}

// userImage imports a busybox that runs as a user, and returns what sh is for busybox.
func (b *berth) userImage(user string) func(script string, flags ...string) outcome {
	img := imageWith(b.t, it.Layer{it.File("seeded/file", "image")})
	img.Config.User = user
	b.importImage("as-"+user, img)
	return func(script string, flags ...string) outcome {
		b.t.Helper()
		return b.sh(script, append([]string{"--image", "as-" + user}, flags...)...)
	}
}

func (b *berth) testCopy() {
	b.ownShell(`mkdir -p project/sub project/data project/empty; cd project
		printf '\357\273\277data\r\n**/*.log\r\n' >.berthignore; touch data/large sub/a.log; mkfifo pipe
		printf '#!/bin/sh\necho ran\n' >run; chmod 700 run; echo one >sub/private; chmod 600 sub/private; chmod 700 sub
		touch -d @1000000000 run; ln -s /etc/hostname link`)
	for _, sh := range []func(string, ...string) outcome{b.sh, b.userImage("1500")} {
		sh(`echo $(find . | sort); ./run; stat -c '%a %Y' run; readlink link; cat sub/private; echo two >sub/private; rm run`,
			"--copy", "project:/src", "-w", "/src").exits(0).says(`left out "pipe"`).
			prints(". ./.berthignore ./empty ./link ./run ./sub ./sub/private\nran\n700 1000000000\n/etc/hostname\none\n")
	}
	b.ownShell(`[ "$(cat project/sub/private)" = one ]; rm project/pipe; mv project/run project/renamed`)
	equal(b.t, "stderr when the server has it all", b.sh("/src/renamed", "--copy", "project:/src").exits(0).stderr, "")
	b.ownShell("echo changed >project/sub/private")
	b.sh("cat /src/sub/private", "--copy", "project:/src").exits(0).prints("changed\n").says("sending project", ".berthignore", "(8 B)")

	b.sh("cat /tmp/private /src/in/file; touch /src/scratch/x; touch /src/x", "--copy", "project:/src:ro", "--cache", "/src/scratch",
		"--copy", "project/sub/private:/tmp/", "--copy", "project/sub/private:/src/in/file").
		exits(1).prints("changed\nchanged\n").says("/src/x: Read-only")
	b.sh("true", "--copy", "project/renamed:/tmp").exits(2).says("a directory in the image", "write /tmp/")
	b.sh("ls /all/project/renamed; ls /all/home", "--copy", ".:/all").exits(1).prints("/all/project/renamed\n")
	b.do("run", "--copy", "project:/src", b.file(task("a", "echo made >/src/new"), task("b", "cat /src/new"))).exits(0).prints("b | made\n")
}

func (b *berth) testMount() {
	b.ownShell("mkdir bound; printf in >bound/in")
	b.sh("cat /b/in; printf out >/b/out", "--mount", "bound:/b").exits(0).prints("in")
	b.sh("cat /file; rm /b/in", "--mount", "bound:/b:ro", "--mount", "bound/out:/file").exits(1).prints("out").says("Read-only")
	b.userImage("1500")("cat /b/in", "--mount", "bound:/b").exits(0).prints("in")
	equal(b.t, "the bound directory", b.filesIn("bound"), map[string]string{"in": "in", "out": "out"})
	b.ownShell("[ -O bound ]; [ -O bound/in ]; [ -O bound/out ]")
}

func (b *berth) testOutput() {
	const script = `mkdir d; printf 1 >d/f; ln d/f twin; ln -s d/f link; printf 2 >"$(printf -- '-\377\n.')"; mkfifo fifo; chmod 0 d/f d; exit 3`
	want := map[string]string{"d/f": "1", "twin": "1", "link": "-> d/f", "-\xff\n.": "2"}
	b.userImage("1500")(script, "--keep", "/new/out", "-w", "/new/out", "--output", "fetched/first").exits(3)
	equal(b.t, "the output of a job that failed", b.filesIn("fetched/first"), want)
	b.ownShell("[ -O fetched/first/twin ]; cat fetched/first/d/f")

	id := b.jobs()[0].ID
	b.settle()
	b.killServer()
	b.must("job", "cp", id[:len(id)-1], "fetched/again")
	equal(b.t, "the output after a restart", b.filesIn("fetched/again"), want)
	_, err := tar.NewReader(strings.NewReader(b.do("job", "cp", id, "main", "-").exits(0).stdout)).Next()
	check(b.t, err)

	b.ownShell("mkdir code; printf 3 >code/in")
	b.userImage("1500")("cp in out/deep", "--copy", "code:/src", "-w", "/src", "--keep", "/src/out/deep", "--output", "fetched/inside").exits(0)
	equal(b.t, "an output inside a copy", b.filesIn("fetched/inside"), map[string]string{"in": "3"})
}

func (b *berth) testVolumes() {
	type volume struct {
		Name      string
		CachePath string `json:"cache_path"`
		Size      int64  `json:"size_bytes"`
		InUse     bool   `json:"in_use"`
	}
	miller, baker := b.userImage("1500"), b.userImage("1501")
	b.do("volume", "create", "data").exits(0).prints("data\n")
	b.sh("true", "--volume", "data:/d").exits(0)
	miller("echo kept >/d/f; cat /seeded/file", "--volume", "data:/d", "--volume", "made:/seeded").exits(0).prints("image")
	b.sh("cat /other/f /m/file; rm /other/f", "--volume", "data:/other:ro", "--volume", "made:/m").exits(1).prints("kept\nimage").says("Read-only")
	b.sh("true", "--volume", "no good:/d").exits(125).says("cannot name a volume")

	id := b.detach(gate, "--volume", "data:/d")
	running := b.awaitRunning(id, 0)
	b.killServer()
	b.do("volume", "rm", "data").exits(1).says("in use", id)
	if v := read[volume](b, "volume", "get", "data"); !v.InUse || v.Size == 0 {
		b.t.Errorf("a volume with a file and a job is shown as %+v", v)
	}
	b.release(running)
	b.must("job", "wait", id)
	b.do("volume", "rm", "data", "made").exits(0).prints("data\nmade\n")
	b.do("volume", "get", "data").exits(1).says("no volume")
	b.sh("ls /d", "--volume", "data:/d").exits(0).prints("")

	for i, sh := range []func(string, ...string) outcome{b.sh, miller, baker, miller} {
		sh("umask 77; mkdir -p /weights/d; echo >>/weights/d/runs; wc -l </weights/d/runs", "--cache", "/weights/").exits(0).prints(fmt.Sprintln(i + 1))
	}
	for _, v := range read[[]volume](b, "volume", "ls") {
		if v.CachePath == "/weights" {
			b.must("volume", "rm", v.Name)
		}
	}
	b.sh("ls /weights", "--cache", "/weights").exits(0).prints("")
}

func (b *berth) testFiles() {
	for name, test := range map[string]func(*berth){
		"copy": (*berth).testCopy, "mount": (*berth).testMount, "output": (*berth).testOutput, "volumes": (*berth).testVolumes,
	} {
		b.t.Run(name, func(t *testing.T) { test(b.in(t)) })
	}
}

func TestFilesAsRoot(t *testing.T) {
	t.Parallel()
	newBerth(t).testFiles()
}

func TestFilesAsAnOrdinaryUser(t *testing.T) {
	newBerthWith(t, setup{user: newUser(t)}).testFiles()
}

func TestOutputsOfSeveralOps(t *testing.T) {
	t.Parallel()
	b := newBerth(t)
	keeping := func(id, script string) op { return task(id, script).with("output", "/out") }
	id := b.must("run", "-d", b.file(keeping("../a", "printf 1 >/out/f").in("g"), task("none", "true").in("g"),
		keeping("waits", "printf 2 >/out/f; echo up; "+gate).in("g", "../a")))
	b.awaitLog(id, "up")
	b.awaitJob(id, "the first op has ended", func(j jobInfo) bool { return j.Ops[0].Output == "/out" })
	b.do("job", "cp", id, "all").exits(0).says("nothing is kept of waits")
	b.do("job", "cp", id, "waits", "one").exits(1).says("when its op ends")
	b.do("job", "cp", id, "none", "one").exits(1).says("these have one: ../a, waits")
	b.do("job", "cp", id, "-").exits(1).says("name one of")
	b.must("job", "stop", id)
	b.must("job", "cp", id, "all")
	equal(t, "all outputs", b.filesIn("all"), map[string]string{"..%2Fa/f": "1", "waits/f": "2"})
	b.must("job", "cp", id, "waits", "one")
	equal(t, "one output", b.filesIn("one"), map[string]string{"f": "2"})

	b.do("run", "--output", "x", b.file(task("a", "true"))).exits(125).says("nothing to fetch")
	b.do("run", "--output", "x", b.file(keeping("a", "true").with("image", "localhost:1/absent"))).exits(2).says("nothing is kept of a")
	b.write("clash/f/mine", "")
	b.sh("touch /out/f", "--keep", "/out", "--output", "clash").exits(125).says("in the way", "berth job cp "+b.jobs()[0].ID)
}

func TestLinksOfATaskLeadToNoFileOfTheHost(t *testing.T) {
	t.Parallel()
	b := newBerth(t)
	b.write("private/secret", "host")
	b.write("code/f", "")
	private := filepath.Join(b.dir, "private")
	b.sh("cd /out; ln -s "+private+" absolute; ln -s ../private relative; touch f", "--keep", "/out", "--output", "out").exits(0).says("and 1 more")
	equal(t, "an output with links", b.filesIn("out"), map[string]string{"f": ""})
	if archive := b.must("job", "cp", b.jobs()[0].ID, "-"); !strings.Contains(archive, private) || strings.Contains(archive, "secret") {
		t.Error("the tar does not have the link as a link")
	}
	b.sh("rmdir /src/out; ln -s "+private+" /src/out", "--copy", "code:/src", "--keep", "/src/out", "--output", "swapped").exits(2).says("symbolic link")
	equal(t, "an output that became a link", b.filesIn("swapped"), map[string]string{})

	b.sh("ln -s "+private+" /cache/link", "--cache", "/cache").exits(0)
	b.userImage("1500")("echo ran", "--cache", "/cache", "--keep", "/cache/link/new").exits(2).prints("").says("/cache/link/new")
	b.ownShell(`[ -O private ]; [ -O private/secret ]; ls private`).prints("secret\n")
}

func TestVolumeOfTheImageHidesNothingThatIsKept(t *testing.T) {
	t.Parallel()
	b := newBerth(t)
	img := imageWith(t)
	img.Config.Volumes = []string{"/cache/models", "/out/db"}
	b.importImage(busybox, img)
	for range 2 {
		b.sh("mkdir -p /cache/models /out/db; printf x >>/cache/models/f; cp /cache/models/f /out/db", "--cache", "/cache", "--keep", "/out", "--output", "out").exits(0)
	}
	equal(t, "the second output", b.filesIn("out"), map[string]string{"db/f": "xx"})
}

func TestFilesOutliveAKilledServerAndGoWithTheirJob(t *testing.T) {
	t.Parallel()
	b := newBerth(t)
	b.write("code/f", "sent")
	id := b.detach("cat /src/f >>/out/f; rm /src/f; "+gate+"; false", "--copy", "code:/src", "--keep", "/out", "--retries", "1")
	first := b.awaitRunning(id, 0)
	b.killServer()
	check(t, os.RemoveAll(filepath.Join(b.dir, "code")))
	b.release(first)
	awaitExit(t, first.PID)
	b.release(b.awaitJob(id, "it runs again", func(j jobInfo) bool { return j.Attempts == 2 && j.Ops[0].State == "running" }).Ops[0])
	b.do("job", "wait", id).exits(1)
	b.must("job", "cp", id, "out")
	equal(t, "the output of the second attempt", b.filesIn("out"), map[string]string{"f": "sent"})

	b.must("job", "rm", id)
	eventually(t, "the server keeps no file", func() bool {
		left, _ := filepath.Glob(b.home + "/server/blobs/uploads/*/*/*")
		outputs, _ := filepath.Glob(b.home + "/server/blobs/artifacts/*")
		return len(left)+len(outputs) == 0
	})
}

func TestLargeFileStreamsBothWays(t *testing.T) {
	t.Parallel()
	const size = 256 << 20
	b := newBerth(t)
	f, err := os.Create(filepath.Join(b.dir, "large"))
	check(t, err)
	defer f.Close()
	sum := sha256.New()
	_, err = io.CopyN(io.MultiWriter(f, sum), rand.NewChaCha8([32]byte{}), size)
	check(t, err)

	// The peak that wait gives counts that of the forking process, so this asks the living one.
	peak := func(pid int) (kib int) {
		status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
		_, rest, _ := strings.Cut(string(status), "VmHWM:")
		_, _ = fmt.Sscan(rest, &kib)
		return kib
	}
	run, command := b.start("run", "--image", busybox, "--copy", "large:/in", "--keep", "/out", "--output", "out", "--", "cp", "/in", "/out"), 0
	for kib := peak(run.cmd.Process.Pid); kib > 0; kib = peak(run.cmd.Process.Pid) {
		command = kib
		time.Sleep(5 * time.Millisecond)
	}
	run.wait().exits(0)
	b.ownShell("sha256sum <out/in").prints(fmt.Sprintf("%x  -\n", sum.Sum(nil)))
	for who, kib := range map[string]int{"command": command, "server": peak(b.status().PID)} {
		if kib == 0 || kib<<10 > size/2 {
			t.Errorf("the %s took %d KiB of memory", who, kib)
		}
	}
}
