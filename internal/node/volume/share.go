package volume

import (
	"io/fs"
	"os"

	"golang.org/x/sys/unix"

	"github.com/berth/berth/internal/node/rootfs"
)

// Share lets a user do with all in a volume what its owner can. What is root's
// becomes the user's and keeps its mode, as root needs no permission. What is
// another user's must stay so, and is opened to everybody.
func Share(volume string, uid, gid int) error {
	return Walk(volume, ".", func(e Entry) error {
		switch owner, mode := int(e.Stat().Uid), e.Info.Mode(); {
		case owner == 0:
			return unix.Fchownat(int(e.handle.Fd()), "", uid, gid, unix.AT_EMPTY_PATH)
		case owner == uid || mode&fs.ModeSymlink != 0:
			return nil
		default:
			owners := mode & 0o700
			return os.Chmod(rootfs.HostPath(e.handle), mode.Perm()|owners>>3|owners>>6)
		}
	})
}
