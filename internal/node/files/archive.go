package files

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/berth/berth/internal/model"
	"github.com/berth/berth/internal/node/volume"
)

// maxHoles bounds the zeros that an archive spells out for sparse files, which
// cost a container nothing to make.
const maxHoles = 1 << 30

// Archive writes a tar of the directory relative inside dir, which running
// containers may be changing. It is empty if there is no such directory. Links are
// stored as links; devices, FIFOs, sockets, owners and setuid bits are left out.
func Archive(w io.Writer, dir, relative string) error {
	a := archiver{tar: tar.NewWriter(w), links: map[inode]string{}, buffer: make([]byte, 256<<10)}
	if err := volume.Walk(dir, relative, a.add); err != nil {
		return err
	}
	return a.tar.Close()
}

type inode struct{ device, number uint64 }

type archiver struct {
	tar *tar.Writer
	// links has the first name of each file that has several.
	links  map[inode]string
	holes  int64
	buffer []byte
}

func (a *archiver) add(e volume.Entry) (err error) {
	if e.Name == "." {
		if !e.Info.IsDir() {
			return errors.New("it is a file, not a directory")
		}
		return nil
	}
	header := &tar.Header{Name: e.Name, Mode: int64(e.Info.Mode().Perm()), ModTime: e.Info.ModTime().Truncate(time.Second)}
	id := inode{e.Stat().Dev, e.Stat().Ino}
	switch kind := e.Info.Mode().Type(); {
	case kind == fs.ModeDir:
		header.Typeflag, header.Name = tar.TypeDir, e.Name+"/"
	case kind == fs.ModeSymlink:
		header.Typeflag = tar.TypeSymlink
		if header.Linkname, err = e.Readlink(); err != nil {
			return fmt.Errorf("read the link %q: %w", e.Name, err)
		}
	case kind != 0:
		return nil
	case e.Stat().Nlink > 1 && a.links[id] != "":
		header.Typeflag, header.Linkname = tar.TypeLink, a.links[id]
	default:
		if e.Stat().Nlink > 1 {
			a.links[id] = e.Name
		}
		header.Typeflag, header.Size = tar.TypeReg, e.Info.Size()
		if err := a.addFile(header, e); err != nil {
			return fmt.Errorf("%q: %w", e.Name, err)
		}
		return nil
	}
	return a.tar.WriteHeader(header)
}

// addFile stores as many bytes as the file had when it was found.
func (a *archiver) addFile(header *tar.Header, e volume.Entry) error {
	f, err := e.Open()
	if err != nil {
		return err
	}
	defer f.Close()
	if e.Stat().Blocks*blockSize < header.Size { // sparse, or compressed by the file system
		holes := countHoles(f, header.Size)
		if holes > maxHoles-a.holes {
			return fmt.Errorf("the holes in sparse files come to more than %s; pack such files with `tar --sparse`", model.FormatBytes(maxHoles))
		}
		a.holes += holes
	}
	if err := a.tar.WriteHeader(header); err != nil {
		return err
	}
	content := io.MultiReader(io.NewSectionReader(f, 0, header.Size), zeros{}) // in case it has shrunk
	_, err = io.CopyBuffer(a.tar, io.LimitReader(content, header.Size), a.buffer)
	return err
}

// countHoles takes for a hole whatever the file system does not say is data.
func countHoles(f *os.File, size int64) int64 {
	holes := size
	for end := int64(0); end < size; {
		start, err := f.Seek(end, unix.SEEK_DATA)
		if err != nil || start >= size {
			break
		}
		if end, err = f.Seek(start, unix.SEEK_HOLE); err != nil || end <= start {
			break
		}
		holes -= min(end, size) - start
	}
	return holes
}

type zeros struct{}

func (zeros) Read(p []byte) (int, error) {
	clear(p)
	return len(p), nil
}
