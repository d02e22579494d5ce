package model_test

import (
	"errors"
	"fmt"
	"io/fs"
	"path"
	"path/filepath"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/berth/berth/internal/model"
)

func checkTree(entries ...model.TreeEntry) error {
	var checker model.TreeChecker
	for _, e := range append([]model.TreeEntry{{Name: ".", Mode: fs.ModeDir}}, entries...) {
		if err := checker.Check(e); err != nil {
			return err
		}
	}
	return nil
}

func TestAcceptedEntriesAreNewAndInsideRealDirectories(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var accepted []model.TreeEntry
		made := map[string]fs.FileMode{".": fs.ModeDir}
		part := rapid.SampledFrom([]string{"a", "a", "b", "c", "a.b", "\xff", "..", ".", "", "\x00"})
		for range 60 {
			e := model.TreeEntry{
				Name: strings.Join(rapid.SliceOfN(part, 1, 3).Draw(t, "name"), "/"),
				Mode: rapid.SampledFrom([]fs.FileMode{0, fs.ModeDir, fs.ModeSymlink, fs.ModeSetuid, fs.ModeDevice}).Draw(t, "kind"),
			}
			if e.Mode == fs.ModeSymlink {
				e.Target = "/"
			}
			if checkTree(append(accepted, e)...) != nil {
				continue
			}
			_, repeated := made[e.Name]
			if repeated || !filepath.IsLocal(e.Name) || made[path.Dir(e.Name)] != fs.ModeDir || e.Mode&(fs.ModeSetuid|fs.ModeDevice) != 0 {
				t.Fatalf("accepted %q (%v) after %v", e.Name, e.Mode, made)
			}
			accepted, made[e.Name] = append(accepted, e), e.Mode
		}
	})
}

func TestTreeIsRefusedJustPastEachLimit(t *testing.T) {
	numbered := func(n int, e model.TreeEntry) (entries []model.TreeEntry) {
		for i := range n {
			e.Name = fmt.Sprintf("%06d", i)
			entries = append(entries, e)
		}
		return entries
	}
	link := model.TreeEntry{Mode: fs.ModeSymlink, Target: strings.Repeat("t", 4096-6)}
	for limit, fits := range map[string][]model.TreeEntry{
		"250000 files":    numbered(model.MaxTreeEntries-1, model.TreeEntry{}),
		"32 GiB":          numbered(2, model.TreeEntry{Size: model.MaxTreeSize / 2}),
		"32 MiB of names": numbered(model.MaxTreeNames/4096-1, link),
	} {
		more := fits[0]
		more.Name = "zzzzzz"
		if err := checkTree(fits...); err != nil {
			t.Errorf("within %s: %v", limit, err)
		}
		if err := checkTree(append(fits, more)...); !errors.Is(err, model.ErrInvalid) || !strings.Contains(err.Error(), limit) {
			t.Errorf("past %s: %v", limit, err)
		}
	}
}
