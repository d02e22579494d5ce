package e2e

import (
	"os"
	"testing"

	it "github.com/berth/berth/internal/image/imagetest"
)

type imageInfo struct {
	Name, Namespace string
	Nodes           []string
}

func word(flags ...string) []string {
	return append(append([]string{"run", "--image", "app"}, flags...), "--", "cat", "/word")
}

func TestImportReachesOnlyTheNodesThatNeedIt(t *testing.T) {
	t.Parallel()
	c := newCluster(t, "")
	c.importImage("app", saying(t, "one"))
	c.do("image", "pull", "app").exits(1).says("no node is connected")
	c.join("near")
	c.join("far", "--pool", "far")
	copies := func() []string { return read[[]imageInfo](c.berth, "image", "ls")[0].Nodes }
	c.do(word()...).exits(0).prints("one")
	equal(t, "copies", copies(), []string{"near"})

	c.importImage("app", saying(t, "two"))
	c.do(word("--pool", "far")...).exits(0).prints("two")
	broken := imageWith(t, it.Layer{it.HardLink("link", "never/there")})
	c.feed(broken.OCILayout(t, "app"), "image", "import", "-", "app").exits(1).says("never/there")
	c.killServer()
	c.awaitNodeState("near", "ready")
	c.awaitNodeState("far", "ready")
	c.do(word()...).exits(0).prints("two")

	c.must("image", "rm", "app", "--node", "far")
	equal(t, "copies", copies(), []string{"near"})
	equal(t, "far's images", read[[]imageInfo](c.berth, "image", "ls", "--node", "far"), []imageInfo{})
	c.must("pool", "set", "far", "--image", "app", "--wait")
	c.importImage("app", saying(t, "three"))
	eventually(t, "the pool has the new image", func() bool { return len(copies()) == 2 })
	c.do("image", "rm", "app").exits(1).says("required")

	c.must("pool", "set", "far", "--clear")
	c.do("image", "prune", "--all").exits(0).prints("app:latest\nbusybox:latest\n")
	df := c.df()
	if df.Server.use("imports") != 0 || df.Nodes[0].use("images") > 100<<10 || df.Nodes[1].use("images") > 100<<10 {
		t.Errorf("something is left: %+v", df)
	}
}

func TestImportThatAQueuedJobNamesIsNotRemoved(t *testing.T) {
	t.Parallel()
	b := newBerth(t)
	b.must("node", "cordon", "local")
	id := b.detach("true")
	b.do("image", "rm", busybox).exits(1).says("in use")
	b.do("image", "prune", "--all").exits(0).prints("")
	b.do("pool", "prune").exits(0).shows(busybox) // only the node's copy
	b.must("node", "uncordon", "local")
	b.do("job", "wait", id).exits(0)
}

func TestImageThatAnEarlierOpNamesMayBeAnImport(t *testing.T) {
	t.Parallel()
	b := newBerth(t)
	b.importImage("localhost:1/late", saying(t, "late"))
	b.must("pool", "prune")
	choose := task("a", "echo localhost:1/late")
	choose["results"] = fields{"image": "localhost.*late"}
	b.do("run", b.file(choose, task("b", "cat /word").with("image", "%%ops.a.results.image%%"))).exits(0).shows("b | late")
}

func TestTenantsImportIsItsOwn(t *testing.T) {
	t.Parallel()
	o := newOffice(t)
	o.importImage("app", saying(t, "for all"))
	editor := o.loggedIn(o.address)
	editor.do("image", "rm", "app").exits(1).says("platform admin")
	editor.importImage("app", saying(t, "own"))
	editor.do(word()...).exits(0).prints("own")
	o.do("image", "ls").exits(0).shows("imported for default")
	editor.do("df").exits(1).says("platform admin")
	editor.do("image", "prune", "--all").exits(0).prints("app:latest\n")
	editor.do(word()...).exits(0).prints("for all")
}

func TestOpStartsWithoutTheServerIfItsImportIsThereAndElseWaits(t *testing.T) {
	t.Parallel()
	c := newCluster(t, "")
	c.importImage("absent", saying(t, "absent"))
	a := c.join("one")
	c.importImage("present", saying(t, "present"))
	id := c.must("run", "-d", "--volume", "shared:/shared", c.file(task("a", gate),
		task("b", "cp /word /shared").with("image", "present"), task("c", "cat /word").with("image", "absent")))
	running := c.awaitRunning(id, 0)
	c.killServer()
	c.release(running)
	eventually(t, "the second op has run", func() bool {
		text, _ := os.ReadFile(a.node + "/files/volumes/default/shared/data/word")
		return string(text) == "present"
	})
	c.do("job", "wait", id).exits(0)
	c.do("job", "logs", id).shows("absent")
}
