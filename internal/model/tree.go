package model

import (
	"errors"
	"fmt"
	"io/fs"
	"path"
	"strings"
	"time"
)

// The limits of one tree.
const (
	MaxTreeEntries = 250_000
	MaxTreeSize    = 32 << 30
	// MaxTreeNames bounds the bytes of all names and link targets together.
	MaxTreeNames = 32 << 20

	maxPath, maxFileName = 4095, 255
)

// A ContentID is the SHA-256 of a file's content.
type ContentID [32]byte

// A TreeEntry is a directory, a file or a symbolic link in an uploaded tree.
//
// A tree begins with ".", a directory or a file. The other entries follow depth
// first, those of one directory in the order of their bytes.
type TreeEntry struct {
	// Name is a clean relative path. It need not be UTF-8.
	Name string
	// Mode has the type and the permissions, and no other bits.
	Mode    fs.FileMode
	ModTime time.Time
	// Size and Content are those of a file, and Target that of a link.
	Size    int64
	Content ContentID
	Target  string
}

// A TreeChecker is given a tree's entries in order. Whoever creates those that it
// accepts, in a new place, writes nothing twice, through a link or elsewhere.
type TreeChecker struct {
	entries, names int
	size           int64
	// open has the directories that may still get entries, outermost first.
	open []openDirectory
}

type openDirectory struct{ name, lastChild string }

// Check fails with ErrInvalid if the entry cannot come next.
func (c *TreeChecker) Check(e TreeEntry) error {
	if err := errors.Join(checkEntry(e), c.place(e)); err != nil {
		return Refuse(ErrInvalid, fmt.Errorf("%.200q: %w", e.Name, err))
	}
	c.entries++
	c.names += len(e.Name) + len(e.Target)
	c.size += min(e.Size, MaxTreeSize+1)
	var excess string
	switch {
	case c.entries > MaxTreeEntries:
		excess = fmt.Sprintf("%d files and directories", MaxTreeEntries)
	case c.names > MaxTreeNames:
		excess = FormatBytes(MaxTreeNames) + " of names"
	case c.size > MaxTreeSize:
		excess = FormatBytes(MaxTreeSize)
	default:
		return nil
	}
	return Refuse(ErrInvalid, fmt.Errorf("a copy holds at most %s; list what the job does not need in .berthignore, or use --mount", excess))
}

func checkEntry(e TreeEntry) error {
	kind := e.Mode &^ fs.ModePerm
	switch {
	case kind != 0 && kind != fs.ModeDir && kind != fs.ModeSymlink:
		return errors.New("only directories, files and symbolic links with plain permissions can be copied")
	case e.Size < 0 || kind != 0 && e.Size != 0:
		return errors.New("the size is impossible")
	case (kind == fs.ModeSymlink) != (e.Target != "") || len(e.Target) > maxPath || strings.Contains(e.Target, "\x00"):
		return errors.New("the link's target is impossible")
	}
	return nil
}

func (c *TreeChecker) place(e TreeEntry) error {
	if c.entries == 0 {
		if e.Name != "." || e.Mode&fs.ModeSymlink != 0 {
			return errors.New(`a tree must begin with ".", a directory or a file`)
		}
	} else {
		parent, base := path.Dir(e.Name), path.Base(e.Name)
		if e.Name != path.Clean(e.Name) || base == "." || base == ".." || strings.Contains(base, "\x00") {
			return errors.New("the name is not a clean relative path")
		}
		if len(e.Name) > maxPath || len(base) > maxFileName {
			return errors.New("the name is too long")
		}
		for len(c.open) > 0 && c.open[len(c.open)-1].name != parent {
			c.open = c.open[:len(c.open)-1]
		}
		if len(c.open) == 0 {
			return errors.New("it does not follow a directory that holds it")
		}
		last := &c.open[len(c.open)-1].lastChild
		if base <= *last {
			return errors.New("the name is repeated or out of order")
		}
		*last = base
	}
	if e.Mode.IsDir() {
		c.open = append(c.open, openDirectory{name: e.Name})
	}
	return nil
}
