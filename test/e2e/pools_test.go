package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"golang.org/x/sys/unix"

	it "github.com/berth/berth/internal/image/imagetest"
	"github.com/berth/berth/internal/node/download/downloadtest"
)

type poolInfo struct {
	Name      string
	MarketURL string `json:"market_url"`
	Required  []struct{ Kind, Name string }
	Nodes     []struct {
		State       string
		MarketError string `json:"market_error"`
		FreeDisk    int64  `json:"free_disk_bytes"`
		Stock       []struct {
			Name, State, Error string
			TotalBytes         int64 `json:"total_bytes"`
		}
	}
}

func (b *berth) pool() poolInfo {
	b.t.Helper()
	return read[poolInfo](b, "pool", "get", "default")
}

// marks sums the images up, by what follows the registry in their names.
func (b *berth) marks() (all []string) {
	b.t.Helper()
	type image struct {
		Name              string
		Required, Private bool
		Uses              int
	}
	for _, i := range read[[]image](b, "image", "ls") {
		all = append(all, fmt.Sprintf("%s required=%v private=%v uses=%d", filepath.Base(i.Name), i.Required, i.Private, i.Uses))
	}
	return all
}

func requiredList(t *testing.T, images []any, resources ...fields) string {
	text, err := json.Marshal(fields{"required_images": images, "required_remote_resources": resources})
	check(t, err)
	return string(text)
}

func privateEntry(ref, password string) fields {
	return fields{"name": ref, "username": registryUser, "password": password}
}

// wantNowhere looks in the home's files, the server's log and database among
// them, and in what the pool commands print.
func (b *berth) wantNowhere(secrets ...string) {
	b.t.Helper()
	texts := map[string]string{}
	for _, command := range []string{"pool get", "pool get -o json", "pool ls", "pool ls -o json"} {
		texts[command] = b.must(strings.Fields(command)...)
	}
	check(b.t, filepath.WalkDir(b.home, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			data, _ := os.ReadFile(path)
			texts[path] = string(data)
		}
		return nil
	}))
	for where, text := range texts {
		for _, secret := range secrets {
			if strings.Contains(text, secret) {
				b.t.Errorf("%s has the secret %q", where, secret)
			}
		}
	}
}

func TestPoolFetchesAPrivateImageAheadOfWorkAndDropsItWithTheRequirement(t *testing.T) {
	t.Parallel()
	b, r := newBerthWith(t, setup{cold: true}), newRegistry(t)
	img, layer, output := bulky(t)
	ref, _ := r.push("app:1", img)
	requiring := func(entry any) string { return b.write("list.json", requiredList(t, []any{entry})) }

	// A server without an account is an anonymous pull.
	b.do("pool", "set", "-f", requiring(fields{"name": ref, "server": r.host}), "--wait").exits(1).says(ref, "401", "required_images")
	b.do("pool", "set", "-f", requiring(privateEntry(ref, "wrong-Marker")), "--wait").exits(1).says("401")
	b.wantNowhere("wrong-Marker", basicAuth("wrong-Marker"))

	await, resume := r.hold(layer)
	b.do("pool", "set", "default", "-f", requiring(privateEntry(ref, registryPassword))).exits(0).prints("default\n")
	await()
	eventually(t, "the fetch shows progress", func() bool { return b.pool().Nodes[0].Stock[0].TotalBytes > 0 })
	b.killServer()
	resume()
	eventually(t, "the next server has fetched the image", func() bool { return b.pool().Nodes[0].State == "ready" })
	b.do("pool", "get").shows(ref, "[redacted]", "ready")
	b.do("image", "ls").shows("required, private")
	b.wantNowhere(registryPassword, basicAuth(registryPassword))

	b.do("run", "--image", ref).exits(0).prints(output)
	equal(t, "downloads, of which the crash cut one short", r.downloadsOf(layer), 2)
	b.do("image", "rm", ref).exits(1).says("required", "berth pool get")
	b.do("image", "prune", "--all").exits(0).prints("")
	b.do("pool", "prune").exits(0).prints("")
	equal(t, "images", b.marks(), []string{"app:1 required=true private=true uses=2"})

	id := b.must("run", "-d", "--image", ref, "--", "sh", "-c", gate)
	running := b.awaitRunning(id, 0)
	b.must("pool", "set", "--clear")
	equal(t, "images while a job runs", b.marks(), []string{"app:1 required=false private=true uses=3"})
	b.do("run", "--image", ref).exits(2).says("401")
	b.release(running)
	b.do("job", "wait", id).exits(0)
	b.settle()
	equal(t, "images after it", b.images(), nil)
}

