package layer_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path"
	"slices"
	"strings"
	"testing"

	it "github.com/berth/berth/internal/image/imagetest"
)

func randomPath(rng *rand.Rand, parts ...string) string {
	picked := make([]string, 1+rng.IntN(3))
	for i := range picked {
		picked[i] = parts[rng.IntN(len(parts))]
	}
	return strings.Join(picked, "/")
}

// A model maps paths to contents; a directory's is "/".
type model map[string]string

func (m model) empty(dir string) {
	maps.DeleteFunc(m, func(p, _ string) bool { return strings.HasPrefix(p, dir+"/") })
}

func (m model) put(name, content string) {
	if content != "/" {
		m.empty(name)
	}
	m[name] = content
	for dir := path.Dir(name); dir != "."; dir = path.Dir(dir) {
		m[dir] = "/"
	}
}

func (m model) blocked(name string) bool {
	dir := path.Dir(name)
	return dir != "." && (m[dir] != "" && m[dir] != "/" || m.blocked(dir))
}

func (m model) String() string {
	var items []string
	for name, content := range m {
		if content != "/" {
			name += "="
		}
		items = append(items, name+content)
	}
	slices.Sort(items)
	return strings.Join(items, " ")
}

// randomLayer applies a layer to m the plain way, removals first, and returns
// it with its markers at random places.
func randomLayer(rng *rand.Rand, m model) it.Layer {
	var markers, files it.Layer
	for range rng.IntN(3) {
		name := randomPath(rng, "a", "b")
		m.empty(name)
		if rng.IntN(2) == 0 {
			delete(m, name)
			markers = append(markers, it.Whiteout(name))
		} else {
			markers = append(markers, it.Opaque(name))
		}
	}
	own := model{}
	add := func(name, content string) {
		if own.blocked(name) {
			return
		}
		own.put(name, content)
		m.put(name, content)
		if content == "/" {
			files = append(files, it.Dir(name))
		} else {
			files = append(files, it.File(name, content))
		}
	}
	for _, marker := range markers {
		if dir, opaque := strings.CutSuffix(marker.Name, "/.wh..wh..opq"); opaque {
			add(dir, "/")
		}
	}
	fixed := len(files)
	for range rng.IntN(6) {
		add(randomPath(rng, "a", "b"), []string{"/", fmt.Sprint(rng.IntN(100))}[rng.IntN(2)])
	}
	for _, marker := range markers {
		// An opaque marker implies its directory, so it cannot follow what replaces that.
		last := len(files)
		if strings.HasSuffix(marker.Name, ".opq") && slices.ContainsFunc(files, func(e it.Entry) bool {
			return e.Content != "" && strings.HasPrefix(marker.Name, e.Name+"/")
		}) {
			last = fixed
		}
		files = slices.Insert(files, rng.IntN(last+1), marker)
	}
	return files
}

func TestOverlayAgreesWithPlainApplication(t *testing.T) {
	for seed := range uint64(60) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			rng, m := rand.New(rand.NewPCG(seed, 0)), model{}
			layers := []it.Layer{randomLayer(rng, m), randomLayer(rng, m), randomLayer(rng, m)}
			if got := listing(t, mount(t, layers...)); got != m.String() {
				t.Errorf("got  %s\nwant %s", got, m)
			}
		})
	}
}

func TestNoEntryReachesOutside(t *testing.T) {
	for seed := range uint64(100) {
		rng := rand.New(rand.NewPCG(seed, 1))
		// Deep enough for any run of ".." to stay within the test's directory.
		outside := t.TempDir()
		root := outside + strings.Repeat("/d", 6)
		must(t, os.MkdirAll(root, 0o700))
		victim := root + "/victim"
		must(t, os.WriteFile(victim, []byte("secret"), 0o600))
		before, tree := stat(t, victim), listing(t, outside)

		targets := []string{"..", "../..", "../victim", root, victim, "a", "a/victim", "b/victim"}
		layers := make([]it.Layer, 2)
		for i := range 8 {
			name, target := randomPath(rng, "a", "a", "b", "victim", ".."), targets[rng.IntN(len(targets))]
			choices := it.Layer{
				it.Symlink(name[:1], target), it.Symlink(name, target), it.File(name, "x"), it.File(target, "x"),
				it.Dir(name).WithOwner(9, 9), it.Whiteout(name), it.Opaque(name), it.HardLink(name, target),
			}
			layers[i/4] = append(layers[i/4], choices[rng.IntN(len(choices))])
		}
		_, _ = build(t, root, layers...) // refusing is as good as confining

		if strings.Count(listing(t, outside), "secret") != 1 {
			t.Fatalf("seed %d: a layer got the victim's content", seed)
		}
		must(t, os.RemoveAll(root+"/layer0"))
		must(t, os.RemoveAll(root+"/layer1"))
		after := stat(t, victim)
		if got := listing(t, outside); got != tree || after.Ctim != before.Ctim || stat(t, root).Uid != 0 {
			t.Fatalf("seed %d: the outside changed: %s", seed, got)
		}
	}
}
