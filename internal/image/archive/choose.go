package archive

import (
	"fmt"
	"slices"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/berth/berth/internal/image/oci"
)

// A candidate is one of the images that an archive lists.
type candidate struct {
	v1.Descriptor
	names []string // references or bare tags
}

// choose returns the position of the image named want or, failing that, of the
// only image. Builds of one image for several platforms count as one.
func choose(all []candidate, want oci.Reference) (int, error) {
	named := func(match func(string) bool) []candidate {
		return slices.DeleteFunc(slices.Clone(all), func(c candidate) bool { return !slices.ContainsFunc(c.names, match) })
	}
	left := named(func(name string) bool {
		ref, err := oci.ParseReference(name)
		return err == nil && ref == want
	})
	if len(left) == 0 {
		left = named(func(name string) bool { return name == want.Tag })
	}
	if len(left) == 0 {
		left = all
	}
	if !oneImage(left) {
		return 0, ambiguous(all, want)
	}
	entries := make([]v1.Descriptor, len(left))
	for i, c := range left {
		entries[i] = c.Descriptor
	}
	chosen, err := oci.ChoosePlatform(entries)
	return slices.IndexFunc(all, func(c candidate) bool { return c.Digest == chosen.Digest }), err
}

func oneImage(cs []candidate) bool {
	builds := map[string]v1.Hash{}
	for _, c := range cs {
		if c.Digest != cs[0].Digest && !slices.Equal(c.names, cs[0].names) {
			return false
		}
		platform := ""
		if c.Platform != nil {
			platform = c.Platform.String()
		}
		if other, ok := builds[platform]; ok && other != c.Digest && platform != "unknown/unknown" {
			return false
		}
		builds[platform] = c.Digest
	}
	return true
}

func ambiguous(all []candidate, want oci.Reference) error {
	var names []string
	for _, c := range all {
		names = append(names, c.names...)
		if len(c.names) == 0 {
			names = append(names, "unnamed "+c.Digest.String())
		}
	}
	slices.Sort(names)
	return fmt.Errorf("it holds several images (%s) and %s does not pick one; import it under one of those names, or export a single image",
		strings.Join(slices.Compact(names), ", "), want)
}