func TestMarketRequiresWhatAJobPulledFirstAndIsRememberedWhileItIsDown(t *testing.T) {
	t.Parallel()
	hub, public := downloadtest.NewHuggingFace(t), it.NewRegistry(t, "", "")
	b := newBerthWith(t, setup{cold: true, settings: "hf-endpoint: " + hub.URL + "\nallow-outbound: [127.0.0.1]"})
	weights := string(noise(1 << 20))
	hub.Commit("acme/model", "main", map[string]string{"weights.bin": weights})
	first, other, ahead := public.Host+"/first:1", public.Host+"/other:1", public.Host+"/ahead:1"
	for _, ref := range []string{first, other, ahead} {
		saying(t, ref).Push(t, ref, "", "")
	}
	var list atomic.Value
	list.Store(requiredList(t, []any{first, fields{"name": ahead}}, fields{"type": "HF", "url": "acme/model"}))
	market := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if list.Load() == "" || r.FormValue("key") != "market-Marker" {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
		fmt.Fprint(w, list.Load())
	}))
	t.Cleanup(market.Close)
	for _, ref := range []string{first, first, other} {
		b.must("run", "--image", ref)
	}

	b.must("pool", "set", "--market", market.URL+"/required-resources?key=market-Marker", "--wait")
	equal(t, "market", b.pool().MarketURL, market.URL+"/required-resources")
	b.do("pool", "prune").exits(0).prints(other + "\n")
	equal(t, "images", b.marks(), []string{"ahead:1 required=true private=false uses=1", "first:1 required=true private=false uses=2"})
	sent := hub.Sent()
	model := []fields{{"type": "HF", "repo": "acme/model", "target": "/m"}}
	b.do("run", b.file(task("a", "wc -c </m/weights.bin").with("image", ahead).with("resources", model))).exits(0).shows(fmt.Sprint(len(weights)))
	if again := hub.Sent() - sent; again >= int64(len(weights)) {
		t.Errorf("the job downloaded %d bytes of what the pool had fetched", again)
	}

	list.Store("")
	b.settle()
	b.killServer()
	b.do("pool", "set", "--wait").exits(1).says(market.URL, "503")
	b.do("pool", "prune").exits(0).prints("")
	b.do("run", "--image", first).exits(0).prints(first)
	b.wantNowhere("market-Marker")

	list.Store(requiredList(t, []any{ahead}))
	b.must("pool", "set", "--wait")
	b.do("pool", "prune").exits(0).shows(first, "acme/model")
	equal(t, "images", b.images(), []string{ahead})
	if size := b.diskUse("node/downloads"); size >= int64(len(weights)) {
		t.Errorf("%d bytes of downloads are left", size)
	}
}

