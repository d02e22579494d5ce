package cli

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/protobuf/testing/protocmp"
	"pgregory.net/rapid"

	berthv1 "github.com/berth/berth/gen/berth/v1"
)

func TestMountFlagsReachTheServer(t *testing.T) {
	fake := serveFake(t)
	dir, _ := filepath.EvalSymlinks(t.TempDir())
	t.Chdir(dir)
	if err := os.WriteFile("a:b", nil, 0o600); err != nil {
		t.Fatal(err)
	}
	if code, _, stderr := berth(t, "run -d --image i --mount .:/here:rw --mount a:b:/etc/:ro --volume v:/v:ro --cache /c"); code != 0 {
		t.Fatal(stderr)
	}
	want := []*berthv1.Mount{
		{Path: "/here", Source: &berthv1.Mount_HostPath{HostPath: dir}},
		{Path: "/etc/a:b", ReadOnly: true, Source: &berthv1.Mount_HostPath{HostPath: dir + "/a:b"}},
		{Path: "/v", ReadOnly: true, Source: &berthv1.Mount_Volume{Volume: "v"}},
		{Path: "/c", Source: &berthv1.Mount_Cache{Cache: true}},
	}
	if diff := cmp.Diff(want, (<-fake.submitted).GetOptions().GetMounts(), protocmp.Transform()); diff != "" {
		t.Errorf("mounts (-want +got):\n%s", diff)
	}
}

func TestMistakesInFileFlagsNameTheWayOut(t *testing.T) {
	serveFake(t)
	t.Chdir(t.TempDir())
	for flags, want := range map[string]string{
		"--copy .":                     "as in .:/src",
		"--copy .:src":                 "an absolute path in the container",
		"--copy .:/src:z":              "or .:/src:ro",
		"--copy nosuch:/src":           `no file or directory "nosuch"`,
		"--copy /dev/null:/src":        "neither a directory nor a regular file",
		"--mount type=bind,src=.":      "as in ./data:/data",
		"--volume ./data:/data":        "use --mount or --copy",
		"--cache ~/.cache":             "as in /root/.cache",
		"--cache /\xff":                "not valid UTF-8",
		"--output out":                 "--keep",
		"--keep /o --output out -d":    "berth job cp",
		"--keep /o --output json":      "the flag for the format is -o",
		"--keep /o --output /dev/null": "not a directory",
	} {
		if code, _, stderr := berth(t, "run --image i "+flags); code != exitRefused || !strings.Contains(stderr, want) {
			t.Errorf("%s: exit %d, stderr %q; want %q", flags, code, stderr, want)
		}
	}
}

func TestEachOpGetsAPlainDirectoryOfItsOwn(t *testing.T) {
	ops := map[string]string{}
	part := rapid.SampledFrom([]string{".", "/", "%", "%2F", "%2E", "a", strings.Repeat("é", 130)})
	rapid.Check(t, func(t *rapid.T) {
		op := strings.Join(rapid.SliceOfN(part, 1, 3).Draw(t, "op"), "")
		name := directoryFor(op)
		if other, taken := ops[name]; taken && other != op || !filepath.IsLocal(name) || name == "." || strings.Contains(name, "/") || len(name) > 255 {
			t.Fatalf("%q gets %q, which %q has", op, name, other)
		}
		ops[name] = op
	})
}
