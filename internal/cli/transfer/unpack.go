package transfer

import (
	"archive/tar"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
)

// Unpack merges a tar, whose names and links a container chose, into dir. A file
// of the same name is replaced whole and never written through, and no directory
// is removed. It returns the names of the symbolic links that it has left out,
// because they lead outside.
func Unpack(dir *os.Root, archive io.Reader) (skipped []string, err error) {
	u := unpacker{root: dir, directories: map[string]bool{".": true}, partial: ".berth-" + rand.Text(), buffer: make([]byte, pieceSize)}
	for r := tar.NewReader(archive); ; {
		header, err := r.Next()
		if errors.Is(err, io.EOF) {
			return skipped, nil
		} else if err != nil {
			return skipped, err
		}
		name := strings.TrimSuffix(header.Name, "/")
		switch {
		case !u.placed(name):
			err = errors.New("the name is not inside the output")
		case header.Typeflag == tar.TypeSymlink && !staysInside(name, header.Linkname):
			skipped = append(skipped, name)
		default:
			err = u.create(name, header, r)
		}
		if err != nil {
			return skipped, fmt.Errorf("%.300q: %w", name, err)
		}
	}
}

type unpacker struct {
	root *os.Root
	// directories has the names that are known to be directories, and not links to any.
	directories map[string]bool
	// partial is what a file is called until it is whole.
	partial string
	buffer  []byte
}

func (u *unpacker) placed(name string) bool {
	return name == path.Clean(name) && filepath.IsLocal(name) && u.directories[path.Dir(name)]
}

// staysInside allows ".." only at a target's start, where it climbs through real
// directories. After a name, which may be a link, it could lead anywhere.
func staysInside(name, target string) bool {
	parts := slices.DeleteFunc(strings.Split(target, "/"), func(part string) bool { return part == "" || part == "." })
	for depth := strings.Count(name, "/"); depth > 0 && len(parts) > 0 && parts[0] == ".."; depth-- {
		parts = parts[1:]
	}
	return !path.IsAbs(target) && !slices.Contains(parts, "..")
}

func (u *unpacker) create(name string, header *tar.Header, content io.Reader) (err error) {
	// Its owner can always read and remove what has been fetched.
	mode, partial := fs.FileMode(header.Mode).Perm(), path.Join(path.Dir(name), u.partial)
	if header.Typeflag == tar.TypeDir {
		u.directories[name] = true
		return MakeDir(u.root, name, mode|0o700)
	}
	if info, err := u.root.Lstat(name); err == nil && info.IsDir() {
		return errors.New("a directory of that name is in the way; move it, or fetch to another place")
	}
	switch header.Typeflag {
	case tar.TypeReg:
		if err = u.write(partial, mode|0o400, content); err == nil {
			err = u.root.Chtimes(partial, header.ModTime, header.ModTime)
		}
	case tar.TypeSymlink:
		err = u.root.Symlink(header.Linkname, partial)
	case tar.TypeLink:
		err = u.link(header.Linkname, partial)
	default:
		err = errors.New("it is not a directory, a file or a link")
	}
	if err == nil {
		err = u.root.Rename(partial, name)
	}
	if err != nil || header.Typeflag == tar.TypeLink { // renaming one name of a file to another leaves both
		_ = u.root.Remove(partial)
	}
	return err
}

func (u *unpacker) write(name string, mode fs.FileMode, content io.Reader) error {
	f, err := u.root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return err
	}
	// Without its ReadFrom, which would allocate a buffer for each file.
	_, err = io.CopyBuffer(struct{ io.Writer }{f}, content, u.buffer)
	return errors.Join(err, f.Close())
}

// link gives a file another name, or a copy where the file system has no hard links.
func (u *unpacker) link(target, name string) error {
	info, err := u.root.Lstat(target)
	if err != nil || !info.Mode().IsRegular() || !u.placed(target) {
		return errors.New("it is a hard link to something other than a file of the output")
	}
	if u.root.Link(target, name) == nil {
		return nil
	}
	f, err := u.root.Open(target)
	if err != nil {
		return err
	}
	defer f.Close()
	return u.write(name, info.Mode().Perm(), f)
}

// MakeDir leaves a directory as it is, and puts one in place of anything else.
func MakeDir(root *os.Root, name string, mode fs.FileMode) error {
	if info, err := root.Lstat(name); err == nil {
		if info.IsDir() {
			return nil
		}
		if err := root.Remove(name); err != nil {
			return err
		}
	}
	return root.Mkdir(name, mode)
}
