package runner

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/berth/berth/internal/model"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func writeJournal(t *testing.T, path string, fresh bool, entries ...entry) {
	t.Helper()
	j, err := openJournal(path, fresh)
	must(t, err)
	defer j.close()
	for _, e := range entries {
		must(t, j.append(e))
	}
}

func TestJournalThatWasTornAnywhereCanBeContinued(t *testing.T) {
	path := filepath.Join(t.TempDir(), "journal")
	entries := []entry{{Boot: "b"}, {Task: &model.TaskState{Index: 1, Reason: "two\nlines"}}, {Cause: model.CauseOwner}}
	writeJournal(t, path, true, entries...)
	whole, err := os.ReadFile(path)
	must(t, err)
	for length := range len(whole) {
		must(t, os.WriteFile(path, whole[:length], 0o600))
		got, err := readJournal(path, "b")
		if want := bytes.Count(whole[:length], []byte("\n")); err != nil || len(got) != want {
			t.Fatalf("%d bytes give %d entries (%v), want %d", length, len(got), err, want)
		}
		writeJournal(t, path, len(got) == 0, entries[len(got):]...)
		got, err = readJournal(path, "b")
		if diff := cmp.Diff(entries, got); diff != "" || err != nil {
			t.Fatalf("continued after %d bytes: %v (-want +got):\n%s", length, err, diff)
		}
	}
}

func TestJournalThatCannotBeTrustedReadsAsNone(t *testing.T) {
	for _, text := range []string{`{"boot":"earlier"}` + "\n", `{"boot":"b"}` + "\n\x00\x00\n{}\n"} {
		path := filepath.Join(t.TempDir(), "journal")
		must(t, os.WriteFile(path, []byte(text), 0o600))
		if got, err := readJournal(path, "b"); got != nil || err != nil {
			t.Errorf("%q reads as %+v, %v", text, got, err)
		}
	}
}

func TestJournalWithAGapIsDeleted(t *testing.T) {
	path := filepath.Join(t.TempDir(), "journal")
	j, err := openJournal(path, true)
	must(t, errors.Join(err, j.append(entry{Boot: "b"}), j.file.Close()))
	if j.append(entry{}) == nil {
		t.Error("a failed write went unreported")
	}
	must(t, j.append(entry{}))
	if _, err := os.Stat(path); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("the journal is still there: %v", err)
	}
}
