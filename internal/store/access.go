package store

import (
	"context"

	"github.com/berth/berth/internal/model"
)

func writeAccess(ctx context.Context, w *writer, c model.Changes) {
	for _, p := range c.Principals {
		w.exec(ctx, `INSERT INTO principals (name, record) VALUES ($1, $2)
			ON CONFLICT (name) DO UPDATE SET record = excluded.record`,
			p.Name, encode(w, p))
	}
	for _, credential := range c.Credentials {
		w.exec(ctx, `INSERT INTO credentials (id, principal, record) VALUES ($1, $2, $3)
			ON CONFLICT (id) DO UPDATE SET record = excluded.record`,
			credential.ID, credential.Principal, encode(w, credential))
	}
	for _, name := range c.DeletedPrincipals {
		w.exec(ctx, `DELETE FROM credentials WHERE principal = $1`, name)
		w.exec(ctx, `DELETE FROM principals WHERE name = $1`, name)
	}
	for _, r := range latest(c.Audit, func(r model.AuditRecord) TimeCursor { return TimeCursor{r.At.UnixNano(), r.ID} }) {
		w.row(ctx, `INSERT INTO audit (at, id, namespace, principal, verdict, record) VALUES ($1, $2, $3, $4, $5, $6)
			ON CONFLICT (at, id) DO UPDATE SET namespace = excluded.namespace, verdict = excluded.verdict, record = excluded.record`,
			r.At.UnixNano(), r.ID, r.Namespace, r.Principal, string(r.Verdict), encode(w, r))
	}
	for _, trim := range c.AuditTrims {
		w.exec(ctx, `DELETE FROM audit WHERE at < $1`, trim.Before.UnixNano())
		w.exec(ctx, `DELETE FROM audit WHERE verdict = 'unauthenticated' AND at <=
			(SELECT at FROM audit WHERE verdict = 'unauthenticated' ORDER BY at DESC LIMIT 1 OFFSET $1)`, trim.Strangers)
	}
}

// Principals returns all principals and their credentials.
func (s *Store) Principals(ctx context.Context) (all model.Changes, err error) {
	if all.Principals, err = records[model.Principal](ctx, s, `SELECT record FROM principals`); err != nil {
		return all, err
	}
	all.Credentials, err = records[model.PrincipalCredential](ctx, s, `SELECT record FROM credentials`)
	return all, err
}

// An AuditFilter selects audit records. What is zero selects all.
type AuditFilter struct {
	Namespace, Principal string
	// Refused keeps only denials, of principals and of strangers.
	Refused bool
	Since   int64 // Unix nanoseconds
}

// Audit returns up to limit of the records that follow the cursor, newest first.
func (s *Store) Audit(ctx context.Context, f AuditFilter, after TimeCursor, limit int) ([]model.AuditRecord, error) {
	if f.Namespace != "" { // apart, so that its index is used
		return records[model.AuditRecord](ctx, s, `SELECT record FROM audit
			WHERE namespace = $7 AND (at, id) < ($1, $2) AND at >= $3 AND (principal = $4 OR $4 = '')
			AND (verdict IN ('denied', 'unauthenticated') OR NOT $5)
			ORDER BY at DESC, id DESC LIMIT $6`, after.at(), after.ID, f.Since, f.Principal, f.Refused, limit, f.Namespace)
	}
	return records[model.AuditRecord](ctx, s, `SELECT record FROM audit
		WHERE (at, id) < ($1, $2) AND at >= $3 AND (principal = $4 OR $4 = '')
		AND (verdict IN ('denied', 'unauthenticated') OR NOT $5)
		ORDER BY at DESC, id DESC LIMIT $6`, after.at(), after.ID, f.Since, f.Principal, f.Refused, limit)
}

// QuotaRefusals returns up to limit of a namespace's that follow the cursor, newest first.
func (s *Store) QuotaRefusals(ctx context.Context, namespace string, after TimeCursor, limit int) ([]model.QuotaRefusal, error) {
	return records[model.QuotaRefusal](ctx, s, `SELECT record FROM quota_refusals WHERE namespace = $1 AND (at, id) < ($2, $3)
		ORDER BY at DESC, id DESC LIMIT $4`, namespace, after.at(), after.ID, limit)
}
