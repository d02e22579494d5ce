package store

import (
	"context"

	"github.com/berth/berth/internal/model"
)

func receiptLabel(namespace, key string) string { return "receipt/" + namespace + "/" + key }

// writeReceipts also drops those that have expired, so that the table needs no collector.
func (s *Store) writeReceipts(ctx context.Context, w *writer, receipts []model.Receipt) {
	if len(receipts) > 0 {
		w.exec(ctx, `DELETE FROM receipts WHERE expires <= $1`, receipts[0].CreatedAt.UnixNano())
	}
	for _, r := range latest(receipts, func(r model.Receipt) [2]string { return [2]string{r.Namespace, r.Key} }) {
		w.row(ctx, `INSERT INTO receipts (namespace, name, expires, sealed) VALUES ($1, $2, $3, $4)
			ON CONFLICT (namespace, name) DO UPDATE SET expires = excluded.expires, sealed = excluded.sealed`,
			r.Namespace, r.Key, r.ExpiresAt.UnixNano(), s.seal(receiptLabel(r.Namespace, r.Key), []byte(encode(w, r))))
	}
}

// Receipt returns the receipt for an idempotency key, which may have expired, or
// model.ErrNotFound.
func (s *Store) Receipt(ctx context.Context, namespace, key string) (model.Receipt, error) {
	return unsealed[model.Receipt](ctx, s, receiptLabel(namespace, key), `SELECT sealed FROM receipts WHERE namespace = $1 AND name = $2`, namespace, key)
}
