package oci

import (
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
)

// ChoosePlatform returns the entry of an index that suits this machine best.
func ChoosePlatform(entries []v1.Descriptor) (v1.Descriptor, error) {
	var best v1.Descriptor
	var bestFit int
	var others []string
	for _, e := range entries {
		if f := fit(e.Platform); f > bestFit {
			best, bestFit = e, f
		} else if f == 0 && e.Platform.OS != "unknown" { // as attestations are marked
			others = append(others, e.Platform.String())
		}
	}
	if bestFit > 0 {
		return best, nil
	}
	if len(others) == 0 {
		return best, errors.New("its index lists no image")
	}
	slices.Sort(others)
	return best, fmt.Errorf("it has no build for linux/%s, only for %s", runtime.GOARCH, strings.Join(slices.Compact(others), ", "))
}

// fit is 0 for a platform that cannot run here, and higher the surer it is to.
func fit(p *v1.Platform) int {
	switch {
	case p == nil:
		return 1
	case p.OS != "linux" || p.Architecture != runtime.GOARCH:
		return 0
	}
	switch p.Architecture + "/" + p.Variant {
	case p.Architecture + "/", "amd64/v1", "arm64/v8", "arm/v7":
		return 3
	}
	return 2
}
