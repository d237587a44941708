-- Times are microseconds since 1970 in UTC. {id} is the dialect's generated primary key.

CREATE TABLE runs (
    id {id},
    command TEXT NOT NULL,
    names TEXT NOT NULL,
    environment TEXT NOT NULL,
    status TEXT NOT NULL,
    as_of BIGINT NOT NULL,
    started_at BIGINT NOT NULL,
    ended_at BIGINT,
    expires_at BIGINT NOT NULL,
    machine TEXT NOT NULL,
    pid BIGINT NOT NULL,
    stop TEXT,
    message TEXT,
    -- The call as JSON, to repeat it by.
    request TEXT,
    -- 1 until the process that is to do the run has taken it up.
    reserved INTEGER NOT NULL DEFAULT 0
);
CREATE INDEX runs_running ON runs (id) WHERE status = 'RUNNING';

-- One job, group, stage or batch within a run.
CREATE TABLE steps (
    id {id},
    run_id BIGINT NOT NULL,
    parent_id BIGINT,
    kind TEXT NOT NULL,
    name TEXT NOT NULL,
    environment TEXT NOT NULL,
    signature TEXT NOT NULL,
    exclusive INTEGER NOT NULL,
    lane TEXT NOT NULL,
    business_date TEXT,
    context TEXT NOT NULL,
    status TEXT NOT NULL,
    started_at BIGINT NOT NULL,
    ended_at BIGINT,
    message TEXT
);
CREATE INDEX steps_of_run ON steps (run_id);
CREATE INDEX steps_by_name ON steps (name, id);
CREATE INDEX steps_by_signature ON steps (signature, id);
CREATE INDEX steps_running ON steps (name) WHERE status = 'RUNNING';

-- One key of one job, with the totals of its units, so that `status` need not add them up.
CREATE TABLE series (
    id {id},
    environment TEXT NOT NULL,
    job TEXT NOT NULL,
    unit_key TEXT NOT NULL,
    context TEXT NOT NULL,
    succeeded BIGINT NOT NULL DEFAULT 0,
    row_count BIGINT,
    UNIQUE (environment, job, unit_key)
);

-- The columns from as_of on describe the unit's last success, and outlast a later failure.
CREATE TABLE units (
    series_id BIGINT NOT NULL,
    window_start BIGINT NOT NULL,
    window_end BIGINT NOT NULL,
    state TEXT NOT NULL CHECK (state IN ('done', 'failed', 'running')),
    run_id BIGINT,
    attempt_id BIGINT,
    failures INTEGER NOT NULL DEFAULT 0,
    alerted_at BIGINT,
    as_of BIGINT,
    began_at BIGINT,
    done_at BIGINT,
    changed_at BIGINT,
    token TEXT,
    basis TEXT,
    version TEXT,
    row_count BIGINT,
    checksum TEXT,
    watermark TEXT,
    PRIMARY KEY (series_id, window_start, window_end),
    CHECK (window_start < window_end)
);
CREATE INDEX units_unfinished ON units (series_id) WHERE state <> 'done';
CREATE INDEX units_never_done ON units (series_id, window_start) WHERE token IS NULL;
CREATE INDEX units_alerted ON units (series_id) WHERE alerted_at IS NOT NULL;
CREATE INDEX units_by_lateness ON units (series_id, (as_of - window_end));
CREATE INDEX units_by_success ON units (series_id, done_at);

-- The units that have succeeded, joined into stretches. A plan reads these, so its cost does not grow with history.
CREATE TABLE spans (
    series_id BIGINT NOT NULL,
    span_start BIGINT NOT NULL,
    span_end BIGINT NOT NULL,
    basis TEXT NOT NULL,
    version TEXT,
    PRIMARY KEY (series_id, span_start)
);

