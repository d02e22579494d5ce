-- +goose Up

ALTER TABLE jobs ADD COLUMN namespace TEXT NOT NULL DEFAULT 'default';
DROP INDEX jobs_by_age;
CREATE INDEX jobs_by_age ON jobs (namespace, created, sort_key);
