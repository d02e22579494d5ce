package oci_test

import (
	"math/rand/v2"
	"runtime"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/berth/berth/internal/image/oci"
)

func TestReferenceSpellings(t *testing.T) {
	digest := "@" + oci.Digest(nil).String()
	for in, want := range map[string]string{
		"busybox":                         "busybox:latest",
		"docker.io/busybox":               "busybox:latest",
		"index.docker.io/library/busybox": "busybox:latest",
		"team/a__b--c.d:V_1.0-x":          "team/a__b--c.d:V_1.0-x",
		"docker.io/a.b/c":                 "docker.io/a.b/c:latest",
		"localhost/app":                   "localhost/app:latest",
		"Example.com:5000/a/b:1":          "example.com:5000/a/b:1",
		"[::1]:5000/app":                  "[::1]:5000/app:latest",
		"busybox:1" + digest:              "busybox" + digest,
	} {
		if ref, err := oci.ParseReference(in); err != nil || ref.String() != want {
			t.Errorf("%s = %s, %v; want %s", in, ref, err, want)
		}
	}
}

func TestMalformedReferences(t *testing.T) {
	for in, want := range map[string]string{
		"": "empty", "Ubuntu": "lower case", "app:": "a tag is", "app:a b": "a tag is", "a//b": "each part", "../a": "not a host",
		"example.com/../a": "each part", " app": "each part", "host:port/a": "not a host", "app@sha256:12": "digest",
		"https://me:hunter2@example.com/a": "not a URL", "me:hunter2@example.com/a": "digest",
	} {
		_, err := oci.ParseReference(in)
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%q: error = %v, want %q", in, err, want)
		}
	}
}

func TestReferenceSurvivesPrinting(t *testing.T) {
	parts := []string{"a", "b.c", "/", "/", ":", "1", "library", "docker.io", "localhost", "-", "@" + oci.Digest(nil).String()}
	rng := rand.New(rand.NewPCG(1, 0))
	for range 20_000 {
		var s string
		for range 1 + rng.IntN(7) {
			s += parts[rng.IntN(len(parts))]
		}
		if ref, err := oci.ParseReference(s); err == nil {
			if again, err := oci.ParseReference(ref.String()); again != ref {
				t.Fatalf("%q is %#v, but %q is %#v, %v", s, ref, ref, again, err)
			}
		}
	}
}

func TestBaselineVariantIsPreferred(t *testing.T) {
	got, err := oci.ChoosePlatform([]v1.Descriptor{
		{Size: 1},
		{Size: 2, Platform: &v1.Platform{OS: "windows", Architecture: runtime.GOARCH}},
		{Size: 3, Platform: &v1.Platform{OS: "linux", Architecture: runtime.GOARCH, Variant: "v9"}},
		{Size: 4, Platform: &v1.Platform{OS: "linux", Architecture: runtime.GOARCH}},
	})
	if got.Size != 4 || err != nil {
		t.Errorf("chose entry %d, %v", got.Size, err)
	}
}
