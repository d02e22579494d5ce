package store

import (
	"context"
	"time"

	"github.com/berth/berth/internal/model"
)

// OldRefusals returns the trim that removes about limit of a namespace's oldest quota
// refusals, if any is from before the cutoff.
func (s *Store) OldRefusals(ctx context.Context, namespace string, cutoff time.Time, limit int) (_ model.RefusalTrim, found bool, _ error) {
	at, err := s.number(ctx, `SELECT COALESCE(MAX(at), 0) FROM (SELECT at FROM quota_refusals WHERE namespace = $1 AND at < $2 ORDER BY at LIMIT $3) AS oldest`,
		namespace, cutoff.UnixNano(), limit)
	return model.RefusalTrim{Namespace: namespace, Through: time.Unix(0, at)}, at != 0, err
}

func trimRefusals(ctx context.Context, w *writer, trims []model.RefusalTrim) {
	for _, trim := range trims {
		w.exec(ctx, `DELETE FROM quota_refusals WHERE namespace = $1 AND at <= $2`, trim.Namespace, trim.Through.UnixNano())
	}
}
