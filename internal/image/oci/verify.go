package oci

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"io"

	v1 "github.com/google/go-containerregistry/pkg/v1"
)

// ErrMismatch means that content is not what its digest or size promised.
var ErrMismatch = errors.New("content does not match its digest")

// UnknownSize stands for a size that no descriptor states.
const UnknownSize = -1

// Digest returns the SHA-256 digest of data.
func Digest(data []byte) v1.Hash {
	sum := sha256.Sum256(data)
	return v1.Hash{Algorithm: "sha256", Hex: hex.EncodeToString(sum[:])}
}

// Verify returns a reader that gives ErrMismatch in place of io.EOF unless r
// had that digest and size. It gives up as soon as r is too long.
func Verify(r io.Reader, digest v1.Hash, size int64) io.Reader {
	h, err := v1.Hasher(digest.Algorithm)
	return &verifier{r: r, hash: h, digest: digest, size: size, err: err}
}

type verifier struct {
	r          io.Reader
	hash       hash.Hash
	digest     v1.Hash
	size, read int64
	err        error
}

func (v *verifier) Read(p []byte) (n int, _ error) {
	if v.err != nil {
		return 0, v.err
	}
	n, v.err = v.r.Read(p)
	v.hash.Write(p[:n])
	v.read += int64(n)
	ended := errors.Is(v.err, io.EOF)
	wrongSize := v.size != UnknownSize && (v.read > v.size || ended && v.read < v.size)
	if wrongSize || ended && hex.EncodeToString(v.hash.Sum(nil)) != v.digest.Hex {
		v.err = fmt.Errorf("%w %s", ErrMismatch, v.digest)
	}
	return n, v.err
}
