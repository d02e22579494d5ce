package blob_test

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"github.com/berth/berth/internal/store/blob"
)

func write(text string, verdict error) func(io.Writer) error {
	return func(w io.Writer) error {
		_, err := io.WriteString(w, text)
		return errors.Join(err, verdict)
	}
}

func TestBlobIsReplacedWholeOrNotAtAll(t *testing.T) {
	dir := blob.Dir(filepath.Join(t.TempDir(), "blobs"))
	if err := errors.Join(dir.Put("g", "b", write("the first", nil)), dir.Put("g", "b", write("second", nil))); err != nil {
		t.Fatal(err)
	}
	if err := dir.Put("g", "b", write("half", io.ErrUnexpectedEOF)); !errors.Is(err, io.ErrUnexpectedEOF) {
		t.Errorf("Put = %v, want the content's error", err)
	}
	stored, err := dir.Open("g", "b")
	if err != nil {
		t.Fatal(err)
	}
	defer stored.Close()
	if got, _ := io.ReadAll(stored); string(got) != "second" {
		t.Errorf("the blob is %q, want the last whole one", got)
	}
	if files, _ := os.ReadDir(filepath.Join(string(dir), "g")); len(files) != 1 {
		t.Errorf("the group has the files %v, want only the blob", files)
	}
}

func TestDeletingAGroupMayBeRepeated(t *testing.T) {
	dir := blob.Dir(t.TempDir())
	if err := errors.Join(dir.Put("g", "b", write("x", nil)), dir.Delete("g"), dir.Delete("g")); err != nil {
		t.Fatal(err)
	}
	if _, err := dir.Open("g", "b"); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("Open after Delete = %v", err)
	}
}
