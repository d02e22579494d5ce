-- +goose Up

-- What the cluster's blob store is marked with, and what a restore has left to do.
CREATE TABLE cluster_identity (
    cluster       TEXT NOT NULL,
    life          TEXT NOT NULL,
    -- Where the blobs are. Empty means a directory of the server's own.
    blob_store    TEXT NOT NULL,
    -- The time of the backup, in Unix nanoseconds, until a server has dealt with
    -- what may have happened since; else zero.
    restored_from BIGINT NOT NULL
);
INSERT INTO cluster_identity (cluster, life, blob_store, restored_from) VALUES ('', '', '', 0);
