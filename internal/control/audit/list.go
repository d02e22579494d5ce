package audit

import (
	"context"
	"strings"
	"time"

	"github.com/berth/berth/internal/control/access"
	"github.com/berth/berth/internal/model"
	"github.com/berth/berth/internal/store"
)

// A Query selects records. What is zero selects all.
type Query struct {
	Namespace, Principal string
	// Refused keeps only the denials, of principals and of strangers.
	Refused bool
	Since   time.Time
}

// List returns a page of records, newest first, and the token of the next page if
// there may be one. An admin may read those of their namespace.
func (t *Trail) List(ctx context.Context, by access.Caller, q Query, token string, size int) ([]model.AuditRecord, string, error) {
	if err := by.Need(model.RoleAdmin, q.Namespace); err != nil {
		return nil, "", err
	}
	if strings.Contains(q.Principal, "\x00") || q.Since.After(t.now()) {
		return nil, "", nil // none can match, and not every database takes the question
	}
	// If this fails Run says so, and what is stored is still worth reading.
	_ = t.write(ctx, false)
	filter := store.AuditFilter{Namespace: q.Namespace, Principal: q.Principal, Refused: q.Refused}
	if q.Since.After(time.Unix(0, 0)) {
		filter.Since = q.Since.UnixNano()
	}
	return store.PageByTime(token, size,
		func(after store.TimeCursor, limit int) ([]model.AuditRecord, error) {
			return t.store.Audit(ctx, filter, after, limit)
		},
		func(r model.AuditRecord) (time.Time, string) { return r.At, r.ID })
}
