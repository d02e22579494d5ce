package files

import (
	"bufio"
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"io"
	"io/fs"
	"maps"
	"slices"

	"github.com/berth/berth/internal/model"
	"github.com/berth/berth/internal/store/blob"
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
	openPacks      = 8
)

var errMismatch = errors.New("the content does not match its digest")

type packWriter struct {
	out      *bufio.Writer
	buffer   []byte
	contents []content
	size     int64
}

// writePack stores the contents that fill adds. Nobody finds them until they are indexed.
func (sp *space) writePack(ctx context.Context, fill func(*packWriter) error) (name string, contents []content, err error) {
	name = rand.Text()
	err = sp.blobs.Put(ctx, sp.key(packsDir, name), func(w io.Writer) error {
		p := &packWriter{out: bufio.NewWriterSize(w, bufferSize), buffer: make([]byte, bufferSize)}
		if err := fill(p); err != nil {
			return err
		}
		contents = p.contents
		return cmp.Or(binary.Write(p.out, binary.LittleEndian, contents), binary.Write(p.out, binary.LittleEndian, int64(len(contents))), p.out.Flush())
	})
	return name, contents, err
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

func readPackIndex(ctx context.Context, blobs blob.Store, key string) ([]content, error) {
	f, err := blobs.Open(ctx, key)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	var count int64
	end, each := f.Size-countSize, int64(indexEntrySize)
	if end < 0 {
		return nil, errDamaged
	}
	if err := decodeAt(f, end, &count); err != nil {
		return nil, err
	}
	if count < 0 || count > min(end/each, model.MaxTreeEntries) {
		return nil, errDamaged
	}
	contents, data := make([]content, count), end-count*each
	if err := decodeAt(f, data, contents); err != nil {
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

func decodeAt[T *int64 | []content](r io.ReadSeeker, offset int64, into T) error {
	if _, err := r.Seek(offset, io.SeekStart); err != nil {
		return err
	}
	return binary.Read(r, binary.LittleEndian, into)
}

// A packReader keeps open the packs that it read last, since a tree that has been
// edited alternates between an old pack and newer ones.
type packReader struct {
	space *space
	// open has the latest last.
	open []openPack
}

type openPack struct {
	name string
	*blob.Blob
}

var errLost = errors.New("the server's copy is damaged or gone; run the job again, which sends it anew")

// read lends use a content, and then verifies it. A damaged pack is given up, so
// that it spoils no later job.
func (p *packReader) read(ctx context.Context, c content, use func(io.Reader) error) error {
	if c.Size == 0 {
		return use(io.MultiReader())
	}
	pack, err := p.seek(ctx, c)
	if err != nil {
		return err
	}
	hash := sha256.New()
	data := io.TeeReader(io.LimitReader(pack, c.Size), hash)
	if err = use(data); errors.Is(err, context.Canceled) {
		return err
	}
	if _, restErr := io.Copy(io.Discard, data); restErr != nil || model.ContentID(hash.Sum(nil)) == c.ID {
		return cmp.Or(err, restErr)
	}
	p.space.abandon(pack.name)
	return errLost
}

func (p *packReader) seek(ctx context.Context, c content) (openPack, error) {
	sp := p.space
	at, here := sp.pin(c)
	if !here {
		return openPack{}, errLost
	}
	pack := openPack{name: at.pack}
	if i := slices.IndexFunc(p.open, func(o openPack) bool { return o.name == at.pack }); i >= 0 {
		sp.unpin(at.pack) // it has a pin already
		pack = p.open[i]
		p.open = slices.Delete(p.open, i, i+1)
	} else {
		var err error
		if pack.Blob, err = sp.blobs.Open(ctx, sp.key(packsDir, at.pack)); err != nil {
			defer sp.unpin(at.pack)
			if errors.Is(err, fs.ErrNotExist) {
				sp.abandon(at.pack)
				err = errLost
			}
			return pack, err
		}
	}
	if p.open = append(p.open, pack); len(p.open) > openPacks {
		p.closeOldest()
	}
	_, err := pack.Seek(at.offset, io.SeekStart)
	return pack, err
}

func (p *packReader) closeOldest() {
	_ = p.open[0].Close()
	p.space.unpin(p.open[0].name)
	p.open = p.open[1:]
}

func (p *packReader) close() {
	for len(p.open) > 0 {
		p.closeOldest()
	}
}

// pin finds a content, and keeps its pack from being deleted until unpin.
func (sp *space) pin(c content) (at location, here bool) {
	sp.mu.Lock()
	defer sp.mu.Unlock()
	if at, here = sp.contents[c]; here {
		sp.readers[at.pack]++
	}
	return at, here
}

func (sp *space) unpin(pack string) {
	sp.mu.Lock()
	defer sp.mu.Unlock()
	if sp.readers[pack]--; sp.readers[pack] == 0 {
		delete(sp.readers, pack)
		if sp.littered {
			sp.wake()
		}
	}
}

// abandon forgets what is in a pack, and leaves that to the collector.
func (sp *space) abandon(pack string) {
	sp.mu.Lock()
	defer sp.mu.Unlock()
	maps.DeleteFunc(sp.contents, func(_ content, at location) bool { return at.pack == pack })
	sp.littered = true
}
