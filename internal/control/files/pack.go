package files

import (
	"bufio"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"io"
	"io/fs"
	"maps"
	"os"

	"github.com/berth/berth/internal/model"
)

// A pack holds many contents for the price of one flush. It has their bytes, then
// a content for each, then their number as an int64. It never changes.
const (
	// packSize is what a pack holds at most, unless that is a single content.
	packSize   = 16 << 20
	bufferSize = 256 << 10
	countSize  = 8
	// indexEntrySize is that of an encoded content.
	indexEntrySize = sha256.Size + 8
)

var errMismatch = errors.New("the content does not match its digest")

type packWriter struct {
	file     *os.File
	out      *bufio.Writer
	buffer   []byte
	contents []content
	size     int64
}

func newPackWriter(tmp string) (*packWriter, error) {
	f, err := os.CreateTemp(tmp, "pack")
	if err != nil {
		return nil, err
	}
	return &packWriter{file: f, out: bufio.NewWriterSize(f, bufferSize), buffer: make([]byte, bufferSize)}, nil
}

// add takes a content's bytes from r. After an error the pack is of no use.
func (p *packWriter) add(c content, r io.Reader) error {
	hash := sha256.New()
	n, err := io.CopyBuffer(io.MultiWriter(p.out, hash), io.LimitReader(r, c.Size), p.buffer)
	if err != nil {
		return err
	}
	if n < c.Size || model.ContentID(hash.Sum(nil)) != c.ID {
		return errMismatch
	}
	p.contents, p.size = append(p.contents, c), p.size+n
	return nil
}

// finish leaves the file whole and synced, and still open.
func (p *packWriter) finish() error {
	return errors.Join(binary.Write(p.out, binary.LittleEndian, p.contents), binary.Write(p.out, binary.LittleEndian, int64(len(p.contents))),
		p.out.Flush(), p.file.Sync())
}

func readPackIndex(path string) ([]content, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return nil, err
	}
	var count int64
	end, each := info.Size()-countSize, int64(indexEntrySize)
	if end < 0 {
		return nil, errDamaged
	}
	if err := binary.Read(io.NewSectionReader(f, end, countSize), binary.LittleEndian, &count); err != nil {
		return nil, err
	}
	if count < 0 || count > min(end/each, model.MaxTreeEntries) {
		return nil, errDamaged
	}
	contents, data := make([]content, count), end-count*each
	if err := binary.Read(io.NewSectionReader(f, data, count*each), binary.LittleEndian, contents); err != nil {
		return nil, err
	}
	for _, c := range contents {
		data -= c.Size
	}
	if data != 0 {
		return nil, errDamaged
	}
	return contents, nil
}

// A packReader keeps open the pack that it read last.
type packReader struct {
	space *space
	name  string
	file  *os.File
}

var errLost = errors.New("the server's copy is damaged or gone; run the job again, which sends it anew")

// read lends use a content, and then verifies it. A damaged pack is given up, so
// that it spoils no later job.
func (p *packReader) read(c content, use func(io.Reader) error) error {
	if c.Size == 0 {
		return use(io.MultiReader())
	}
	offset, err := p.seek(c)
	if err != nil {
		return err
	}
	hash := sha256.New()
	data := io.TeeReader(io.NewSectionReader(p.file, offset, c.Size), hash)
	if err = use(data); errors.Is(err, context.Canceled) {
		return err
	}
	if _, restErr := io.Copy(io.Discard, data); restErr != nil || model.ContentID(hash.Sum(nil)) == c.ID {
		return cmp.Or(err, restErr)
	}
	p.space.mu.Lock()
	defer p.space.mu.Unlock()
	return p.space.giveUpLocked(p.name)
}

// seek opens a content's pack under the lock, which keeps it from being moved meanwhile.
func (p *packReader) seek(c content) (offset int64, err error) {
	sp := p.space
	sp.mu.Lock()
	defer sp.mu.Unlock()
	at, ok := sp.contents[c]
	if !ok {
		return 0, errLost
	}
	if at.pack != p.name {
		f, err := os.Open(sp.path(packsDir, at.pack))
		if errors.Is(err, fs.ErrNotExist) {
			return 0, sp.giveUpLocked(at.pack)
		} else if err != nil {
			return 0, err
		}
		p.close()
		p.name, p.file = at.pack, f
	}
	return at.offset, nil
}

func (sp *space) giveUpLocked(pack string) error {
	maps.DeleteFunc(sp.contents, func(_ content, at location) bool { return at.pack == pack })
	return errors.Join(errLost, remove(sp.path(packsDir, pack)))
}

func (p *packReader) close() {
	if p.file != nil {
		_ = p.file.Close()
	}
}
