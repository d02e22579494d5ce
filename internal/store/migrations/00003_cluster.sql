-- +goose Up

CREATE TABLE join_tokens (
    id     TEXT PRIMARY KEY,
    record TEXT NOT NULL
);

CREATE TABLE namespaces (
    name   TEXT PRIMARY KEY,
    record TEXT NOT NULL
);

CREATE TABLE quota_refusals (
    namespace TEXT NOT NULL,
    at        BIGINT NOT NULL, -- Unix nanoseconds
    id        TEXT NOT NULL,
    record    TEXT NOT NULL,
    PRIMARY KEY (namespace, at, id)
);