func TestDiskPressureEvictsTheLeastRecentlyUsedOfImagesAndDownloads(t *testing.T) {
	t.Parallel()
	const size, floor = 4 << 20, 16 << 20
	disk, err := os.MkdirTemp("", "disk-") // t.TempDir is too long for a socket
	check(t, err)
	check(t, unix.Mount("tmpfs", disk, "tmpfs", 0, "size=128m"))
	t.Cleanup(func() { check(t, errors.Join(unix.Unmount(disk, unix.MNT_DETACH), os.Remove(disk))) })
	hub, public := downloadtest.NewHuggingFace(t), it.NewRegistry(t, "", "")
	b := newBerthWith(t, setup{cold: true})
	b.home = filepath.Join(disk, filepath.Base(b.dir))
	b.node = filepath.Join(b.home, "node")
	b.env = append(b.env, "BERTH_HOME="+b.home)
	check(t, os.Mkdir(b.home, 0o755))
	b.configure(setup{settings: "min-free-disk: 16M\nhf-endpoint: " + hub.URL + "\nallow-outbound: [127.0.0.1]"})
	ref := func(name string) string { return public.Host + "/" + name + ":1" }
	for _, name := range []string{"required", "running", "older", "newer"} {
		imageWith(t, it.Layer{it.File("bulk", name+string(noise(size)))}).Push(t, ref(name), "", "")
		hub.Commit("acme/"+name, "main", map[string]string{"bulk": name + string(noise(size))})
	}
	using := func(name, script string) string {
		return b.file(task("a", script).with("resources", []fields{{"type": "HF", "repo": "acme/" + name, "target": "/m"}}))
	}
	cached := func() (names []string) {
		for _, name := range b.images() {
			names = append(names, strings.TrimPrefix(name, public.Host+"/"))
		}
		return names
	}
	downloaded := func() (names []string) {
		_ = filepath.WalkDir(b.home+"/node/downloads", func(path string, _ fs.DirEntry, _ error) error {
			if data, _ := os.ReadFile(path); filepath.Base(path) == "bulk" && len(data) > size {
				names = append(names, string(data[:len(data)-size]))
			}
			return nil
		})
		slices.Sort(names)
		return slices.Compact(names)
	}
	var ballast int64
	leaveFree := func(free int64) {
		ballast += b.pool().Nodes[0].FreeDisk - free
		check(t, os.WriteFile(disk+"/ballast", make([]byte, ballast), 0o600))
	}

	b.importImage(busybox, imageWith(t))
	b.must("pool", "set", "--wait", "-f", b.write("list.json", requiredList(t, []any{ref("required")}, fields{"type": "HF", "repo": "acme/required"})))
	b.awaitRunning(b.must("run", "-d", "--image", ref("running"), "--", "sh", "-c", gate), 0)
	b.awaitRunning(b.must("run", "-d", using("running", gate)), 0)
	b.must("image", "pull", ref("newer"), ref("older"))
	b.must("run", using("older", "true"))
	eventually(t, "that job has let go", func() bool { return b.status().Allocations == 2 })
	b.must("run", "--image", ref("newer"), "--", "true")
	b.must("run", using("newer", "true"))

	leaveFree(floor - size*3/2)
	eventually(t, "the floor is restored", func() bool { return b.pool().Nodes[0].FreeDisk >= floor })
	equal(t, "images", cached(), []string{"newer:1", "required:1", "running:1", "busybox:latest"})
	equal(t, "downloads", downloaded(), []string{"newer", "required", "running"})

	leaveFree(size)
	eventually(t, "the node has given up", func() bool {
		log, _ := os.ReadFile(filepath.Join(b.home, "server.log"))
		return strings.Contains(string(log), "nothing more can be evicted")
	})
	equal(t, "images", cached(), []string{"required:1", "running:1", "busybox:latest"})
	equal(t, "downloads", downloaded(), []string{"required", "running"})
}

func TestBadPoolInputChangesNothing(t *testing.T) {
	t.Parallel()
	b := newBerth(t)
	b.must("pool", "set", "--image", busybox, "--wait")
	b.do("pool", "set", "-f", b.write("list.yaml", "required_images:\n  - name: app\n    pasword: Marker\n")).exits(1).says("list.yaml:3", "password")
	b.do("pool", "set", "-f", b.write("empty.yaml", "")).exits(1).says("empty", "required_images")
	b.do("pool", "set", "--image", "Not An Image").exits(1).says("required_images[0]")
	b.do("pool", "set", "--clear", "--market", "ftp://127.0.0.1/list").exits(1).says("https://")
	b.do("pool", "get", "gpu").exits(1).says(`"gpu"`, "berth pool ls")
	b.do("pool", "set", "G P U", "--clear").exits(1).says("the name of a pool")
	b.do("pool", "set", "--strategy", "random").exits(1).says("spread or pack")
	b.do("pool", "set", "--default-memory", "512").exits(1).says("give a unit")
	b.do("pool", "set").exits(1).says("--file")
	b.do("image", "rm", "nosuch").exits(1).says("nosuch", "berth image ls")
	pools := read[[]poolInfo](b, "pool", "ls")
	equal(t, "pools", fmt.Sprint(len(pools), " ", pools[0].Name, pools[0].Required), "1 default[{image busybox:latest}]")
}
