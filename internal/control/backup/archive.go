// Package backup writes a cluster to one file, and makes a cluster of such a file.
//
// The file is a tar, compressed with zstd, of
//
//	backup.json    the manifest
//	rows/N.json    a batch of some table's rows, all from one snapshot
//	blobs/KEY      each blob
//	SHA256         the digest of the names and contents of all before it
//
// It knows no table by name, and is the same for both databases and both blob stores.
package backup

import (
	"archive/tar"
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"hash"
	"io"
	"iter"
	"strings"
	"time"

	"github.com/klauspost/compress/zstd"

	"github.com/berth/berth/internal/store/blob"
)

const (
	// layout rises when an older Berth could misread the file.
	layout = 1

	manifestName, rowsDir, blobsDir, digestName = "backup.json", "rows/", "blobs/", "SHA256"

	maxManifest = 64 << 10
)

var errNotBackup = errors.New("it is not a backup that `berth server backup` wrote")

type manifest struct {
	Layout  int       `json:"layout"`
	Version string    `json:"version"`
	TakenAt time.Time `json:"takenAt"`
	// Live says that a server was active, and so went on from this state.
	Live           bool       `json:"live"`
	Format         int64      `json:"format"`
	Owner          blob.Owner `json:"owner"`
	UnfinishedJobs int64      `json:"unfinishedJobs"`
	HasBlobs       bool       `json:"hasBlobs"`
	// DataKey is sealed by the key file, whose contents are in Key if they were asked for.
	DataKey []byte `json:"dataKey"`
	Key     []byte `json:"key,omitempty"`
}

type archiveWriter struct {
	compressor *zstd.Encoder
	tar        *tar.Writer
	digest     hash.Hash
	at         time.Time
}

func newArchiveWriter(w io.Writer, at time.Time) (*archiveWriter, error) {
	// Without goroutines, nothing is written to w after a failure has been returned.
	compressor, err := zstd.NewWriter(w, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(1))
	return &archiveWriter{compressor, tar.NewWriter(compressor), sha256.New(), at}, err
}

func (a *archiveWriter) add(name string, size int64, content io.Reader) error {
	if err := a.tar.WriteHeader(&tar.Header{Name: name, Size: size, Mode: 0o600, ModTime: a.at.Truncate(time.Second)}); err != nil {
		return err
	}
	fmt.Fprintf(a.digest, "%q %d\n", name, size)
	_, err := io.CopyN(io.MultiWriter(a.tar, a.digest), content, size)
	return err
}

func (a *archiveWriter) addBytes(name string, content []byte) error {
	return a.add(name, int64(len(content)), bytes.NewReader(content))
}

func (a *archiveWriter) finish() error {
	if err := a.addBytes(digestName, fmt.Appendf(nil, "%x\n", a.digest.Sum(nil))); err != nil {
		return err
	}
	return errors.Join(a.tar.Close(), a.compressor.Close())
}

// An entry can be read until the next is asked for.
type entry struct {
	name string
	size int64
	io.Reader
}

// entries reads a file from its start. If that is not whole, an error comes last.
func entries(file io.ReadSeeker) iter.Seq2[entry, error] {
	return func(yield func(entry, error) bool) {
		if err := readEntries(file, func(e entry) bool { return yield(e, nil) }); err != nil {
			yield(entry{}, err)
		}
	}
}

func readEntries(file io.ReadSeeker, yield func(entry) bool) error {
	if _, err := file.Seek(0, io.SeekStart); err != nil {
		return err
	}
	plain, err := zstd.NewReader(file, zstd.WithDecoderConcurrency(1))
	if err != nil {
		return err
	}
	defer plain.Close()
	archive, digest := tar.NewReader(plain), sha256.New()
	for first := true; ; first = false {
		header, err := archive.Next()
		switch {
		case first && (errors.Is(err, zstd.ErrMagicMismatch) || errors.Is(err, tar.ErrHeader) || errors.Is(err, io.EOF) || err == nil && header.Name != manifestName):
			return errNotBackup
		case err != nil:
			return damaged(err)
		case header.Name == digestName:
			if stated, err := io.ReadAll(io.LimitReader(archive, maxManifest)); err != nil || string(stated) != fmt.Sprintf("%x\n", digest.Sum(nil)) {
				return damaged(errors.New("its contents do not match its digest"))
			}
			if _, err := io.Copy(io.Discard, plain); err != nil {
				return damaged(err)
			}
			return nil
		}
		fmt.Fprintf(digest, "%q %d\n", header.Name, header.Size)
		content := io.TeeReader(archive, digest)
		if !yield(entry{header.Name, header.Size, content}) {
			return nil
		}
		if _, err := io.Copy(io.Discard, content); err != nil {
			return damaged(err)
		}
	}
}

func damaged(cause error) error {
	if errors.Is(cause, io.EOF) || errors.Is(cause, io.ErrUnexpectedEOF) {
		return errors.New("it is cut short; copy it again, or use another backup")
	}
	return fmt.Errorf("it is damaged (%w); copy it again, or use another backup", cause)
}

// contents is what a file has been found to hold.
type contents struct {
	manifest
	blobBytes int64
}

// verify reads the whole file.
func verify(ctx context.Context, file io.ReadSeeker) (c contents, _ error) {
	for e, err := range entries(file) {
		switch {
		case err != nil || ctx.Err() != nil:
			return c, cmp.Or(err, ctx.Err())
		case e.name == manifestName:
			if err := json.NewDecoder(io.LimitReader(e, maxManifest)).Decode(&c.manifest); err != nil {
				return c, damaged(err)
			}
		case strings.HasPrefix(e.name, blobsDir):
			c.blobBytes += e.size
		}
	}
	if c.Layout != layout {
		return c, fmt.Errorf("a newer Berth (%.40s) wrote it; upgrade Berth", c.Version)
	}
	return c, nil
}
