package disk

import (
	"errors"
	"io"
	"log/slog"
	"math/rand/v2"
	"os"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	it "github.com/berth/berth/internal/image/imagetest"
	"github.com/berth/berth/internal/model"
)

const size, reserve = 128 << 20, 8 << 20

func TestMain(m *testing.M) {
	it.Isolate()
	m.Run()
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// newGuard returns one with its ballast, on a file system of its own.
func newGuard(t *testing.T, options string) (g *Guard, dir string) {
	dir = t.TempDir()
	must(t, unix.Mount("tmpfs", dir, "tmpfs", 0, "size="+strconv.Itoa(size)+options))
	t.Cleanup(func() { must(t, unix.Unmount(dir, unix.MNT_DETACH)) })
	must(t, os.WriteFile(dir+"/journal", nil, 0o600))
	g = Open(Config{
		Dir: dir, Journal: dir + "/journal", Limits: Limits{Reserve: reserve}, Owner: "the test", Remedy: "`rm`", Log: slog.New(slog.DiscardHandler),
	})
	g.replenish()
	return g, dir
}

func fill(t *testing.T, dir string, leave int64) {
	t.Helper()
	f, err := os.OpenFile(dir+"/filler", os.O_WRONLY|os.O_CREATE, 0o600)
	must(t, err)
	defer f.Close()
	must(t, f.Truncate(0))
	l, err := lookAt(dir)
	must(t, err)
	must(t, unix.Fallocate(int(f.Fd()), 0, 0, l.free-leave))
}

func TestReserveIsAlwaysBelowMinFree(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	some := func() int64 { return 1 + random.Int64N(1<<random.IntN(50)) }
	for range 10_000 {
		size := 1<<20 + some()
		for _, set := range []Limits{{}, {MinFree: some()}, {Reserve: some()}} {
			got := set.On(size)
			if got.Reserve >= got.MinFree || set.MinFree != 0 && got.MinFree != set.MinFree || set.Reserve != 0 && got.Reserve != set.Reserve {
				t.Fatalf("%+v on %d bytes gives %+v", set, size, got)
			}
		}
	}
}

func TestNewWorkStopsAtTheReserve(t *testing.T) {
	g, dir := newGuard(t, "")
	fill(t, dir, reserve+4<<20)
	must(t, g.Admit())
	f, err := os.Create(dir + "/upload")
	must(t, err)
	defer f.Close()
	_, err = io.Copy(g.Writer(f), io.LimitReader(rand.NewChaCha8([32]byte{}), size))
	if d, _ := g.Measure(); !errors.Is(err, model.ErrDiskFull) || !d.Full || d.Free < reserve-2*checkEvery {
		t.Errorf("the copy ended with %v, and left %+v", err, d)
	}
}

func TestBallastGoesAPieceAtATimeAndComesBack(t *testing.T) {
	g, dir := newGuard(t, "")
	write := func(n int) error {
		return g.Persist(func() error { return os.WriteFile(dir+"/"+strconv.Itoa(n), []byte("x"), 0o600) })
	}
	const pieces = size / 32 / pieceSize
	for n := range pieces {
		fill(t, dir, 0)
		must(t, write(n))
	}
	fill(t, dir, 0)
	if err := write(pieces); !errors.Is(err, model.ErrDiskFull) {
		t.Errorf("without ballast, the write gives %v", err)
	}

	// The ballast comes first, or work would be let in and turned away again.
	fill(t, dir, reserve+pieceSize)
	for range 2 {
		if g.Admit() == nil {
			t.Errorf("work is admitted with %d pieces", g.ballast.pieces)
		}
		g.replenish()
	}
	if got := findBallast(dir).pieces; got != pieces {
		t.Errorf("%d pieces are back, want %d", got, pieces)
	}
	if err := g.Persist(func() error { return syscall.EIO }); !errors.Is(err, syscall.EIO) || g.ballast.pieces != pieces {
		t.Errorf("another failure gives %v, and leaves %d pieces", err, g.ballast.pieces)
	}
}

func TestJournalGrowsOnAFullDisk(t *testing.T) {
	_, dir := newGuard(t, "")
	fill(t, dir, 0)
	journal, err := os.OpenFile(dir+"/journal", os.O_WRONLY|os.O_APPEND, 0)
	must(t, err)
	defer journal.Close()
	_, err = journal.Write(make([]byte, journalRoom))
	must(t, err)
}

func TestDiskWithoutInodesIsFull(t *testing.T) {
	g, dir := newGuard(t, ",nr_inodes=500")
	n := 0
	for os.WriteFile(dir+"/"+strconv.Itoa(n), nil, 0o600) == nil {
		n++
	}
	if err := g.Admit(); !errors.Is(err, model.ErrDiskFull) || !strings.Contains(err.Error(), "inodes") {
		t.Errorf("Admit = %v", err)
	}
	must(t, g.Persist(func() error { return os.WriteFile(dir+"/"+strconv.Itoa(n), nil, 0o600) }))
}

func TestUseCountsLinksOnceAndHolesNot(t *testing.T) {
	_, dir := newGuard(t, "")
	must(t, errors.Join(os.Mkdir(dir+"/d", 0o700), os.WriteFile(dir+"/d/a", make([]byte, 1<<20), 0o600),
		os.Link(dir+"/d/a", dir+"/d/b"), os.Truncate(dir+"/d/a", 1<<30)))
	if got := Use(t.Context(), model.DataImages, dir+"/d", dir+"/missing").Bytes; got != 1<<20 {
		t.Errorf("Use = %d", got)
	}
}
