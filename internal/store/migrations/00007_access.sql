-- +goose Up

ALTER TABLE jobs ADD COLUMN namespace TEXT NOT NULL DEFAULT 'default';
DROP INDEX jobs_by_age;
CREATE INDEX jobs_by_age ON jobs (namespace, created, sort_key);

DROP TABLE tokens;

CREATE TABLE principals (
    name   TEXT PRIMARY KEY,
    record TEXT NOT NULL
);

CREATE TABLE credentials (
    id        TEXT PRIMARY KEY,
    principal TEXT NOT NULL,
    record    TEXT NOT NULL
);
CREATE INDEX credentials_by_principal ON credentials (principal);

CREATE TABLE audit (
    at        BIGINT NOT NULL, -- Unix nanoseconds
    id        TEXT NOT NULL,
    namespace TEXT NOT NULL,
    principal TEXT NOT NULL,
    verdict   TEXT NOT NULL,
    record    TEXT NOT NULL,
    PRIMARY KEY (at, id)
);
CREATE INDEX audit_by_namespace ON audit (namespace, at, id);
CREATE INDEX audit_of_strangers ON audit (at) WHERE verdict = 'unauthenticated';
