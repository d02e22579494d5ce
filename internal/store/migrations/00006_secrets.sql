-- +goose Up

CREATE TABLE secrets (
    id     TEXT PRIMARY KEY,
    record TEXT NOT NULL, -- names and keys, and no value
    sealed BYTEA NOT NULL
);
