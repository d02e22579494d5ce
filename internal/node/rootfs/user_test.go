package rootfs_test

import (
	"errors"
	"os"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/sys/unix"

	"github.com/berth/berth/internal/node/rootfs"
)

func TestUserIsLookedUpInTheImagesOwnFiles(t *testing.T) {
	dir := t.TempDir()
	err := errors.Join(
		os.Mkdir(dir+"/etc", 0o755),
		os.WriteFile(dir+"/accounts", []byte("root:x:0:0::/root:\napp:x:10:20::/app:\n"), 0o644),
		os.Symlink("/accounts", dir+"/etc/passwd"), // absolute within the image
		os.WriteFile(dir+"/etc/group", []byte("app:x:20:app\nvideo:x:5:app\n"), 0o644),
	)
	if err != nil {
		t.Fatal(err)
	}
	app := rootfs.User{UID: 10, GID: 20, Groups: []uint32{5, 20}, Home: "/app"}
	for spec, want := range map[string]rootfs.User{
		"":          {Groups: []uint32{0}, Home: "/root"},
		"app":       app,
		"10":        app,
		"app:video": {UID: 10, GID: 5, Groups: []uint32{5}, Home: "/app"},
		"77":        {UID: 77, Groups: []uint32{0}, Home: "/"},
		"77:88":     {UID: 77, GID: 88, Groups: []uint32{88}, Home: "/"},
	} {
		got, err := rootfs.Root(dir).LookupUser(spec)
		if diff := cmp.Diff(want, got); diff != "" || err != nil {
			t.Errorf("USER %q: %v (-want +got):\n%s", spec, err, diff)
		}
	}
	for _, spec := range []string{"nobody", "app:nogroup", "-1", "4294967296"} {
		if got, err := rootfs.Root(dir).LookupUser(spec); err == nil || !strings.Contains(err.Error(), spec) {
			t.Errorf("USER %q gives %+v, %v; want an error that names it", spec, got, err)
		}
	}
}

func TestAccountFilesMayBeMissingButNotSpecial(t *testing.T) {
	dir := t.TempDir()
	if got, err := rootfs.Root(dir).LookupUser(""); err != nil || got.UID != 0 || got.Home != "/" {
		t.Errorf("in an empty image: %+v, %v", got, err)
	}
	if err := errors.Join(os.Mkdir(dir+"/etc", 0o755), unix.Mkfifo(dir+"/etc/passwd", 0o644)); err != nil {
		t.Fatal(err)
	}
	if _, err := rootfs.Root(dir).LookupUser(""); err == nil || !strings.Contains(err.Error(), "not a regular file") {
		t.Errorf("with a FIFO for /etc/passwd: %v", err)
	}
}
