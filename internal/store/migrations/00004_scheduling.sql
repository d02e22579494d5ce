-- +goose Up

CREATE TABLE pool_settings (
    pool   TEXT PRIMARY KEY,
    record TEXT NOT NULL
);

CREATE TABLE volume_homes (
    namespace TEXT NOT NULL,
    name      TEXT NOT NULL,
    record    TEXT NOT NULL,
    PRIMARY KEY (namespace, name)
);
