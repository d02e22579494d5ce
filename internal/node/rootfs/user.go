package rootfs

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"

	"github.com/moby/sys/user"
	"golang.org/x/sys/unix"
)

const maxAccountFile = 16 << 20

// A User is an account of an image.
type User struct {
	UID, GID uint32
	// Groups includes GID.
	Groups []uint32
	Home   string
}

// LookupUser resolves an image's USER against the image's own account files.
// An empty one is root; a name that they lack is an error.
func (r Root) LookupUser(spec string) (User, error) {
	passwd, err := r.readAccounts("/etc/passwd")
	if err != nil {
		return User{}, err
	}
	group, err := r.readAccounts("/etc/group")
	if err != nil {
		return User{}, err
	}
	found, err := user.GetExecUser(spec, &user.ExecUser{Home: "/"}, bytes.NewReader(passwd), bytes.NewReader(group))
	if err != nil {
		return User{}, fmt.Errorf("the image's USER is %q: %w", spec, err)
	}
	u := User{UID: uint32(found.Uid), GID: uint32(found.Gid), Groups: []uint32{uint32(found.Gid)}, Home: found.Home}
	for _, gid := range found.Sgids {
		u.Groups = append(u.Groups, uint32(gid))
	}
	slices.Sort(u.Groups)
	u.Groups = slices.Compact(u.Groups)
	return u, nil
}

// readAccounts returns nothing for a file that the image lacks.
func (r Root) readAccounts(path string) ([]byte, error) {
	handle, err := r.Locate(path)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ENOTDIR) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	defer handle.Close()
	// Opening a device or a FIFO could hang, or act on the host.
	if info, err := handle.Stat(); err != nil || !info.Mode().IsRegular() || info.Size() > maxAccountFile {
		return nil, errors.Join(fmt.Errorf("the image's %s is not a regular file of at most 16 MiB", path), err)
	}
	file, err := os.Open(HostPath(handle))
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return io.ReadAll(file)
}
