// Package volume makes the directories that a plan's tasks share.
package volume

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/berth/berth/internal/node/rootfs"
)

// Ensure returns the directory, under dir, of the volume with this name, and
// makes it if need be. The name may be any text.
func Ensure(dir, name string) (string, error) {
	sum := sha256.Sum256([]byte(name))
	path := filepath.Join(dir, hex.EncodeToString(sum[:12]))
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return "", err
	}
	err := os.Mkdir(path, 0o755)
	if errors.Is(err, fs.ErrExist) {
		return path, nil
	}
	if err != nil {
		return "", err
	}
	return path, os.Chmod(path, 0o755) // whatever the umask
}

// Seed gives an empty volume the owner, mode and contents that the image has at
// path, as Docker does. A copy that a crash interrupted is made again.
func Seed(volume string, image rootfs.Root, path string) error {
	source, err := image.Locate(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	defer source.Close()
	if info, err := source.Stat(); err != nil || !info.IsDir() {
		return errors.Join(fmt.Errorf("cannot mount a volume at %s, which is a file in the image", path), err)
	}

	// Containers can lock the volume itself, so the lock is a file beside it.
	// While a copy is under way that file is not empty.
	lock, err := os.OpenFile(volume+".seed", os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	defer lock.Close()
	if err := unix.Flock(int(lock.Fd()), unix.LOCK_EX); err != nil {
		return err
	}
	defer func() { _ = unix.Flock(int(lock.Fd()), unix.LOCK_UN) }()
	info, err := lock.Stat()
	if err != nil {
		return err
	}
	target, err := os.OpenRoot(volume)
	if err != nil {
		return err
	}
	defer target.Close()
	if info.Size() == 0 {
		if empty, err := isEmpty(target); err != nil || !empty {
			return err
		}
	}
	if err := lock.Truncate(1); err != nil {
		return err
	}
	c := copier{source: rootfs.HostPath(source), target: target, links: map[uint64]string{}}
	if err := c.copy("."); err != nil {
		return fmt.Errorf("fill the volume at %s from the image: %w", path, err)
	}
	return lock.Truncate(0)
}

func isEmpty(root *os.Root) (bool, error) {
	dir, err := root.Open(".")
	if err != nil {
		return false, err
	}
	defer dir.Close()
	if _, err = dir.Readdirnames(1); errors.Is(err, io.EOF) {
		return true, nil
	}
	return false, err
}

// GiveIfEmpty makes a user the owner of a volume that has nothing in it.
func GiveIfEmpty(volume string, uid, gid int) error {
	root, err := os.OpenRoot(volume)
	if err != nil {
		return err
	}
	defer root.Close()
	if empty, err := isEmpty(root); err != nil || !empty {
		return err
	}
	return root.Chown(".", uid, gid)
}

// MakeDir makes a directory inside a volume, and those above it. What it makes is
// the user's. It fails for what Walk could not enter.
func MakeDir(volume, relative string, uid, gid int) error {
	if relative != "." {
		if err := makeMissing(volume, relative, uid, gid); err != nil {
			return err
		}
	}
	return Walk(volume, relative, func(e Entry) error {
		if !e.Info.IsDir() {
			return errors.New("it is a file")
		}
		return fs.SkipAll
	})
}

func makeMissing(volume, relative string, uid, gid int) error {
	root, err := os.OpenRoot(volume)
	if err != nil {
		return err
	}
	defer root.Close()
	var name string
	for part := range strings.SplitSeq(relative, "/") {
		name = filepath.Join(name, part)
		if _, err := root.Lstat(name); err == nil {
			continue
		}
		if err = root.Mkdir(name, 0o755); err == nil {
			err = root.Lchown(name, uid, gid)
		}
		if err != nil && !errors.Is(err, fs.ErrExist) {
			return err
		}
	}
	return nil
}
