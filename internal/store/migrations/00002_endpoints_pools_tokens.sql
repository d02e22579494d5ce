-- +goose Up

CREATE TABLE routes (
    endpoint TEXT PRIMARY KEY, -- in lower case
    job      TEXT NOT NULL,    -- the id
    owner    TEXT NOT NULL,    -- its sort key
    task     INTEGER NOT NULL,
    port     INTEGER NOT NULL
);
CREATE INDEX routes_by_owner ON routes (owner);

CREATE TABLE pools (
    name   TEXT PRIMARY KEY,
    sealed BYTEA NOT NULL
);

CREATE TABLE tokens (
    id     TEXT PRIMARY KEY,
    record TEXT NOT NULL
);

-- The cluster's own keys, such as its certificate authority's.
CREATE TABLE keys (
    name   TEXT PRIMARY KEY,
    sealed BYTEA NOT NULL
);
