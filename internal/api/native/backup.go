package native

import (
	"context"
	"slices"

	"connectrpc.com/connect"

	berthv1 "github.com/berth/berth/gen/berth/v1"
	"github.com/berth/berth/internal/control/backup"
)

func (s serverService) Backup(ctx context.Context, r *berthv1.BackupRequest, stream *connect.ServerStream[berthv1.BackupResponse]) error {
	notes, err := s.backups.Write(ctx, backupWriter{stream}, backup.Options{NoBlobs: r.GetNoBlobs(), WithKey: r.GetWithKey()})
	if err != nil {
		return err
	}
	last := &berthv1.BackupResponse{}
	for _, note := range notes {
		last.Notes = append(last.Notes, text(note))
	}
	return stream.Send(last)
}

type backupWriter struct {
	stream *connect.ServerStream[berthv1.BackupResponse]
}

func (w backupWriter) Write(p []byte) (int, error) {
	for piece := range slices.Chunk(p, outputPiece) {
		if err := w.stream.Send(&berthv1.BackupResponse{Data: piece}); err != nil {
			return 0, err
		}
	}
	return len(p), nil
}
