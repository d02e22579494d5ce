-- +goose Up

-- These two describe running processes, so a backup has no use for their rows.
-- Each "expires" is in Unix milliseconds by the database's clock.

CREATE TABLE lease (
    holder  TEXT NOT NULL, -- a server's id
    expires BIGINT NOT NULL
);
INSERT INTO lease (holder, expires) VALUES ('', 0);

CREATE TABLE servers (
    id      TEXT PRIMARY KEY,
    expires BIGINT NOT NULL,
    record  TEXT NOT NULL
);
