// Package imagetest makes images for tests, in memory, and hands them over as
// archives or through a registry.
package imagetest

import (
	"archive/tar"
	"bytes"
	"maps"
	"os"
	"os/exec"
	"path"
	"strings"
	"testing"
	"time"
)

// ModTime is the modification time that entries start with, in Unix seconds.
const ModTime = 1_600_000_000

// An Entry is a member of a layer. Its size is that of Content.
type Entry struct {
	tar.Header
	Content string
}

// Node returns an entry of any type, owned by root.
func Node(name string, typeflag byte, mode int64) Entry {
	return Entry{Header: tar.Header{Name: name, Typeflag: typeflag, Mode: mode, ModTime: time.Unix(ModTime, 0)}}
}

// File returns a regular file with mode 0644.
func File(name, content string) Entry {
	e := Node(name, tar.TypeReg, 0o644)
	e.Content = content
	return e
}

// Dir returns a directory with mode 0755.
func Dir(name string) Entry { return Node(name+"/", tar.TypeDir, 0o755) }

// Symlink returns a symbolic link.
func Symlink(name, target string) Entry {
	e := Node(name, tar.TypeSymlink, 0o777)
	e.Linkname = target
	return e
}

// HardLink returns another name for target, which is a path from the image's root.
func HardLink(name, target string) Entry {
	e := Node(name, tar.TypeLink, 0o644)
	e.Linkname = target
	return e
}

// Whiteout returns the marker that removes name from the lower layers.
func Whiteout(name string) Entry { return File(path.Join(path.Dir(name), ".wh."+path.Base(name)), "") }

// Opaque returns the marker that empties dir in the lower layers.
func Opaque(dir string) Entry { return File(path.Join(dir, ".wh..wh..opq"), "") }

// WithMode returns e with other permission bits.
func (e Entry) WithMode(mode int64) Entry {
	e.Mode = mode
	return e
}

// WithOwner returns e with another owner.
func (e Entry) WithOwner(uid, gid int) Entry {
	e.Uid, e.Gid = uid, gid
	return e
}

// WithXattr returns e with one more extended attribute.
func (e Entry) WithXattr(name, value string) Entry {
	records := map[string]string{"SCHILY.xattr." + name: value}
	maps.Copy(records, e.PAXRecords)
	e.PAXRecords = records
	return e
}

// A Layer is entries in the order of the archive.
type Layer []Entry

// Tar returns the layer as a tar archive, which also serves as a root file system.
func (l Layer) Tar(t testing.TB) []byte {
	t.Helper()
	var buf bytes.Buffer
	w := tar.NewWriter(&buf)
	for _, e := range l {
		e.Size = int64(len(e.Content))
		check(t, w.WriteHeader(&e.Header))
		_, err := w.Write([]byte(e.Content))
		check(t, err)
	}
	check(t, w.Close())
	return buf.Bytes()
}

// Busybox returns a small system: the machine's static busybox with its
// applets in /bin, the users root and nobody, /root and /tmp.
func Busybox(t testing.TB) Layer {
	t.Helper()
	const program = "/bin/busybox"
	binary, err := os.ReadFile(program)
	if err != nil {
		t.Fatalf("%v; install the package busybox-static", err)
	}
	applets, err := exec.Command(program, "--list").Output()
	check(t, err)
	l := Layer{
		Dir("bin"), Dir("etc"), Dir("root").WithMode(0o700), Dir("tmp").WithMode(0o1777),
		File("etc/passwd", "root:x:0:0:root:/root:/bin/sh\nnobody:x:65534:65534:nobody:/:/bin/false\n"),
		File("etc/group", "root:x:0:\nnogroup:x:65534:\n"),
		File("bin/busybox", string(binary)).WithMode(0o755),
	}
	for applet := range strings.FieldsSeq(string(applets)) {
		if applet != "busybox" {
			l = append(l, Symlink("bin/"+applet, "busybox"))
		}
	}
	return l
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
