package store

import (
	"context"
	"database/sql"
	"encoding/json"
	"slices"
	"time"

	"github.com/berth/berth/internal/model"
)

// Announce puts the server of a PostgreSQL store on the roster for a while.
func (s *Store) Announce(ctx context.Context, server model.Server, length time.Duration) error {
	server.ID = s.postgres.id
	record, err := json.Marshal(server)
	if err != nil {
		return err
	}
	_, err = s.postgres.keeper.ExecContext(ctx, `WITH swept AS (
			DELETE FROM servers WHERE id IN (SELECT id FROM servers WHERE id <> $1 AND expires < `+clock+` FOR UPDATE SKIP LOCKED))
		INSERT INTO servers (id, expires, record) VALUES ($1, `+clock+` + $2, $3)
		ON CONFLICT (id) DO UPDATE SET expires = excluded.expires, record = excluded.record`, server.ID, length.Milliseconds(), string(record))
	return err
}

// Withdraw takes the server off the roster.
func (s *Store) Withdraw(ctx context.Context) error {
	_, err := s.postgres.keeper.ExecContext(ctx, `DELETE FROM servers WHERE id = $1`, s.postgres.id)
	return err
}

// Roster returns the servers that use a PostgreSQL database now.
func (s *Store) Roster(ctx context.Context) (model.Roster, error) {
	var roster model.Roster
	rows, err := s.postgres.keeper.QueryContext(ctx, `SELECT epoch, CASE WHEN lease.expires < `+clock+` THEN '' ELSE holder END, record
		FROM cluster CROSS JOIN lease LEFT JOIN servers ON servers.expires >= `+clock)
	if err != nil {
		return roster, err
	}
	servers, err := scanAll(rows, func(rows *sql.Rows, server *model.Server) error {
		var record []byte
		if err := rows.Scan(&roster.Epoch, &roster.Active, &record); err != nil || record == nil {
			return err
		}
		return json.Unmarshal(record, server)
	})
	if err != nil {
		return model.Roster{}, err
	}
	roster.Servers = slices.DeleteFunc(servers, func(s model.Server) bool { return s.ID == "" })
	slices.SortFunc(roster.Servers, func(a, b model.Server) int { return a.StartedAt.Compare(b.StartedAt) })
	return roster, nil
}
