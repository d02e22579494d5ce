package disk

import (
	"errors"
	"os"
	"path/filepath"
	"strconv"

	"golang.org/x/sys/unix"
)

const (
	ballastDir = "ballast"
	// Ballast is in pieces, so that a program that is still filling the disk gets one at a
	// time. There are as many as make a thirty-second of the disk, up to maxPieces.
	pieceSize = 1 << 20
	maxPieces = 16
	// workingRoom is what a start needs, and what is left free when ballast is made.
	workingRoom = 4 << 20
	// journalRoom is kept allocated beyond the journal's end.
	journalRoom = 4 << 20
)

// A ballast is files named 0, 1 and so on.
type ballast struct {
	dir    string
	pieces int
}

func findBallast(dir string) ballast {
	b := ballast{dir: filepath.Join(dir, ballastDir)}
	for ; b.pieces < maxPieces; b.pieces++ {
		if info, err := os.Stat(b.path(b.pieces)); err != nil || info.Size() != pieceSize {
			break
		}
	}
	return b
}

func (b *ballast) path(piece int) string { return filepath.Join(b.dir, strconv.Itoa(piece)) }

// owed returns the bytes that are missing on a disk of that size.
func (b *ballast) owed(size int64) int64 {
	return max(min(size/32/pieceSize, maxPieces)-int64(b.pieces), 0) * pieceSize
}

// shed reports whether there was a piece to give up.
func (b *ballast) shed() bool {
	if b.pieces == 0 {
		return false
	}
	b.pieces--
	_ = os.Remove(b.path(b.pieces)) // someone may have been quicker
	return true
}

func (b *ballast) grow() error {
	if err := os.MkdirAll(b.dir, 0o700); err != nil {
		return err
	}
	f, err := os.OpenFile(b.path(b.pieces), os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	if err = unix.Fallocate(int(f.Fd()), 0, 0, pieceSize); errors.Is(err, unix.EOPNOTSUPP) {
		_, err = f.Write(make([]byte, pieceSize))
	}
	if err = errors.Join(err, f.Close()); err != nil {
		return errors.Join(err, os.Remove(f.Name()))
	}
	b.pieces++
	return nil
}

// MakeRoomToStart gives up as much of the ballast in dir as a start needs. Open does
// so too; this is for what must be written before that.
func MakeRoomToStart(dir string) {
	l, err := lookAt(dir)
	if err != nil || l.free >= workingRoom && !l.shortOfInodes() {
		return
	}
	// What is freed is counted, because some file systems show it only later.
	b := findBallast(dir)
	for free := l.free; (free < workingRoom || l.shortOfInodes()) && b.shed(); {
		free += pieceSize
	}
}

// replenish makes the ballast that there is room for. What fails is tried again at the next look.
func (g *Guard) replenish() {
	l, err := lookAt(g.config.Dir)
	if err != nil || l.shortOfInodes() {
		return
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	for g.ballast.owed(l.size) > 0 && l.free >= workingRoom+pieceSize && g.ballast.grow() == nil {
		l.free -= pieceSize
	}
	if g.config.Journal != "" && l.free >= workingRoom+journalRoom {
		allocateAhead(g.config.Journal)
	}
}

func allocateAhead(path string) {
	var file unix.Stat_t
	if unix.Stat(path, &file) != nil || file.Blocks*blockSize >= file.Size+journalRoom/2 {
		return
	}
	if f, err := os.OpenFile(path, os.O_WRONLY, 0); err == nil {
		_ = unix.Fallocate(int(f.Fd()), unix.FALLOC_FL_KEEP_SIZE, file.Size, journalRoom) // not every file system can
		_ = f.Close()
	}
}
