package image

import (
	"os"
	"slices"
	"strconv"
	"time"
)

// Uses are noted on the way of every job, so they are not flushed, and a failure
// to write them is not worth failing the job for.

func (s *Store) usesPath(name string) string { return s.path(usesDir, fileName(name)) }

func (s *Store) touch(name string) { _ = os.Chtimes(s.recordPath(name), time.Time{}, time.Now()) }

// noteUseLocked counts a holder only once.
func (s *Store) noteUseLocked(name, holder string) {
	s.touch(name)
	if !slices.ContainsFunc(s.holds[holder], func(h hold) bool { return h.Name == name }) {
		s.countUseLocked(name)
	}
}

func (s *Store) countUseLocked(name string) {
	if s.records[name] == nil {
		return
	}
	s.uses[name]++
	// A count never gets shorter, so one write replaces it, with no moment at which it is gone.
	if f, err := os.OpenFile(s.usesPath(name), os.O_WRONLY|os.O_CREATE, 0o600); err == nil {
		_, _ = f.WriteString(strconv.Itoa(s.uses[name]))
		_ = f.Close()
	}
}

func (s *Store) forgetUsesLocked(name string) {
	delete(s.uses, name)
	s.discard(s.usesPath(name))
}

// loadUses follows loadRecords, and drops the counts that have no record.
func (s *Store) loadUses() error {
	files, err := os.ReadDir(s.path(usesDir))
	if err != nil {
		return err
	}
	names := map[string]string{}
	for name := range s.records {
		names[fileName(name)] = name
	}
	for _, f := range files {
		path := s.path(usesDir, f.Name())
		text, _ := os.ReadFile(path)
		if n, err := strconv.Atoi(string(text)); err == nil && names[f.Name()] != "" {
			s.uses[names[f.Name()]] = n
		} else {
			s.discard(path)
		}
	}
	return nil
}
