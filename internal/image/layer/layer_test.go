package layer_test

import (
	"archive/tar"
	"fmt"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	it "github.com/berth/berth/internal/image/imagetest"
)

func TestMergedView(t *testing.T) {
	cfg := it.Layer{it.File("cfg/old", "1"), it.File("cfg/sub/x", "1"), it.File("gone/y", "1")}
	usr := it.Layer{it.File("usr/lib/a", "1"), it.Symlink("lib", "usr/lib")}
	for _, c := range []struct {
		name   string
		layers []it.Layer
		want   string
	}{
		{"markers after files", []it.Layer{cfg, {it.File("cfg/new", "2"), it.Opaque("cfg"), it.Whiteout("gone")}}, "cfg/ cfg/new=2"},
		{"opaque reaches subdirectories", []it.Layer{cfg, {it.File("cfg/sub/z", "2"), it.Opaque("cfg")}}, "cfg/ cfg/sub/ cfg/sub/z=2 gone/ gone/y=1"},
		{"opaque root", []it.Layer{cfg, {it.File("cfg/new", "2"), it.Opaque(".")}}, "cfg/ cfg/new=2"},
		{"whiteout spares its own layer", []it.Layer{cfg, {it.File("gone/z", "2"), it.File("cfg", "2"), it.Whiteout("gone"), it.Whiteout("cfg")}}, "cfg=2 gone/ gone/z=2"},
		{"whiteout of nothing", []it.Layer{{it.Dir("a"), it.Whiteout("a/b"), it.Whiteout("c/d")}}, "a/"},
		{"whiteout under a replaced directory", []it.Layer{cfg, {it.File("cfg", "2"), it.Whiteout("cfg/old")}}, "cfg=2 gone/ gone/y=1"},
		{"removed and made again", []it.Layer{cfg, {it.Whiteout("cfg")}, {it.File("cfg/sub/z", "3")}}, "cfg/ cfg/sub/ cfg/sub/z=3 gone/ gone/y=1"},
		{"replaced within a layer", []it.Layer{cfg, {it.File("cfg", "2"), it.Dir("cfg"), it.File("a/b", "2"), it.File("a", "3"), it.File("a", "4")}}, "a=4 cfg/ gone/ gone/y=1"},
		{"through a lower symlink", []it.Layer{usr, {it.File("lib/b", "2"), it.Whiteout("lib/a")}}, "lib->usr/lib usr/ usr/lib/ usr/lib/b=2"},
		{"opaque through a lower symlink", []it.Layer{usr, {it.File("lib/b", "2"), it.Opaque("lib")}}, "lib->usr/lib usr/ usr/lib/ usr/lib/b=2"},
		{"directory replaces a symlink", []it.Layer{usr, {it.Opaque("lib"), it.File("lib/b", "2"), it.Dir("lib")}}, "lib/ lib/b=2 usr/ usr/lib/ usr/lib/a=1"},
		{"symlink removed later in the archive", []it.Layer{usr, {it.File("lib/b", "2"), it.Whiteout("lib")}}, "lib/ lib/b=2 usr/ usr/lib/ usr/lib/a=1"},
		{"rename by link", []it.Layer{{it.File("a", "1")}, {it.HardLink("b", "a"), it.Whiteout("a")}}, "b=1"},
		{"link to itself", []it.Layer{{it.File("a", "1"), it.HardLink("a", "./a")}}, "a=1"},
		{"link to a symlink", []it.Layer{usr, {it.HardLink("lib64", "lib")}}, "lib->usr/lib lib64->usr/lib usr/ usr/lib/ usr/lib/a=1"},
		{"aufs leftovers", []it.Layer{{it.File(".wh..wh.aufs", ""), it.File(".wh..wh.orph/x", ""), it.Dir(".")}}, ""},
	} {
		t.Run(c.name, func(t *testing.T) {
			if got := listing(t, mount(t, c.layers...)); got != c.want {
				t.Errorf("got  %s\nwant %s", got, c.want)
			}
		})
	}
}

