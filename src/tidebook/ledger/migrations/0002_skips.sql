-- Windows that were closed by hand. They are kept apart from `units`, which a rebuild or a mending may rewrite.
CREATE TABLE skips (
    series_id BIGINT NOT NULL,
    window_start BIGINT NOT NULL,
    window_end BIGINT NOT NULL,
    skipped_at BIGINT NOT NULL,
    PRIMARY KEY (series_id, window_start, window_end)
);

-- The units that were done with a --now in the future.
CREATE INDEX units_done_ahead ON units (series_id) WHERE as_of > began_at;
