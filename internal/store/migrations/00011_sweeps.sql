-- +goose Up

-- The id of the sweep that a job is a row of. A sweep has no record but its jobs'.
ALTER TABLE jobs ADD COLUMN sweep TEXT NOT NULL DEFAULT '';
CREATE INDEX jobs_by_sweep ON jobs (namespace, sweep, created) WHERE sweep <> '';