func TestHardLinksAcrossLayers(t *testing.T) {
	root := t.TempDir()
	names, err := build(t, root,
		it.Layer{it.File("a", "original").WithOwner(7, 8).WithMode(0o4711), it.HardLink("b", "a"), it.File("c", "other")},
		it.Layer{it.Whiteout("a")},
		it.Layer{it.HardLink("c", "b"), it.HardLink("deep/er/d", "b")})
	must(t, err)
	merged := it.Mount(t, root, names)
	if got, want := listing(t, merged), "b=original c=original deep/ deep/er/ deep/er/d=original"; got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
	if b, d := stat(t, merged+"/b"), stat(t, merged+"/deep/er/d"); b.Ino != d.Ino || d.Nlink != 3 || d.Uid != 7 || d.Mode&0o7777 != 0o4711 {
		t.Errorf("b and d are not one file as it was:\n%+v\n%+v", b, d)
	}
	if n := stat(t, root+"/layer0/b").Nlink; n != 2 {
		t.Errorf("the shared lower layer changed: b has %d links", n)
	}
}

func TestAttributes(t *testing.T) {
	// cap_net_raw+ep, in revision 2 of the kernel's format.
	capability := "\x01\x00\x00\x02\x00\x20" + strings.Repeat("\x00", 14)
	device := it.Node("null", tar.TypeChar, 0o666)
	device.Devmajor, device.Devminor = 1, 3
	merged := mount(t, it.Layer{
		it.Dir("home").WithOwner(1500, 1600).WithMode(0o2750).WithXattr("user.dir", "kept"),
		it.File("home/file", "").WithMode(0),
		it.Dir("tmp").WithMode(0o1777),
		it.File("ping", "x").WithOwner(3, 4).WithMode(0o6755).WithXattr("security.capability", capability).WithXattr("user.note", "hello"),
		it.Symlink("link", "ping").WithOwner(5, 6).WithXattr("user.refused", "x"),
		it.Node("fifo", tar.TypeFifo, 0o640), device, it.HardLink("null2", "null"),
	}, it.Layer{it.File("home/new/file", "")})

	for name, want := range map[string]string{
		"home": "42750 1500:1600", "home/file": "100000 0:0", "home/new": "40755 0:0", "tmp": "41777 0:0",
		"ping": "106755 3:4", "link": "120777 5:6", "fifo": "10640 0:0",
	} {
		st := stat(t, merged+"/"+name)
		if got := fmt.Sprintf("%o %d:%d", st.Mode, st.Uid, st.Gid); got != want {
			t.Errorf("%s is %s, want %s", name, got, want)
		}
		if name != "home/new" && st.Mtim.Sec != it.ModTime {
			t.Errorf("%s has time %d, want %d", name, st.Mtim.Sec, it.ModTime)
		}
	}
	for _, x := range [][3]string{{"ping", "security.capability", capability}, {"ping", "user.note", "hello"}, {"home", "user.dir", "kept"}} {
		buf := make([]byte, 64)
		if n, err := unix.Getxattr(merged+"/"+x[0], x[1], buf); err != nil || string(buf[:n]) != x[2] {
			t.Errorf("%s of %s = %q, %v", x[1], x[0], buf, err)
		}
	}
	if it.InUserNamespace() {
		if _, err := os.Lstat(merged + "/null2"); !os.IsNotExist(err) {
			t.Errorf("device in a user namespace: %v, want it left out", err)
		}
	} else if st := stat(t, merged+"/null2"); st.Mode != unix.S_IFCHR|0o666 || st.Rdev != unix.Mkdev(1, 3) {
		t.Errorf("device is %+v", st)
	}
}

func TestArchiveCannotSteerOverlayfs(t *testing.T) {
	merged := mount(t, it.Layer{it.File("a/kept", "1"), it.File("b/other", "1")}, it.Layer{
		it.Dir("a").WithXattr("trusted.overlay.opaque", "y").WithXattr("user.overlay.opaque", "y"),
		it.Dir("c").WithXattr("trusted.overlay.redirect", "/b").WithXattr("user.overlay.redirect", "/b"),
	})
	if got, want := listing(t, merged), "a/ a/kept=1 b/ b/other=1 c/"; got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}

func TestBadEntriesAreNamed(t *testing.T) {
	for want, l := range map[string]it.Layer{
		`"/b": hard link to "/never", which is not`: {it.HardLink("b", "never")},
		`"/b": hard link to "/a": is a directory`:   {it.Dir("a"), it.HardLink("b", "a")},
		`"/a/b": not a directory`:                   {it.File("a", ""), it.File("a/b", "")},
		`"/a/b": too many levels`:                   {it.Symlink("a", "a"), it.File("a/b", "")},
		`"a/.wh...": the whiteout names no file`:    {it.File("a/.wh...", "")},
		`"a": owner 4294967296:0 is out of range`:   {it.File("a", "").WithOwner(1<<32, 0)},
	} {
		if _, err := build(t, t.TempDir(), l); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("error = %v, want %s", err, want)
		}
	}
}
