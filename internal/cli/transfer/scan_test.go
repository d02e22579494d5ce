package transfer

import (
	"encoding/binary"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"unicode/utf16"

	"github.com/moby/patternmatcher"
	"pgregory.net/rapid"

	"github.com/berth/berth/internal/model"
)

func must(t rapid.TB, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

func write(t rapid.TB, dir, name, content string) {
	t.Helper()
	must(t, os.MkdirAll(filepath.Dir(dir+"/"+name), 0o755), os.WriteFile(dir+"/"+name, []byte(content), 0o644))
}

// names lists a tree, in an order that the server must accept.
func names(t rapid.TB, source, private string) (all []string) {
	t.Helper()
	tree, err := Scan(source, private)
	must(t, err)
	var checker model.TreeChecker
	for _, e := range tree.entries {
		must(t, checker.Check(model.TreeEntry{Name: string(e.GetName()), Mode: fs.ModeDir}))
		all = append(all, string(e.GetName()))
	}
	return all
}

func inUTF16(order binary.AppendByteOrder, text string) string {
	var data []byte
	for _, unit := range utf16.Encode([]rune("\ufeff" + text)) {
		data = order.AppendUint16(data, unit)
	}
	return string(data)
}

func TestIgnoreFileReadsTheSameHoweverItWasSaved(t *testing.T) {
	const clean = ".*ignore\n# a comment\n\n/é/  \n**/*.log\n!sub/keep.log"
	crlf, dir := strings.ReplaceAll(clean, "\n", "\r\n")+"\r\n", t.TempDir()
	for _, name := range []string{"a", "a.log", "é/x", "sub/b.log", "sub/keep.log", "sub/é"} {
		write(t, dir, name, "")
	}
	for _, file := range []string{dockerIgnoreFile, ownIgnoreFile} {
		for _, text := range []string{
			clean, "\ufeff" + crlf, strings.ReplaceAll(clean, "\n", "\r"), "# caf\xe9\n" + clean,
			inUTF16(binary.LittleEndian, crlf), inUTF16(binary.BigEndian, clean),
		} {
			write(t, dir, file, text)
			if got := strings.Join(names(t, dir, ""), " "); got != ". a sub sub/keep.log sub/é" {
				t.Errorf("with %q in %s the tree is %s", text, file, got)
			}
		}
		write(t, dir, file, "*") // Berth's own file is to win over this
	}
}

func TestFaultyPatternIsNamedWithItsLine(t *testing.T) {
	dir := t.TempDir()
	for _, pattern := range []string{"[", "!", "![", "a/[z-a]", `!a/\q`, "caf\xe9", "a\x00"} {
		write(t, dir, ownIgnoreFile, "fine\r\n"+pattern)
		if _, err := Scan(dir, ""); err == nil || !strings.Contains(err.Error(), ".berthignore:2: ") {
			t.Errorf("%q: %v", pattern, err)
		}
	}
}

func TestSkippingDirectoriesLosesNothingThatIsRescued(t *testing.T) {
	dir, all := t.TempDir(), []string{"a", "a/a", "a/b", "b", "b/a"}
	for _, name := range []string{"a/a/a", "a/a/b", "a/b/c", "a.c", "b/a/a", "b/c", "c"} {
		write(t, dir, name, "")
		all = append(all, name)
	}
	pattern := rapid.Custom(func(t *rapid.T) string {
		parts := rapid.SliceOfN(rapid.SampledFrom([]string{"a", "b", "c", "*", "**", "?", "a*", "[ab]", "a[^x]a"}), 1, 3).Draw(t, "parts")
		return rapid.SampledFrom([]string{"", "!"}).Draw(t, "sign") + strings.Join(parts, "/")
	})
	rapid.Check(t, func(t *rapid.T) {
		patterns := append(rapid.SliceOfN(pattern, 1, 5).Draw(t, "patterns"), ownIgnoreFile)
		write(t, dir, ownIgnoreFile, strings.Join(patterns, "\n"))
		want := map[string]bool{".": true}
		for _, name := range all {
			ignored, err := patternmatcher.MatchesOrParentMatches(name, patterns)
			for must(t, err); !ignored && name != "."; name = path.Dir(name) {
				want[name] = true
			}
		}
		if got, want := slices.Sorted(slices.Values(names(t, dir, ""))), slices.Sorted(maps.Keys(want)); !slices.Equal(got, want) {
			t.Fatalf("got %q, want %q", got, want)
		}
	})
}

func TestScanFollowsOnlyTheSourceAndLeavesOutWhatCannotGo(t *testing.T) {
	dir, outside := t.TempDir(), t.TempDir()
	write(t, dir, "state/key", "")
	write(t, outside, "secret", "")
	must(t, os.Symlink(outside, dir+"/link"), syscall.Mkfifo(dir+"/fifo", 0o600), os.Symlink(dir, outside+"/source"))
	if got := names(t, outside+"/source", dir+"/state"); !slices.Equal(got, []string{".", "link"}) {
		t.Errorf("the tree is %q", got)
	}
	if tree, err := Scan(dir, ""); err != nil || !slices.Equal(tree.Skipped, []string{"fifo"}) {
		t.Errorf("the FIFO is not reported: %v", err)
	}
	must(t, os.Rename(dir+"/fifo", dir+"/"+ownIgnoreFile))
	if _, err := Scan(dir, ""); err == nil {
		t.Error("a FIFO was taken for an ignore file")
	}
}

func TestTreePastTheServersLimitIsRefusedUnread(t *testing.T) {
	if maxEntries != model.MaxTreeEntries || maxSize != model.MaxTreeSize {
		t.Error("the limits are not the server's")
	}
	dir := t.TempDir()
	write(t, dir, "huge", "")
	must(t, os.Truncate(dir+"/huge", maxSize+1))
	if _, err := Scan(dir, ""); err == nil || !strings.Contains(err.Error(), "32 GiB") {
		t.Errorf("Scan = %v", err)
	}
}
