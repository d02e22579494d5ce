-- +goose Up

-- Each "record" is the JSON form of a type in package model; the other columns
-- exist to be searched. Each "sort_key", and each column that refers to one,
-- holds model.SortKey of an id.

CREATE TABLE cluster (
    epoch    BIGINT NOT NULL,
    revision BIGINT NOT NULL,
    -- The key that seals plans, itself sealed by the key file.
    data_key BYTEA
);
INSERT INTO cluster (epoch, revision) VALUES (0, 0);

CREATE TABLE nodes (
    id     TEXT PRIMARY KEY,
    record TEXT NOT NULL
);

CREATE TABLE jobs (
    sort_key TEXT PRIMARY KEY,
    id       TEXT NOT NULL,
    created  BIGINT NOT NULL, -- Unix nanoseconds
    ended    BOOLEAN NOT NULL,
    record   TEXT NOT NULL
);
CREATE INDEX jobs_by_age ON jobs (created, sort_key);
CREATE INDEX jobs_live ON jobs (created) WHERE NOT ended;

CREATE TABLE plans (
    owner  TEXT PRIMARY KEY,
    sealed BYTEA NOT NULL
);

CREATE TABLE allocations (
    sort_key TEXT PRIMARY KEY,
    owner    TEXT NOT NULL,
    released BOOLEAN NOT NULL,
    record   TEXT NOT NULL
);
CREATE INDEX allocations_by_owner ON allocations (owner);
CREATE INDEX allocations_live ON allocations (sort_key) WHERE NOT released;

CREATE TABLE tasks (
    allocation TEXT NOT NULL,
    position   INTEGER NOT NULL,
    revision   BIGINT NOT NULL,
    record     TEXT NOT NULL,
    PRIMARY KEY (allocation, position)
);
CREATE INDEX tasks_by_revision ON tasks (allocation, revision);

CREATE TABLE events (
    subject  TEXT NOT NULL,
    revision BIGINT NOT NULL,
    position INTEGER NOT NULL,
    at       BIGINT NOT NULL, -- Unix nanoseconds
    message  TEXT NOT NULL,
    PRIMARY KEY (subject, revision, position)
);
