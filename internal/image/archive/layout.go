package archive

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"path"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/berth/berth/internal/image/oci"
)

// layout reads the blobs of an OCI layout inside an archive.
type layout struct{ *tarFile }

func (l layout) Blob(_ context.Context, digest v1.Hash) (io.ReadCloser, error) {
	r, err := l.open(path.Join("blobs", digest.Algorithm, digest.Hex))
	if err != nil {
		return nil, err
	}
	return io.NopCloser(r), nil
}

func (l layout) Manifest(ctx context.Context, digest v1.Hash) (io.ReadCloser, error) {
	return l.Blob(ctx, digest)
}

func readLayout(ctx context.Context, t *tarFile, dst Blobs, want oci.Reference) (v1.Hash, error) {
	data, err := t.document("index.json")
	if err != nil {
		return v1.Hash{}, err
	}
	var index oci.Manifest
	if err := json.Unmarshal(data, &index); err != nil {
		return v1.Hash{}, fmt.Errorf("index.json: %w", err)
	}
	var candidates []candidate
	for _, d := range index.Manifests {
		c := candidate{Descriptor: d}
		for _, key := range []string{"io.containerd.image.name", "org.opencontainers.image.ref.name"} {
			if name := d.Annotations[key]; name != "" {
				c.names = append(c.names, name)
			}
		}
		candidates = append(candidates, c)
	}
	i, err := choose(candidates, want)
	if err != nil {
		return v1.Hash{}, err
	}
	img, err := oci.Describe(ctx, layout{t}, candidates[i].Digest)
	if err != nil {
		return v1.Hash{}, err
	}
	needed := img.Documents
	for _, l := range img.Layers {
		needed = append(needed, l.Digest)
	}
	for _, digest := range needed {
		r, err := layout{t}.Blob(ctx, digest)
		if err != nil {
			return v1.Hash{}, err
		}
		if _, err := writeFile(dst.Path(digest), oci.Verify(&counter{ctx: ctx, r: r}, digest, oci.UnknownSize)); err != nil {
			return v1.Hash{}, err
		}
	}
	return candidates[i].Digest, nil
}
