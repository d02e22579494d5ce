-- +goose Up

CREATE TABLE join_tokens (
    id     TEXT PRIMARY KEY,
    record TEXT NOT NULL
);