CREATE TABLE attempts (
    id {id},
    run_id BIGINT NOT NULL,
    step_id BIGINT NOT NULL,
    series_id BIGINT NOT NULL,
    window_start BIGINT NOT NULL,
    window_end BIGINT NOT NULL,
    number INTEGER NOT NULL,
    token TEXT NOT NULL,
    module TEXT NOT NULL,
    reason TEXT NOT NULL,
    business_date TEXT NOT NULL,
    batch_id BIGINT NOT NULL,
    stage_id BIGINT NOT NULL,
    params TEXT NOT NULL,
    context TEXT NOT NULL,
    status TEXT NOT NULL,
    started_at BIGINT NOT NULL,
    ended_at BIGINT,
    message TEXT,
    row_count BIGINT,
    rejected BIGINT
);
CREATE INDEX attempts_of_run ON attempts (run_id);
CREATE INDEX attempts_of_unit ON attempts (series_id, window_start);
CREATE INDEX attempts_to_search ON attempts (series_id, status, business_date, batch_id, context);
CREATE INDEX attempts_of_batch ON attempts (batch_id) WHERE batch_id <> -1;
CREATE INDEX attempts_by_context ON attempts (context);
CREATE INDEX attempts_running ON attempts (run_id) WHERE status = 'RUNNING';

-- The verdict on one constraint of a check, or on one metric of a reconciliation.
CREATE TABLE findings (
    id {id},
    attempt_id BIGINT NOT NULL,
    kind TEXT NOT NULL,
    name TEXT NOT NULL,
    definition TEXT NOT NULL,
    status TEXT NOT NULL,
    examined BIGINT NOT NULL,
    failed BIGINT,
    source_name TEXT NOT NULL,
    target_name TEXT,
    tolerance TEXT,
    source_value TEXT,
    target_value TEXT
);
CREATE INDEX findings_of_attempt ON findings (attempt_id);

-- The first of a finding's failing keys or differing groups.
CREATE TABLE finding_details (
    finding_id BIGINT NOT NULL,
    number INTEGER NOT NULL,
    row_key TEXT NOT NULL,
    row_count BIGINT,
    problem TEXT,
    source_value TEXT,
    target_value TEXT,
    difference TEXT,
    PRIMARY KEY (finding_id, number)
);

-- One business date of one batch, for one context.
CREATE TABLE batches (
    id {id},
    environment TEXT NOT NULL,
    name TEXT NOT NULL,
    context_key TEXT NOT NULL,
    context TEXT NOT NULL,
    window_start BIGINT NOT NULL,
    window_end BIGINT NOT NULL,
    business_date TEXT NOT NULL,
    status TEXT NOT NULL,
    opened_at BIGINT NOT NULL,
    UNIQUE (environment, name, context_key, window_start)
);

CREATE TABLE stages (
    id {id},
    batch_id BIGINT NOT NULL,
    name TEXT NOT NULL,
    status TEXT NOT NULL,
    run_id BIGINT,
    as_of BIGINT,
    started_at BIGINT,
    ended_at BIGINT,
    message TEXT,
    UNIQUE (batch_id, name)
);
CREATE INDEX stages_running ON stages (run_id) WHERE status = 'RUNNING';

-- What a stage had to wait for when it was last looked at. The kinds are order, pair, wait_for and when.
CREATE TABLE gates (
    stage_id BIGINT NOT NULL,
    kind TEXT NOT NULL,
    detail TEXT NOT NULL,
    met INTEGER NOT NULL,
    checked_at BIGINT NOT NULL
);
CREATE INDEX gates_of_stage ON gates (stage_id);

-- Every tick up to `through` has been dealt with, the last of them by `run_id`.
CREATE TABLE schedules (
    environment TEXT NOT NULL,
    name TEXT NOT NULL,
    rule TEXT NOT NULL,
    through BIGINT NOT NULL,
    run_id BIGINT,
    PRIMARY KEY (environment, name)
);

CREATE TABLE notes (
    owner TEXT NOT NULL,
    name TEXT NOT NULL,
    value TEXT NOT NULL,
    PRIMARY KEY (owner, name)
);

CREATE TABLE locks (
    name TEXT PRIMARY KEY,
    id BIGINT NOT NULL,
    machine TEXT NOT NULL,
    pid BIGINT NOT NULL,
    expires_at BIGINT NOT NULL
);

-- What an alert is still to say, for each channel. A row goes once its message has been sent.
CREATE TABLE outbox (
    id {id},
    job TEXT NOT NULL,
    channel TEXT NOT NULL,
    alert TEXT NOT NULL
);
