package imagetest

import (
	"maps"
	"slices"
	"testing"

	"github.com/google/go-containerregistry/pkg/v1/types"

	"github.com/berth/berth/internal/image/oci"
)

// Named is the images of an archive, by name. The functions that take it
// return the archive's members; Tar joins them.
type Named map[string]Image

type savedImage struct {
	Config   string
	RepoTags []string
	Layers   []string
}

// DockerSave returns the image as docker save wrote it before version 25.
func (img Image) DockerSave(t testing.TB, name string) []byte {
	t.Helper()
	return Named{name: img}.OldSave(t).Tar(t)
}

// OCILayout returns the tar of an OCI layout that holds the image.
func (img Image) OCILayout(t testing.TB, name string) []byte {
	t.Helper()
	return Named{name: img}.Layout(t).Tar(t)
}

// OldSave has a directory for each layer, and symbolic links for repeated ones.
func (n Named) OldSave(t testing.TB) Layer {
	t.Helper()
	var files Layer
	var manifest []savedImage
	written := map[string]string{}
	for _, name := range slices.Sorted(maps.Keys(n)) {
		img := n[name]
		img.Compression = Plain
		p := img.Parts(t)
		saved := savedImage{Config: p.Config.Digest.Hex + ".json", RepoTags: []string{name}}
		files = append(files, File(saved.Config, string(p.Config.Data)))
		id := name
		for _, l := range p.Layers {
			id = oci.Digest([]byte(id)).Hex
			file := id + "/layer.tar"
			if first, ok := written[l.Digest.Hex]; ok {
				files = append(files, Dir(id), Symlink(file, "../"+first))
			} else {
				files = append(files, Dir(id), File(file, string(l.Data)))
				written[l.Digest.Hex] = file
			}
			saved.Layers = append(saved.Layers, file)
		}
		manifest = append(manifest, saved)
	}
	return append(files, File("manifest.json", string(marshal(t, manifest))))
}

// NewSave is a layout with Docker's manifest.json added.
func (n Named) NewSave(t testing.TB) Layer {
	t.Helper()
	var manifest []savedImage
	for _, name := range slices.Sorted(maps.Keys(n)) {
		p := n[name].Parts(t)
		saved := savedImage{Config: blobPath(p.Config), RepoTags: []string{name}}
		for _, l := range p.Layers {
			saved.Layers = append(saved.Layers, blobPath(l))
		}
		manifest = append(manifest, saved)
	}
	return append(n.Layout(t), File("manifest.json", string(marshal(t, manifest))))
}

// Layout is an OCI layout.
func (n Named) Layout(t testing.TB) Layer {
	t.Helper()
	files := Layer{File("oci-layout", `{"imageLayoutVersion":"1.0.0"}`), Dir("blobs"), Dir("blobs/sha256")}
	index := oci.Manifest{SchemaVersion: 2, MediaType: types.OCIImageIndex}
	for _, name := range slices.Sorted(maps.Keys(n)) {
		p := n[name].Parts(t)
		for _, b := range append(p.Layers, p.Config, p.Manifest) {
			files = append(files, File(blobPath(b), string(b.Data)))
		}
		p.Manifest.Annotations = map[string]string{"org.opencontainers.image.ref.name": name}
		index.Manifests = append(index.Manifests, p.Manifest.Descriptor)
	}
	return append(files, File("index.json", string(marshal(t, index))))
}

func blobPath(b Blob) string { return "blobs/sha256/" + b.Digest.Hex }
