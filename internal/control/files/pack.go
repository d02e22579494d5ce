package files

import (
	"bufio"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"io"
	"os"

	"github.com/berth/berth/internal/model"
)

// A pack holds many contents for the price of one flush. It has their bytes, then
// a content for each, then their number as an int64. It never changes, and is
// collected as a whole.
const (
	// packSize is what a pack holds at most, unless that is a single content.
	packSize   = 16 << 20
	bufferSize = 256 << 10
	countSize  = 8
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
	end, each := info.Size()-countSize, int64(binary.Size(content{}))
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

// open returns a content, which can be read until the next call.
func (p *packReader) open(c content) (io.Reader, error) {
	if c.Size == 0 {
		return io.MultiReader(), nil
	}
	at, ok := p.space.locate(c)
	if !ok {
		return nil, errors.New("the server has lost its content; run the job again")
	}
	if at.pack != p.name {
		f, err := os.Open(p.space.path(packsDir, at.pack))
		if err != nil {
			return nil, err
		}
		p.close()
		p.name, p.file = at.pack, f
	}
	return io.NewSectionReader(p.file, at.offset, c.Size), nil
}

func (p *packReader) close() {
	if p.file != nil {
		_ = p.file.Close()
	}
}
