package e2e

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/berth/berth/test/testbed"
)

// noting starts a job that first adds its name to a ledger, in a volume of its pool's one node.
func (b *berth) noting(pool, name, script string, flags ...string) string {
	b.t.Helper()
	return b.detach("echo "+name+" >>/ledger/runs; "+script, append(flags, "--pool", pool, "--volume", "ledger-"+pool+":/ledger")...)
}

// runs reads the ledgers from the nodes' disks, and sorts the names.
func runs(agents ...*agent) string {
	var names []string
	for _, a := range agents {
		check(a.t, filepath.WalkDir(filepath.Join(a.node, "files"), func(path string, entry fs.DirEntry, err error) error {
			if err != nil || entry.Name() != "runs" {
				return err
			}
			text, err := os.ReadFile(path)
			names = append(names, strings.Fields(string(text))...)
			return err
		}))
	}
	slices.Sort(names)
	return strings.Join(names, " ")
}

func TestAfterARestoreToPostgresAndS3AgentsRejoinAndNoJobRunsTwice(t *testing.T) {
	t.Parallel()
	c, s3, database := newCluster(t, ""), testbed.NewSeaweed(t), testbed.NewPostgres(t).NewDatabase(t)
	old, blank := c.berth, newBerthWith(t, setup{cold: true, settings: "no-node: true\nlisten: " + c.address +
		"\ndatabase: " + database + "\nblob-store: s3://private/berth\nblob-endpoint: " + s3.URL})
	blank.env = append(blank.env, s3.Environment(t)...)
	old.write("src/file", "uploaded\n")
	main, frozen := c.join("main"), c.join("frozen", "--pool", "other")

	ended := old.noting("default", "ended", "cat /src/file; cp /src/file /out", "--copy", "src:/src", "--keep", "/out")
	old.do("job", "wait", ended).exits(0)
	old.settle()
	goesOn, stopped := old.noting("default", "goes-on", "echo before; "+gate+"; echo after"), old.noting("default", "stopped", gate)
	endsSince, endsInOutage := old.noting("default", "ends-since", gate, "--retries", "2"), old.noting("default", "ends-in-outage", gate+"; exit 3", "--retries", "2")
	retried := old.noting("default", "retried", "[ $(grep -c retried /ledger/runs) = 2 ] || { "+gate+"; exit 1; }", "--retries", "2")
	graph := old.must("run", "-d", old.file(task("first", gate), task("second", gate)))
	ops := map[string]opInfo{}
	for _, id := range []string{goesOn, stopped, endsSince, endsInOutage, retried, graph} {
		ops[id] = old.awaitRunning(id, 0)
	}
	old.must("node", "cordon", "main")
	old.release(ops[retried])
	old.awaitJob(retried, "it is due a retry", func(j jobInfo) bool { return j.State == "queued" })
	queued := old.noting("default", "queued", "true")
	frozen.process.signal(syscall.SIGSTOP)
	placed := old.noting("other", "placed", "true")
	equal(t, "the node of the job that has not begun", old.job(placed).Node, "frozen")

	file := filepath.Join(old.dir, "cluster.backup")
	old.do("server", "backup", file).exits(0).prints("").says("it holds logs", "leaves out the key", "volumes")

	frozen.process.signal(syscall.SIGCONT)
	old.must("node", "uncordon", "main")
	old.release(ops[endsSince])
	old.release(ops[graph])
	for _, id := range []string{endsSince, retried, queued, placed} {
		old.do("job", "wait", id).exits(0)
	}
	second, unknown := old.awaitRunning(graph, 1), old.awaitRunning(old.noting("default", "unknown", gate), 0)
	eventually(t, "only running jobs are on the nodes", func() bool { return old.status().Allocations == 5 })
	const once = "ended ends-in-outage ends-since goes-on placed queued retried retried stopped unknown"
	eventually(t, "the runs are "+once, func() bool { return runs(main, frozen) == once })
	old.killServer()
	old.release(ops[endsInOutage])
	awaitExit(t, ops[endsInOutage].PID)

	blank.do("server", "restore", file).exits(1).says("--key-file")
	blank.do("server", "restore", file, "--resume").exits(1).says("no server ran")
	blank.do("server", "restore", file, "--key-file", filepath.Join(old.home, "server", "berth.key")).exits(0).says("s3://private/berth", "unfinished jobs (8)")
	c.berth = blank
	for id, reason := range map[string]string{queued: "when it was queued", retried: "when it was due a retry", placed: "no record of it", endsSince: "no record of it"} {
		blank.do("job", "wait", id).exits(125)
		contains(t, "the reason", blank.job(id).Reason, "unknown", "restored", reason)
	}
	blank.do("job", "wait", endsInOutage).exits(3)
	contains(t, "the reason", blank.job(endsInOutage).Reason, "not retried")
	awaitExit(t, unknown.PID)

	equal(t, "the op that began after the backup", blank.awaitRunning(graph, 1).PID, second.PID)
	equal(t, "the op that ended after the backup", blank.job(graph).Ops[0].State, "succeeded")
	blank.release(second)
	blank.release(ops[goesOn])
	blank.do("job", "wait", graph).exits(0)
	blank.do("job", "wait", goesOn).exits(0)
	blank.must("job", "stop", "--kill", stopped)
	blank.do("job", "wait", stopped).exits(130)
	blank.settle()
	blank.do("job", "logs", goesOn).prints("before\nafter\n")
	blank.do("job", "logs", ended).prints("uploaded\n")
	blank.must("job", "cp", ended, "fetched")
	if found, _ := filepath.Glob(blank.dir + "/fetched/file"); len(found) != 1 {
		t.Error("the artifact has not come back")
	}

	// A new node needs the image from the bucket, and the job needs the upload.
	blank.must("node", "uncordon", "main")
	c.join("new", "--pool", "new")
	blank.write("src/file", "uploaded\n")
	equal(t, "stderr about an upload that the server has", strings.Contains(blank.sh("cat /src/file", "--copy", "src:/src", "--pool", "new").exits(0).prints("uploaded\n").stderr, "sending"), false)
	blank.sh("true").exits(0)
	equal(t, "the runs", runs(main, frozen), once)
	equal(t, "bytes of blobs on the new server's disk", blank.diskUse("server/blobs"), 0)

	// The bucket is this cluster's now.
	stranger := newCLI(t, setup{})
	stranger.env = append(stranger.env, s3.Environment(t)...)
	bucket := []string{"--blob-store", "s3://private/berth", "--blob-endpoint", s3.URL}
	stranger.do(append([]string{"server", "--no-node"}, bucket...)...).exits(1).says("another cluster")
	stranger.do("server", "--no-node", "--database", database).exits(1).says("key file")
	check(t, os.RemoveAll(filepath.Join(stranger.home, "server")))
	blank.must("server", "backup", file, "--with-key", "--no-blobs")
	stranger.do(append([]string{"server", "restore", file}, bucket...)...).exits(1).says("--reuse-blob-store")
	stranger.do("server", "restore", file, "--database", database).exits(1).says("never overwrites")
}

