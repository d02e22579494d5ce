//go:build linux

package main

import (
	"github.com/berth/berth/internal/cli"
	"github.com/berth/berth/internal/control/space"
	"github.com/berth/berth/internal/disk"
	"github.com/berth/berth/internal/store/blob"
)

func diskLimits(c cli.NodeConfig) disk.Limits {
	return disk.Limits{MinFree: c.MinFreeDisk, Reserve: c.DiskReserve}
}

// sqlitePath is empty for a server whose database is elsewhere.
func (s *server) sqlitePath() string {
	if s.config.Database != "" {
		return ""
	}
	return s.path("berth.db")
}

func (s *server) openDisk() *disk.Guard {
	c := disk.Config{
		Dir: s.path(""), Limits: diskLimits(s.config.NodeConfig), Log: s.log,
		Owner: "the server", Remedy: "`berth job rm`, `berth image rm` and `berth pool prune`",
	}
	if database := s.sqlitePath(); database != "" {
		c.Journal = database + "-wal"
	}
	return disk.Open(c)
}

func (s *server) guardedBlobs() blob.Store {
	if s.config.BlobStore != "" {
		return s.blobs
	}
	return space.Blobs{Store: s.blobs, Guard: s.disk}
}
