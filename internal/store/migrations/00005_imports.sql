-- +goose Up

CREATE TABLE imports (
    namespace TEXT NOT NULL, -- empty if it is for all
    name      TEXT NOT NULL,
    record    TEXT NOT NULL,
    PRIMARY KEY (namespace, name)
);
