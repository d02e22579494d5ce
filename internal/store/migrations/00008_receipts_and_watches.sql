-- +goose Up

-- Sealed, because the digest of a request would let its secrets be guessed.
CREATE TABLE receipts (
    namespace TEXT NOT NULL,
    name      TEXT NOT NULL,   -- the idempotency key
    expires   BIGINT NOT NULL, -- Unix nanoseconds
    sealed    BYTEA NOT NULL,
    PRIMARY KEY (namespace, name)
);
CREATE INDEX receipts_by_expiry ON receipts (expires);

ALTER TABLE jobs ADD COLUMN name TEXT NOT NULL DEFAULT '';
ALTER TABLE jobs ADD COLUMN phase TEXT NOT NULL DEFAULT '';
-- Of the job's latest change.
ALTER TABLE jobs ADD COLUMN revision BIGINT NOT NULL DEFAULT 0;
CREATE INDEX jobs_by_revision ON jobs (namespace, revision, sort_key);

-- For watchers that were away when a job was deleted.
CREATE TABLE deleted_jobs (
    namespace TEXT NOT NULL,
    revision  BIGINT NOT NULL,
    sort_key  TEXT NOT NULL,
    at        BIGINT NOT NULL, -- Unix nanoseconds
    record    TEXT NOT NULL,
    PRIMARY KEY (namespace, revision, sort_key)
);
CREATE INDEX deleted_jobs_by_age ON deleted_jobs (at);

-- The oldest revision from which a watch of a namespace's jobs misses nothing. That of
-- '*' holds for all.
CREATE TABLE horizons (
    namespace TEXT PRIMARY KEY,
    revision  BIGINT NOT NULL
);
