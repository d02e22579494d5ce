package files

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"strings"
	"time"

	"github.com/berth/berth/internal/model"
	"github.com/berth/berth/internal/store/blob"
)

// A stored tree is treeMagic and then, for each entry, a treeRecord with the name
// and the target behind it. Its digest is the SHA-256 of all that, in hex.
const treeMagic = "berth tree 1\n"

type treeRecord struct {
	Mode                 uint32
	Seconds              int64
	Nanoseconds          uint32
	Content              content
	NameSize, TargetSize uint16
}

var errDamaged = errors.New("the file is damaged")

func digestOf(tree []byte) string {
	sum := sha256.Sum256(tree)
	return hex.EncodeToString(sum[:])
}

func isDigest(text string) bool {
	return len(text) == 2*sha256.Size && strings.Trim(text, "0123456789abcdef") == ""
}

// encodeTree takes entries that a model.TreeChecker has accepted.
func encodeTree(entries []model.TreeEntry) (tree []byte, err error) {
	tree = []byte(treeMagic)
	for _, e := range entries {
		r := treeRecord{uint32(e.Mode), e.ModTime.Unix(), uint32(e.ModTime.Nanosecond()), contentOf(e), uint16(len(e.Name)), uint16(len(e.Target))}
		if tree, err = binary.Append(tree, binary.LittleEndian, &r); err != nil {
			return nil, err
		}
		tree = append(append(tree, e.Name...), e.Target...)
	}
	return tree, nil
}

func (sp *space) readTree(ctx context.Context, digest string) (entries []model.TreeEntry, err error) {
	tree, err := blob.ReadAll(ctx, sp.blobs, sp.key(treesDir, digest))
	if err != nil {
		return nil, err
	}
	damaged := fmt.Errorf("read tree %s: %w", digest, errDamaged)
	rest, ok := bytes.CutPrefix(tree, []byte(treeMagic))
	if !ok || digestOf(tree) != digest {
		return nil, damaged
	}
	for len(rest) > 0 {
		var r treeRecord
		name, err := binary.Decode(rest, binary.LittleEndian, &r)
		target := name + int(r.NameSize)
		end := target + int(r.TargetSize)
		if err != nil || end > len(rest) {
			return nil, damaged
		}
		entries = append(entries, model.TreeEntry{
			Name: string(rest[name:target]), Mode: fs.FileMode(r.Mode), ModTime: time.Unix(r.Seconds, int64(r.Nanoseconds)),
			Size: r.Content.Size, Content: r.Content.ID, Target: string(rest[target:end]),
		})
		rest = rest[end:]
	}
	return entries, nil
}
