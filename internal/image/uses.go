package image

import (
	"os"
	"slices"
	"strconv"
	"strings"
	"time"
)

// Uses are noted on the way of every job, so they are not flushed, and a failure
// to write them is not worth failing the job for.

// A usage's file has the count and then the namespaces, with spaces between.
type usage struct {
	count      int
	namespaces []string
}

func (s *Store) usesPath(name string) string { return s.path(usesDir, fileName(name)) }

func (s *Store) touch(name string) { _ = os.Chtimes(s.recordPath(name), time.Time{}, time.Now()) }

// noteUseLocked counts a holder only once.
func (s *Store) noteUseLocked(name string, user User) {
	s.touch(name)
	if !slices.ContainsFunc(s.holds[user.Holder], func(h hold) bool { return h.Name == name }) {
		s.countUseLocked(name, user.Namespace)
	}
}

func (s *Store) countUseLocked(name, namespace string) {
	if s.records[name] == nil {
		return
	}
	u := s.uses[name]
	if u.count++; namespace != "" && !slices.Contains(u.namespaces, namespace) {
		u.namespaces = append(u.namespaces, namespace)
	}
	s.uses[name] = u
	// The text never gets shorter, so one write replaces it, with no moment at which it is gone.
	if f, err := os.OpenFile(s.usesPath(name), os.O_WRONLY|os.O_CREATE, 0o600); err == nil {
		_, _ = f.WriteString(strconv.Itoa(u.count) + " " + strings.Join(u.namespaces, " "))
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
		count, namespaces, _ := strings.Cut(string(text), " ")
		if n, err := strconv.Atoi(count); err == nil && names[f.Name()] != "" {
			s.uses[names[f.Name()]] = usage{n, strings.Fields(namespaces)}
		} else {
			s.discard(path)
		}
	}
	return nil
}