func TestStoppedServerMovesWithItsQueue(t *testing.T) {
	t.Parallel()
	old, moved := newBerth(t), newBerthWith(t, setup{cold: true})
	old.feed([]byte("hunter2"), "secret", "create", "word").exits(0)
	old.must("node", "cordon", "local")
	id := old.detach(`[ "$WORD" = "hunter$((1+1))" ]`, "--secret", "WORD=word")
	old.must("server", "stop")
	backup := old.do("server", "backup", "-", "--with-key").exits(0).says("every secret").stdout
	old.do("server", "status").exits(1)

	moved.feed([]byte(backup), "server", "restore", "-", "--check").exits(0).says("is whole", "stopped server", "unfinished jobs: 1")
	moved.feed([]byte(backup[:len(backup)/2]), "server", "restore", "-").exits(1).says("cut short")
	moved.do("server", "restore", moved.write("notes.txt", "some other file")).exits(1).says("not a backup")
	moved.do("server", "backup", "nothing").exits(1).says("no cluster")
	if left, _ := filepath.Glob(moved.dir + "/nothing*"); len(left) > 0 {
		t.Errorf("a failed backup left %v", left)
	}
	moved.feed([]byte(backup), "server", "restore", "-", "--resume").exits(0).says("go on as after a restart")
	moved.must("node", "uncordon", "local")
	moved.do("job", "wait", id).exits(0)
	moved.feed([]byte(backup), "server", "restore", "-").exits(1).says("never overwrites")
}

func TestOldJobsGoWithAllThatTheyHave(t *testing.T) {
	t.Parallel()
	b := newBerth(t)
	b.write("src/file", "uploaded")
	b.sh("cat /src/file; cp /src/file /out", "--copy", "src:/src", "--keep", "/out").exits(0)
	running := b.detach("echo alive; " + gate)
	b.awaitRunning(running, 0)
	b.killServer()
	b.write("home/server/blobs/logs/orphan.1/0", "left by a crash")

	b.do("server", "--retention", "0").exits(1).says("90d", "forever")
	b.configure(setup{settings: "retention: [forever, default=1s]"})
	eventually(t, "only the running job is left", func() bool {
		return len(b.jobs()) == 1 && b.diskUse("server/blobs/logs")+b.diskUse("server/blobs/artifacts")+b.diskUse("server/blobs/uploads") == 0
	})
	b.do("job", "logs", running).prints("alive\n")
	b.sh("true").exits(0) // its image stays
	b.must("server", "stop")
	b.configure(setup{})
}
