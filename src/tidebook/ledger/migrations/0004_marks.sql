-- What has happened to a job's finished units since they ran. A mark applies to the units of its period that began
-- before it. A null key stands for all keys. `origin` names the part of Tidebook that keeps these marks up to date.
CREATE TABLE marks (
    environment TEXT NOT NULL,
    job TEXT NOT NULL,
    origin TEXT NOT NULL,
    unit_key TEXT,
    window_start BIGINT NOT NULL,
    window_end BIGINT NOT NULL,
    marked_at BIGINT NOT NULL,
    kind TEXT NOT NULL,
    subject TEXT NOT NULL
);
CREATE INDEX marks_of_job ON marks (environment, job);

-- A unit is restated when Tidebook redoes it unasked. A change of its rows is then recorded in `restated_at` and not
-- in `changed_at`, so that it repeats no dependant that has side effects.
ALTER TABLE units ADD COLUMN is_restating INTEGER NOT NULL DEFAULT 0;
ALTER TABLE units ADD COLUMN restated_at BIGINT;

-- What the dependants of a unit last saw of it, kept from when its destination lost that result until it is redone.
CREATE TABLE lost_results (
    series_id BIGINT NOT NULL,
    window_start BIGINT NOT NULL,
    window_end BIGINT NOT NULL,
    checksum TEXT,
    changed_at BIGINT,
    restated_at BIGINT,
    PRIMARY KEY (series_id, window_start, window_end)
);
