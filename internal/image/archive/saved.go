package archive

import (
	"encoding/json"
	"fmt"
	"io"
	"path"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"github.com/berth/berth/internal/image/oci"
)

// A savedImage is an element of the manifest.json that docker save writes. Its
// paths lead to ID/layer.tar in the old form, and into blobs/ in the new one.
type savedImage struct {
	Config   string
	RepoTags []string
	Layers   []string
}

// savedImages returns nothing for a root file system that merely has a file
// named manifest.json.
func (t *tarFile) savedImages() []savedImage {
	var images []savedImage
	data, err := t.document("manifest.json")
	if err != nil || json.Unmarshal(data, &images) != nil || len(images) == 0 || images[0].Config == "" {
		return nil
	}
	return images
}

func (t *tarFile) hasSavedLayers() bool {
	for name := range t.members {
		if id, ok := strings.CutSuffix(name, "/layer.tar"); ok && len(path.Base(id)) == 64 && path.Dir(id) == t.top {
			return true
		}
	}
	return false
}

func readSaved(t *tarFile, images []savedImage, dst Blobs, want oci.Reference) (v1.Hash, error) {
	candidates := make([]candidate, len(images))
	for i, img := range images {
		config, err := t.document(img.Config)
		if err != nil {
			return v1.Hash{}, err
		}
		c := candidate{names: img.RepoTags, Descriptor: v1.Descriptor{Digest: oci.Digest(config)}}
		// A configuration states its platform in the same fields as an index.
		if len(images) > 1 && json.Unmarshal(config, &c.Platform) != nil {
			return v1.Hash{}, fmt.Errorf("%q is not an image configuration", img.Config)
		}
		// The diff ids cover the layers, and only its name covers this file.
		if named, err := v1.NewHash("sha256:" + strings.TrimSuffix(path.Base(img.Config), ".json")); err == nil && named != c.Digest {
			return v1.Hash{}, fmt.Errorf("%w %s", oci.ErrMismatch, named)
		}
		candidates[i] = c
	}
	i, err := choose(candidates, want)
	if err != nil {
		return v1.Hash{}, err
	}
	layers := []v1.Descriptor{}
	for _, name := range images[i].Layers {
		r, err := t.open(name)
		if err != nil {
			return v1.Hash{}, err
		}
		layer, err := dst.addLayer(r)
		if err != nil {
			return v1.Hash{}, err
		}
		layers = append(layers, layer)
	}
	config, err := t.document(images[i].Config)
	if err != nil {
		return v1.Hash{}, err
	}
	return dst.addManifest(config, layers)
}

// addLayer keeps a layer as it is, unless OCI has no type for its compression.
func (b Blobs) addLayer(r *io.SectionReader) (v1.Descriptor, error) {
	start := make([]byte, oci.MagicSize)
	n, _ := r.ReadAt(start, 0) // an error comes again below
	switch oci.Detect(start[:n]) {
	case oci.Gzip:
		return b.add(r, types.OCILayer)
	case oci.Zstd:
		return b.add(r, types.OCILayerZStd)
	}
	plain, err := oci.Decompress(r)
	if err != nil {
		return v1.Descriptor{}, err
	}
	defer plain.Close()
	return b.add(plain, types.OCIUncompressedLayer)
}
