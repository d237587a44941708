BEGIN TRANSACTION;
CREATE TABLE attempts (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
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
INSERT INTO "attempts" VALUES(1,1,1,1,-2305843009213693952,2305843009213693952,1,'cf94bc513ec39f15c74a8144','load','new','2026-03-04 00:00:00',-1,-1,'{}','{}','SUCCESS',1772755200705431,1772755201132265,NULL,3,0);
INSERT INTO "attempts" VALUES(2,1,2,2,-2305843009213693952,2305843009213693952,1,'184e7d650b23307601a36fe6','load','new','2026-03-04 00:00:00',-1,-1,'{}','{}','SUCCESS',1772755201136896,1772755201148407,NULL,2,0);
INSERT INTO "attempts" VALUES(3,1,3,3,1772323200000000,1772409600000000,1,'c2e873fb9f867ee9a5adae79','load','new','2026-03-01 00:00:00',-1,-1,'{}','{}','SUCCESS',1772755201374933,1772755201402665,NULL,1,0);
INSERT INTO "attempts" VALUES(4,1,3,3,1772409600000000,1772496000000000,1,'a4a5297ed0da11bcc8eea9e5','load','new','2026-03-02 00:00:00',-1,-1,'{}','{}','SUCCESS',1772755201379045,1772755201409925,NULL,1,0);
INSERT INTO "attempts" VALUES(5,1,3,3,1772496000000000,1772582400000000,1,'b962a3d22fc2ffd4b0e00687','load','new','2026-03-03 00:00:00',-1,-1,'{}','{}','SUCCESS',1772755201385138,1772755201414545,NULL,1,0);
INSERT INTO "attempts" VALUES(6,1,4,4,1772323200000000,1772409600000000,1,'75f77bd67594d308578bac32','load','new','2026-03-01 00:00:00',-1,-1,'{}','{}','SUCCESS',1772755201456242,1772755201479326,NULL,1,0);
INSERT INTO "attempts" VALUES(7,1,4,4,1772409600000000,1772496000000000,1,'7f511f67a147e1288ba3788d','load','new','2026-03-02 00:00:00',-1,-1,'{}','{}','SUCCESS',1772755201456991,1772755201492876,NULL,1,0);
INSERT INTO "attempts" VALUES(8,1,4,4,1772496000000000,1772582400000000,1,'e8e2fd8e5c660eed6ee85f32','load','new','2026-03-03 00:00:00',-1,-1,'{}','{}','SUCCESS',1772755201458148,1772755201491405,NULL,1,0);
INSERT INTO "attempts" VALUES(9,1,5,5,1772323200000000,1772409600000000,1,'38f7cff6545bd7159521cd5a','shell','new','2026-03-01 00:00:00',-1,-1,'{}','{}','SUCCESS',1772755201499187,1772755201503775,NULL,NULL,0);
INSERT INTO "attempts" VALUES(10,1,5,5,1772409600000000,1772496000000000,1,'550a8d643d6d43f2ff64fbea','shell','new','2026-03-02 00:00:00',-1,-1,'{}','{}','SUCCESS',1772755201504528,1772755201510572,NULL,NULL,0);
INSERT INTO "attempts" VALUES(11,1,5,5,1772496000000000,1772582400000000,1,'55bf4cb7698c177369bc7453','shell','new','2026-03-03 00:00:00',-1,-1,'{}','{}','SUCCESS',1772755201513997,1772755201516836,NULL,NULL,0);
INSERT INTO "attempts" VALUES(12,1,6,6,1772323200000000,1772409600000000,1,'b143b4bcfb2c5c813eebbcdc','load','new','2026-03-01 00:00:00',-1,-1,'{}','{}','SUCCESS',1772755201531228,1772755201652187,NULL,2,0);
INSERT INTO "attempts" VALUES(13,1,6,6,1772409600000000,1772496000000000,1,'304d034cea572a95b7571d0a','load','new','2026-03-02 00:00:00',-1,-1,'{}','{}','SUCCESS',1772755201532398,1772755201670182,NULL,2,0);
INSERT INTO "attempts" VALUES(14,1,6,6,1772496000000000,1772582400000000,1,'921053ad64d329024fa06b5c','load','new','2026-03-03 00:00:00',-1,-1,'{}','{}','SUCCESS',1772755201533743,1772755201688616,NULL,2,0);
INSERT INTO "attempts" VALUES(15,1,7,7,-2305843009213693952,2305843009213693952,1,'3c88e53afae8012afb9dfafa','load','new','2026-03-04 00:00:00',-1,-1,'{}','{}','SUCCESS',1772755201702782,1772755201716488,NULL,1,0);
INSERT INTO "attempts" VALUES(16,1,8,8,1772323200000000,1772409600000000,1,'49f4c210cae08604d3cd3b9b','load','new','2026-03-01 00:00:00',-1,-1,'{}','{}','SUCCESS',1772755201723358,1772755201767279,NULL,2,0);
INSERT INTO "attempts" VALUES(17,1,8,8,1772409600000000,1772496000000000,1,'f78fdb8f52358315de37383a','load','new','2026-03-02 00:00:00',-1,-1,'{}','{}','SUCCESS',1772755201724192,1772755201782171,NULL,2,0);
INSERT INTO "attempts" VALUES(18,1,8,8,1772496000000000,1772582400000000,1,'df3dc77c73d210fdec9dc0bd','load','new','2026-03-03 00:00:00',-1,-1,'{}','{}','SUCCESS',1772755201729004,1772755201774000,NULL,2,0);
INSERT INTO "attempts" VALUES(19,1,9,9,1772323200000000,1772409600000000,1,'de2c014e1de3a52569a22231','load','new','2026-03-01 00:00:00',-1,-1,'{}','{}','SUCCESS',1772755201810770,1772755201833137,NULL,1,0);
INSERT INTO "attempts" VALUES(20,1,9,9,1772409600000000,1772496000000000,1,'ba6997d53d7deab7867f1b71','load','new','2026-03-02 00:00:00',-1,-1,'{}','{}','SUCCESS',1772755201811512,1772755201838113,NULL,1,0);
INSERT INTO "attempts" VALUES(21,1,9,9,1772496000000000,1772582400000000,1,'2bb8169355a03f0e0c52a874','load','new','2026-03-03 00:00:00',-1,-1,'{}','{}','SUCCESS',1772755201814554,1772755201842073,NULL,1,0);
INSERT INTO "attempts" VALUES(22,1,10,10,1772496000000000,1772582400000000,1,'4465df2da70509b15a16385e','sql','new','2026-03-03 00:00:00',-1,-1,'{}','{}','SUCCESS',1772755201858734,1772755201864185,NULL,2,0);
INSERT INTO "attempts" VALUES(23,2,11,1,-2305843009213693952,2305843009213693952,1,'b4fd3b26fc736aeeec2107ac','load','every run','2026-03-04 00:00:00',-1,-1,'{}','{}','SUCCESS',1772755202689749,1772755202965569,NULL,2,0);
INSERT INTO "attempts" VALUES(24,2,12,2,-2305843009213693952,2305843009213693952,1,'e7f0ab0a8adc82683e97647e','load','every run','2026-03-04 00:00:00',-1,-1,'{}','{}','SUCCESS',1772755202974856,1772755203009948,NULL,2,0);
INSERT INTO "attempts" VALUES(25,2,13,3,1772323200000000,1772409600000000,1,'f7893c482c73ec4485331262','load','stale','2026-03-01 00:00:00',-1,-1,'{}','{}','SUCCESS',1772755203051380,1772755203064633,NULL,1,0);
INSERT INTO "attempts" VALUES(26,2,14,4,1772323200000000,1772409600000000,1,'4922cd18671f32cdb37b8415','load','stale','2026-03-01 00:00:00',-1,-1,'{}','{}','SUCCESS',1772755203103200,1772755203116882,NULL,1,0);
INSERT INTO "attempts" VALUES(27,2,19,9,1772409600000000,1772496000000000,1,'871a70a863e36d1fe076cfde','load','stale','2026-03-02 00:00:00',-1,-1,'{}','{}','SUCCESS',1772755203391651,1772755203411128,NULL,1,0);
INSERT INTO "attempts" VALUES(28,2,19,9,1772496000000000,1772582400000000,1,'91c137f7ff8bbb7e982e90ca','load','stale','2026-03-03 00:00:00',-1,-1,'{}','{}','SUCCESS',1772755203414656,1772755203426024,NULL,1,0);
INSERT INTO "attempts" VALUES(29,3,21,1,-2305843009213693952,2305843009213693952,1,'756b3916b90dbfa897096b31','load','every run','2026-03-04 00:00:00',-1,-1,'{}','{}','SUCCESS',1772755204399618,1772755204737502,NULL,2,0);
CREATE TABLE backfills (
    series_id BIGINT NOT NULL,
    window_start BIGINT NOT NULL,
    window_end BIGINT NOT NULL,
    basis TEXT NOT NULL,
    run_id BIGINT NOT NULL,
    PRIMARY KEY (series_id, window_start, window_end)
);
CREATE TABLE batches (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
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
CREATE TABLE findings (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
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
CREATE TABLE gates (
    stage_id BIGINT NOT NULL,
    kind TEXT NOT NULL,
    detail TEXT NOT NULL,
    met INTEGER NOT NULL,
    checked_at BIGINT NOT NULL
);
CREATE TABLE ledger_version (version INTEGER NOT NULL);
INSERT INTO "ledger_version" VALUES(4);
CREATE TABLE locks (
    name TEXT PRIMARY KEY,
    id BIGINT NOT NULL,
    machine TEXT NOT NULL,
    pid BIGINT NOT NULL,
    expires_at BIGINT NOT NULL
);
CREATE TABLE lost_results (
    series_id BIGINT NOT NULL,
    window_start BIGINT NOT NULL,
    window_end BIGINT NOT NULL,
    checksum TEXT,
    changed_at BIGINT,
    restated_at BIGINT,
    PRIMARY KEY (series_id, window_start, window_end)
);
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
INSERT INTO "marks" VALUES('default','lifetime','inputs ["warehouse", "", "", []]',NULL,-2305843009213693952,2305843009213693952,1772755201692639,'follows','prices');
INSERT INTO "marks" VALUES('default','lifetime','inputs ["warehouse", "", "", []]',NULL,-2305843009213693952,2305843009213693952,1772755201692639,'tracked','b8b332256cb36875');
INSERT INTO "marks" VALUES('default','daily','inputs ["warehouse", "", "", []]',NULL,-2305843009213693952,2305843009213693952,1772755201163142,'tracked','fd82ef953e992720');
INSERT INTO "marks" VALUES('default','daily','inputs ["warehouse", "", "", []]',NULL,-2305843009213693952,2305843009213693952,1772755201163142,'follows','orders');
INSERT INTO "marks" VALUES('default','by_country','inputs ["warehouse", "", "", []]',NULL,-2305843009213693952,2305843009213693952,1772755201420890,'tracked','39b5a60b4b84c630');
INSERT INTO "marks" VALUES('default','by_country','inputs ["warehouse", "", "", []]',NULL,-2305843009213693952,2305843009213693952,1772755201420890,'follows','orders');
INSERT INTO "marks" VALUES('default','by_country','inputs ["warehouse", "", "", []]','',1772409600000000,1772496000000000,1772755203074194,'unbounded','customers');
INSERT INTO "marks" VALUES('default','by_country','inputs ["warehouse", "", "", []]',NULL,-2305843009213693952,2305843009213693952,1772755201420890,'follows','customers');
INSERT INTO "marks" VALUES('default','command','needs','',1772323200000000,1772409600000000,1772755203064633,'restated','daily');
INSERT INTO "marks" VALUES('default','daily_visits','inputs ["warehouse", "", "", []]',NULL,-2305843009213693952,2305843009213693952,1772755203351346,'edited','');
INSERT INTO "marks" VALUES('default','daily_visits','inputs ["warehouse", "", "", []]','',1772323200000000,1772409600000000,1772755203351346,'input','visits');
INSERT INTO "marks" VALUES('default','daily_visits','inputs ["warehouse", "", "", []]',NULL,-2305843009213693952,2305843009213693952,1772755201787644,'tracked','745f9eca37d914a3');
INSERT INTO "marks" VALUES('default','daily_visits','inputs ["warehouse", "", "", []]','',1772323200000000,1772409600000000,1772755203351346,'gone','visits');
INSERT INTO "marks" VALUES('default','daily_visits','inputs ["warehouse", "", "", []]',NULL,-2305843009213693952,2305843009213693952,1772755201787644,'follows','visits');
INSERT INTO "marks" VALUES('default','retention','needs','',1772496000000000,1772582400000000,1772755203450839,'restated','daily_visits');
CREATE TABLE notes (
    owner TEXT NOT NULL,
    name TEXT NOT NULL,
    value TEXT NOT NULL,
    PRIMARY KEY (owner, name)
);
INSERT INTO "notes" VALUES('views','job_info','a39e613fab7e9df6');
INSERT INTO "notes" VALUES('views','job_info_param','5aa37e41391773af');
INSERT INTO "notes" VALUES('views','batch_control','2855d030c94e5665');
INSERT INTO "notes" VALUES('views','batch_constraint','40de3b6ee3eb9cfd');
INSERT INTO "notes" VALUES('views','watermark','30b8d99a8b8c77bf');
INSERT INTO "notes" VALUES('views','check_constraint_summary','9516c8c78e869617');
INSERT INTO "notes" VALUES('views','check_constraint_detail','bd0109f3bbfd7c90');
INSERT INTO "notes" VALUES('views','recon_summary','1af3473d4133d10c');
INSERT INTO "notes" VALUES('views','recon_detail','5651ba39f3b838ec');
INSERT INTO "notes" VALUES('targets/default','orders','{"af62d3c6d22e": "current"}');
INSERT INTO "notes" VALUES('actions/default','orders','[[0, "c2a9f0e3864f9e38", "2e0b91a9ee47e1be"]]');
INSERT INTO "notes" VALUES('targets/default','customers','{"8a0e3c60919e": "current"}');
INSERT INTO "notes" VALUES('targets/default','daily','{"95b1d2c0c6c5": "current"}');
INSERT INTO "notes" VALUES('actions/default','daily','[[0, "8a4561e533c77688", "eda0bb23acda9bff"]]');
INSERT INTO "notes" VALUES('targets/default','by_country','{"28984a3974b1": "current"}');
INSERT INTO "notes" VALUES('actions/default','by_country','[[0, "adad842a65790da4", "61319aaaadbda1d7"]]');
INSERT INTO "notes" VALUES('definitions/default','command','1282804790c6a37d');
INSERT INTO "notes" VALUES('actions/default','command','[[0, "1282804790c6a37d", "e42a0dc7a1bddae8"]]');
INSERT INTO "notes" VALUES('targets/default','prices','{"200b2578d821": "current"}');
INSERT INTO "notes" VALUES('actions/default','prices','[[0, "b632c4a0addcc54c", "1b49692d2b9f3c6b"]]');
INSERT INTO "notes" VALUES('targets/default','lifetime','{"bf5a87d2dc4a": "current"}');
INSERT INTO "notes" VALUES('targets/default','visits','{"3e9524ec221f": "current"}');
INSERT INTO "notes" VALUES('actions/default','visits','[[0, "077424bf2d2a6f08", "fe4266ceb43874d6"]]');
INSERT INTO "notes" VALUES('targets/default','daily_visits','{"fcce2711d8de": "current"}');
INSERT INTO "notes" VALUES('warehouses/default','retention','1e618c3c5826aad01764a2e0');
INSERT INTO "notes" VALUES('definitions/default','retention','693f147c2048e9e8');
INSERT INTO "notes" VALUES('actions/default','retention','[[0, "693f147c2048e9e8", "194a9defa52c64be"]]');
INSERT INTO "notes" VALUES('checkpoints/default','retention','[1772755201852921, 1772755201866585]');
INSERT INTO "notes" VALUES('fresh/default/command','daily','1772755203119783');
INSERT INTO "notes" VALUES('listings/default/prices','71882d5674dd38e723fe00cb9b1e816fc7f78d0d4f1f52cbe7f1239415de6b5a','69cde5cf83c48cd41bcd77248644d63bee699cfcb56b0ca5769c3ca2ec9bd0d9');
INSERT INTO "notes" VALUES('listings/default/visits','1e3da72053becf341ce5dc1aca8e587403f8c2075c927265d3a05b96d1976adb','08bb7d0697c9dddabdf0d71cff9dc4937053f424eb39d2d78617d64de718b0bd');
INSERT INTO "notes" VALUES('actions/default','daily_visits','[[0, "4d886a653469b36c", "f2ddac4b932a216e"], [1772755203382493, "e3798886bc15c569", "927be16b251cd9ce"]]');
INSERT INTO "notes" VALUES('fresh/default/daily_visits','visits','1772755203452219');
INSERT INTO "notes" VALUES('fresh/default/retention','daily_visits','1772755203455456');
CREATE TABLE notices (
    environment TEXT NOT NULL,
    job TEXT NOT NULL,
    subject TEXT NOT NULL,
    message TEXT NOT NULL,
    PRIMARY KEY (environment, job, subject)
);
CREATE TABLE outbox (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    job TEXT NOT NULL,
    channel TEXT NOT NULL,
    alert TEXT NOT NULL
, all_channels TEXT NOT NULL DEFAULT '', state TEXT NOT NULL DEFAULT 'waiting', problem TEXT, problem_at BIGINT);
CREATE TABLE runs (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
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
INSERT INTO "runs" VALUES(1,'run','orders customers daily by_country command prices lifetime visits daily_visits retention','default','SUCCESS',1772582400000000,1772755200292720,1772755201870953,1772755260292720,'host/1',29989,NULL,NULL,'{"params": {}, "within": null, "threads": null, "keys": {}, "redo": false, "keeps_params": false, "full": false, "stages": [], "session": false, "group": null}',0);
INSERT INTO "runs" VALUES(2,'run','orders customers daily by_country command prices lifetime visits daily_visits retention','default','WARNING',1772582400000000,1772755202350075,1772755203456731,1772755262350075,'host/1',30187,NULL,'by_country: A change in `customers` reaches 1 finished window, whose query reads rows of any age there. They were kept. To redo such windows, as for a running total, set `restate: true` on the job. To keep them as they were built, as for the prices of the day, set `restate: false`.','{"params": {}, "within": null, "threads": null, "keys": {}, "redo": false, "keeps_params": false, "full": false, "stages": [], "session": false, "group": null}',0);
INSERT INTO "runs" VALUES(3,'run','orders','default','SUCCESS',1772582400000000,1772755204005047,1772755204739203,1772755264005047,'host/1',30336,NULL,NULL,'{"params": {}, "within": null, "threads": null, "keys": {}, "redo": false, "keeps_params": false, "full": false, "stages": [], "session": false, "group": null}',0);
CREATE TABLE schedules (
    environment TEXT NOT NULL,
    name TEXT NOT NULL,
    rule TEXT NOT NULL,
    through BIGINT NOT NULL,
    run_id BIGINT,
    PRIMARY KEY (environment, name)
);
CREATE TABLE series (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    environment TEXT NOT NULL,
    job TEXT NOT NULL,
    unit_key TEXT NOT NULL,
    context TEXT NOT NULL,
    succeeded BIGINT NOT NULL DEFAULT 0,
    row_count BIGINT,
    UNIQUE (environment, job, unit_key)
);
INSERT INTO "series" VALUES(1,'default','orders','','{}',1,2);
INSERT INTO "series" VALUES(2,'default','customers','','{}',1,2);
INSERT INTO "series" VALUES(3,'default','daily','','{}',3,3);
INSERT INTO "series" VALUES(4,'default','by_country','','{}',3,3);
INSERT INTO "series" VALUES(5,'default','command','','{}',3,NULL);
INSERT INTO "series" VALUES(6,'default','prices','','{}',3,6);
INSERT INTO "series" VALUES(7,'default','lifetime','','{}',1,1);
INSERT INTO "series" VALUES(8,'default','visits','','{}',3,6);
INSERT INTO "series" VALUES(9,'default','daily_visits','','{}',3,3);
INSERT INTO "series" VALUES(10,'default','retention','','{}',1,2);
CREATE TABLE skips (
    series_id BIGINT NOT NULL,
    window_start BIGINT NOT NULL,
    window_end BIGINT NOT NULL,
    skipped_at BIGINT NOT NULL,
    PRIMARY KEY (series_id, window_start, window_end)
);
CREATE TABLE spans (
    series_id BIGINT NOT NULL,
    span_start BIGINT NOT NULL,
    span_end BIGINT NOT NULL,
    basis TEXT NOT NULL,
    version TEXT,
    PRIMARY KEY (series_id, span_start)
);
INSERT INTO "spans" VALUES(5,1772323200000000,1772582400000000,'{"layout":"with a window","params":{}}',NULL);
INSERT INTO "spans" VALUES(6,1772323200000000,1772582400000000,'{"layout":"with a window as merge by product","params":{}}',NULL);
INSERT INTO "spans" VALUES(7,-2305843009213693952,2305843009213693952,'{"layout":"with no window as replace","params":{}}','inputs 824d96433669ad23');
INSERT INTO "spans" VALUES(8,1772323200000000,1772582400000000,'{"layout":"with a window as replace","params":{}}',NULL);
INSERT INTO "spans" VALUES(10,1772496000000000,1772582400000000,'{"layout":"with a window","params":{}}',NULL);
INSERT INTO "spans" VALUES(2,-2305843009213693952,2305843009213693952,'{"layout":"with no window as merge by id","params":{}}',NULL);
INSERT INTO "spans" VALUES(3,1772323200000000,1772582400000000,'{"layout":"with a window as replace","params":{}}',NULL);
INSERT INTO "spans" VALUES(4,1772323200000000,1772582400000000,'{"layout":"with a window as replace","params":{}}',NULL);
INSERT INTO "spans" VALUES(9,1772323200000000,1772582400000000,'{"layout":"with a window as replace","params":{}}',NULL);
INSERT INTO "spans" VALUES(1,-2305843009213693952,2305843009213693952,'{"layout":"with no window as merge by id","params":{}}',NULL);
CREATE TABLE stages (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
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
CREATE TABLE steps (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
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
INSERT INTO "steps" VALUES(1,1,NULL,'job','orders','default','63a2d99c6d7783368989980224803814',0,'','2026-03-04 00:00:00','{}','SUCCESS',1772755200294761,1772755201133559,NULL);
INSERT INTO "steps" VALUES(2,1,NULL,'job','customers','default','eb2d5bf9725ed4b629cdd450775bb840',0,'','2026-03-04 00:00:00','{}','SUCCESS',1772755201133975,1772755201149401,NULL);
INSERT INTO "steps" VALUES(3,1,NULL,'job','daily','default','854ab564c4ba634006484d53c9ced555',0,'','2026-03-04 00:00:00','{}','SUCCESS',1772755201149732,1772755201416310,NULL);
INSERT INTO "steps" VALUES(4,1,NULL,'job','by_country','default','840c3ecde376d1511ef9a67b9151fb73',0,'','2026-03-04 00:00:00','{}','SUCCESS',1772755201416597,1772755201493781,NULL);
INSERT INTO "steps" VALUES(5,1,NULL,'job','command','default','a81473fdf95ac9fc36a73e8edc2db664',0,'','2026-03-04 00:00:00','{}','SUCCESS',1772755201494057,1772755201518403,NULL);
INSERT INTO "steps" VALUES(6,1,NULL,'job','prices','default','539e0c29d794e13f73e7fb1bbe73ac92',0,'','2026-03-04 00:00:00','{}','SUCCESS',1772755201518653,1772755201690802,NULL);
INSERT INTO "steps" VALUES(7,1,NULL,'job','lifetime','default','073ce98dc72de09f843d0e061217aadb',0,'','2026-03-04 00:00:00','{}','SUCCESS',1772755201691105,1772755201718153,NULL);
INSERT INTO "steps" VALUES(8,1,NULL,'job','visits','default','89ebb3939986546b9fb06181aad9bf3f',0,'','2026-03-04 00:00:00','{}','SUCCESS',1772755201718535,1772755201783239,NULL);
INSERT INTO "steps" VALUES(9,1,NULL,'job','daily_visits','default','355fce82bf5035ed8c3eafed6e24f99a',0,'','2026-03-04 00:00:00','{}','SUCCESS',1772755201783699,1772755201843757,NULL);
INSERT INTO "steps" VALUES(10,1,NULL,'job','retention','default','3cd9fc6bebce60f06ead62e7e72f793c',0,'','2026-03-04 00:00:00','{}','SUCCESS',1772755201844136,1772755201865858,NULL);
INSERT INTO "steps" VALUES(11,2,NULL,'job','orders','default','63a2d99c6d7783368989980224803814',0,'','2026-03-04 00:00:00','{}','SUCCESS',1772755202351945,1772755202967550,NULL);
INSERT INTO "steps" VALUES(12,2,NULL,'job','customers','default','eb2d5bf9725ed4b629cdd450775bb840',0,'','2026-03-04 00:00:00','{}','SUCCESS',1772755202968048,1772755203010993,NULL);
INSERT INTO "steps" VALUES(13,2,NULL,'job','daily','default','854ab564c4ba634006484d53c9ced555',0,'','2026-03-04 00:00:00','{}','SUCCESS',1772755203011281,1772755203065988,NULL);
INSERT INTO "steps" VALUES(14,2,NULL,'job','by_country','default','840c3ecde376d1511ef9a67b9151fb73',0,'','2026-03-04 00:00:00','{}','WARNING',1772755203066261,1772755203118153,'A change in `customers` reaches 1 finished window, whose query reads rows of any age there. They were kept. To redo such windows, as for a running total, set `restate: true` on the job. To keep them as they were built, as for the prices of the day, set `restate: false`.');
INSERT INTO "steps" VALUES(15,2,NULL,'job','command','default','a81473fdf95ac9fc36a73e8edc2db664',0,'','2026-03-04 00:00:00','{}','SUCCESS',1772755203118527,1772755203120624,NULL);
INSERT INTO "steps" VALUES(16,2,NULL,'job','prices','default','539e0c29d794e13f73e7fb1bbe73ac92',0,'','2026-03-04 00:00:00','{}','SUCCESS',1772755203123870,1772755203134777,NULL);
INSERT INTO "steps" VALUES(17,2,NULL,'job','lifetime','default','073ce98dc72de09f843d0e061217aadb',0,'','2026-03-04 00:00:00','{}','SUCCESS',1772755203135032,1772755203140794,NULL);
INSERT INTO "steps" VALUES(18,2,NULL,'job','visits','default','89ebb3939986546b9fb06181aad9bf3f',0,'','2026-03-04 00:00:00','{}','SUCCESS',1772755203141041,1772755203145869,NULL);
INSERT INTO "steps" VALUES(19,2,NULL,'job','daily_visits','default','355fce82bf5035ed8c3eafed6e24f99a',1,'','2026-03-04 00:00:00','{}','SUCCESS',1772755203146108,1772755203452702,NULL);
INSERT INTO "steps" VALUES(20,2,NULL,'job','retention','default','3cd9fc6bebce60f06ead62e7e72f793c',0,'','2026-03-04 00:00:00','{}','SUCCESS',1772755203452951,1772755203456196,NULL);
INSERT INTO "steps" VALUES(21,3,NULL,'job','orders','default','63a2d99c6d7783368989980224803814',0,'','2026-03-04 00:00:00','{}','SUCCESS',1772755204008470,1772755204738752,NULL);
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
    watermark TEXT, warning TEXT, alerted_for TEXT, is_restating INTEGER NOT NULL DEFAULT 0, restated_at BIGINT,
    PRIMARY KEY (series_id, window_start, window_end),
    CHECK (window_start < window_end)
);
INSERT INTO "units" VALUES(3,1772409600000000,1772496000000000,'done',1,4,0,NULL,1772582400000000,1772755201379045,1772755201409925,1772755201409925,'a4a5297ed0da11bcc8eea9e5','{"layout":"with a window as replace","params":{}}',NULL,1,'a42781:c0a56ce820139487',NULL,NULL,NULL,0,NULL);
INSERT INTO "units" VALUES(3,1772496000000000,1772582400000000,'done',1,5,0,NULL,1772582400000000,1772755201385138,1772755201414545,1772755201414545,'b962a3d22fc2ffd4b0e00687','{"layout":"with a window as replace","params":{}}',NULL,1,'a42781:bb7957b4595f5824',NULL,NULL,NULL,0,NULL);
INSERT INTO "units" VALUES(4,1772496000000000,1772582400000000,'done',1,8,0,NULL,1772582400000000,1772755201458148,1772755201491405,1772755201491405,'e8e2fd8e5c660eed6ee85f32','{"layout":"with a window as replace","params":{}}',NULL,1,'a42781:235564eb7149c8e3',NULL,NULL,NULL,0,NULL);
INSERT INTO "units" VALUES(4,1772409600000000,1772496000000000,'done',1,7,0,NULL,1772582400000000,1772755201456991,1772755201492876,1772755201492876,'7f511f67a147e1288ba3788d','{"layout":"with a window as replace","params":{}}',NULL,1,'a42781:34b51e17cddfd36b',NULL,NULL,NULL,0,NULL);
INSERT INTO "units" VALUES(5,1772323200000000,1772409600000000,'done',1,9,0,NULL,1772582400000000,1772755201499187,1772755201503775,1772755201503775,'38f7cff6545bd7159521cd5a','{"layout":"with a window","params":{}}',NULL,NULL,NULL,NULL,NULL,NULL,0,NULL);
INSERT INTO "units" VALUES(5,1772409600000000,1772496000000000,'done',1,10,0,NULL,1772582400000000,1772755201504528,1772755201510572,1772755201510572,'550a8d643d6d43f2ff64fbea','{"layout":"with a window","params":{}}',NULL,NULL,NULL,NULL,NULL,NULL,0,NULL);
INSERT INTO "units" VALUES(5,1772496000000000,1772582400000000,'done',1,11,0,NULL,1772582400000000,1772755201513997,1772755201516836,1772755201516836,'55bf4cb7698c177369bc7453','{"layout":"with a window","params":{}}',NULL,NULL,NULL,NULL,NULL,NULL,0,NULL);
INSERT INTO "units" VALUES(6,1772323200000000,1772409600000000,'done',1,12,0,NULL,1772582400000000,1772755201531228,1772755201652187,1772755201652187,'b143b4bcfb2c5c813eebbcdc','{"layout":"with a window as merge by product","params":{}}',NULL,2,'a42781:8490ae0ffda4486d','{"pattern":"prices/2026-03-01.csv","files":{"prices/2026-03-01.csv":["32-1798893832165946269-1798897432165933370",32,"2838792ca1621b11fc188122",null]},"controls":[],"is_assumed":false}',NULL,NULL,0,NULL);
INSERT INTO "units" VALUES(6,1772409600000000,1772496000000000,'done',1,13,0,NULL,1772582400000000,1772755201532398,1772755201670182,1772755201670182,'304d034cea572a95b7571d0a','{"layout":"with a window as merge by product","params":{}}',NULL,2,'a42781:4604316c1c42a780','{"pattern":"prices/2026-03-02.csv","files":{"prices/2026-03-02.csv":["32-1798893832167404996-1798897432167392947",32,"c99c4457d83cd3cae2a91a4c",null]},"controls":[],"is_assumed":false}',NULL,NULL,0,NULL);
INSERT INTO "units" VALUES(6,1772496000000000,1772582400000000,'done',1,14,0,NULL,1772582400000000,1772755201533743,1772755201688616,1772755201688616,'921053ad64d329024fa06b5c','{"layout":"with a window as merge by product","params":{}}',NULL,2,'a42781:2d8b558b93d98be5','{"pattern":"prices/2026-03-03.csv","files":{"prices/2026-03-03.csv":["32-1798893832171112083-1798897432171099774",32,"d384c566c2b161612c8e89d4",null]},"controls":[],"is_assumed":false}',NULL,NULL,0,NULL);
INSERT INTO "units" VALUES(7,-2305843009213693952,2305843009213693952,'done',1,15,0,NULL,1772582400000000,1772755201702782,1772755201716488,1772755201716488,'3c88e53afae8012afb9dfafa','{"layout":"with no window as replace","params":{}}','inputs 824d96433669ad23',1,'a42781:4175798ac30d6a43',NULL,NULL,NULL,0,NULL);
INSERT INTO "units" VALUES(8,1772323200000000,1772409600000000,'done',1,16,0,NULL,1772582400000000,1772755201723358,1772755201767279,1772755201767279,'49f4c210cae08604d3cd3b9b','{"layout":"with a window as replace","params":{}}',NULL,2,'a42781:6425833831b7bcec','{"pattern":"visits/2026-03-01.csv","files":{"visits/2026-03-01.csv":["36-1798893832166017516-1798897432166010705",36,"18f3368460a1eae4ad5b82d6",null]},"controls":[],"is_assumed":false}',NULL,NULL,0,NULL);
INSERT INTO "units" VALUES(8,1772496000000000,1772582400000000,'done',1,18,0,NULL,1772582400000000,1772755201729004,1772755201774000,1772755201774000,'df3dc77c73d210fdec9dc0bd','{"layout":"with a window as replace","params":{}}',NULL,2,'a42781:00dea76947afa823','{"pattern":"visits/2026-03-03.csv","files":{"visits/2026-03-03.csv":["36-1798893832171179828-1798897432171172068",36,"1ebd8f4981af51fc4902e786",null]},"controls":[],"is_assumed":false}',NULL,NULL,0,NULL);
INSERT INTO "units" VALUES(8,1772409600000000,1772496000000000,'done',1,17,0,NULL,1772582400000000,1772755201724192,1772755201782171,1772755201782171,'f78fdb8f52358315de37383a','{"layout":"with a window as replace","params":{}}',NULL,2,'a42781:f68930e8fb4a1e8d','{"pattern":"visits/2026-03-02.csv","files":{"visits/2026-03-02.csv":["36-1798893832167465433-1798897432167459002",36,"1f2583679a87390362bf1a16",null]},"controls":[],"is_assumed":false}',NULL,NULL,0,NULL);
INSERT INTO "units" VALUES(9,1772323200000000,1772409600000000,'done',1,19,0,NULL,1772582400000000,1772755201810770,1772755201833137,1772755201833137,'de2c014e1de3a52569a22231','{"layout":"with a window as replace","params":{}}',NULL,1,'a42781:1fa1b0a14ecdecad',NULL,NULL,NULL,0,NULL);
INSERT INTO "units" VALUES(10,1772496000000000,1772582400000000,'done',1,22,0,NULL,1772582400000000,1772755201858734,1772755201864185,1772755201864185,'4465df2da70509b15a16385e','{"layout":"with a window","params":{}}',NULL,2,NULL,NULL,NULL,NULL,0,NULL);
INSERT INTO "units" VALUES(2,-2305843009213693952,2305843009213693952,'done',2,24,0,NULL,1772582400000000,1772755202974856,1772755203009948,1772755203009948,'e7f0ab0a8adc82683e97647e','{"layout":"with no window as merge by id","params":{}}',NULL,2,'a42781:a069f60be76e7eb6',NULL,NULL,NULL,0,NULL);
INSERT INTO "units" VALUES(3,1772323200000000,1772409600000000,'done',2,25,0,NULL,1772582400000000,1772755203051380,1772755203064633,1772755201402665,'f7893c482c73ec4485331262','{"layout":"with a window as replace","params":{}}',NULL,1,'a42781:18a74bbcb4d16ab0',NULL,NULL,NULL,0,1772755203064633);
INSERT INTO "units" VALUES(4,1772323200000000,1772409600000000,'done',2,26,0,NULL,1772582400000000,1772755203103200,1772755203116882,1772755201479326,'4922cd18671f32cdb37b8415','{"layout":"with a window as replace","params":{}}',NULL,1,'a42781:92eeb883f72b4113',NULL,NULL,NULL,0,1772755203116882);
INSERT INTO "units" VALUES(9,1772409600000000,1772496000000000,'done',2,27,0,NULL,1772582400000000,1772755203391651,1772755203450839,1772755201838113,'871a70a863e36d1fe076cfde','{"layout":"with a window as replace","params":{}}',NULL,1,'a42781:7915be96d0d63e8a',NULL,NULL,NULL,0,1772755203450839);
INSERT INTO "units" VALUES(9,1772496000000000,1772582400000000,'done',2,28,0,NULL,1772582400000000,1772755203414656,1772755203450839,1772755201842073,'91c137f7ff8bbb7e982e90ca','{"layout":"with a window as replace","params":{}}',NULL,1,'a42781:88eaaf350c05566a',NULL,NULL,NULL,0,1772755203450839);
INSERT INTO "units" VALUES(1,-2305843009213693952,2305843009213693952,'done',3,29,0,NULL,1772582400000000,1772755204399618,1772755204737502,1772755204737502,'756b3916b90dbfa897096b31','{"layout":"with no window as merge by id","params":{}}',NULL,2,'a42781:1a5979bded92c8ee','{"value": "5", "from": "5", "marks": [], "least": "4", "column": "version", "columns": ["amount", "customer", "day", "id", "version"], "new_columns": false, "derived": {}, "encrypted": {}, "source": "07da050834c5", "database": "d80326cae5ba"}',NULL,NULL,0,NULL);
CREATE INDEX runs_running ON runs (id) WHERE status = 'RUNNING';
CREATE INDEX steps_of_run ON steps (run_id);
CREATE INDEX steps_by_name ON steps (name, id);
CREATE INDEX steps_by_signature ON steps (signature, id);
CREATE INDEX steps_running ON steps (name) WHERE status = 'RUNNING';
CREATE INDEX units_unfinished ON units (series_id) WHERE state <> 'done';
CREATE INDEX units_never_done ON units (series_id, window_start) WHERE token IS NULL;
CREATE INDEX units_alerted ON units (series_id) WHERE alerted_at IS NOT NULL;
CREATE INDEX units_by_lateness ON units (series_id, (as_of - window_end));
CREATE INDEX units_by_success ON units (series_id, done_at);
CREATE INDEX attempts_of_run ON attempts (run_id);
CREATE INDEX attempts_of_unit ON attempts (series_id, window_start);
CREATE INDEX attempts_to_search ON attempts (series_id, status, business_date, batch_id, context);
CREATE INDEX attempts_of_batch ON attempts (batch_id) WHERE batch_id <> -1;
CREATE INDEX attempts_by_context ON attempts (context);
CREATE INDEX attempts_running ON attempts (run_id) WHERE status = 'RUNNING';
CREATE INDEX findings_of_attempt ON findings (attempt_id);
CREATE INDEX stages_running ON stages (run_id) WHERE status = 'RUNNING';
CREATE INDEX gates_of_stage ON gates (stage_id);
CREATE INDEX units_done_ahead ON units (series_id) WHERE as_of > began_at;
CREATE INDEX units_warned ON units (series_id) WHERE warning IS NOT NULL;
CREATE INDEX marks_of_job ON marks (environment, job);
CREATE VIEW job_info AS SELECT a.id AS job_instance_id, s.job AS name, s.environment, a.business_date, s.unit_key, a.batch_id, datetime(a.started_at / 1000000, 'unixepoch') || CASE WHEN a.started_at % 1000000 > 0 THEN printf('.%06d', a.started_at % 1000000) ELSE '' END AS start_time, datetime(a.ended_at / 1000000, 'unixepoch') || CASE WHEN a.ended_at % 1000000 > 0 THEN printf('.%06d', a.ended_at % 1000000) ELSE '' END AS end_time, a.module, a.status, a.message, a.row_count, a.rejected AS rejected_count, a.stage_id AS parent_job_instance_id, json_extract(a.params, '$.stage.value') AS stage, json_extract(a.params, '$.job_group.value') AS job_group, datetime(nullif(a.window_start, -2305843009213693952) / 1000000, 'unixepoch') || CASE WHEN nullif(a.window_start, -2305843009213693952) % 1000000 > 0 THEN printf('.%06d', nullif(a.window_start, -2305843009213693952) % 1000000) ELSE '' END AS window_start, datetime(nullif(a.window_end, 2305843009213693952) / 1000000, 'unixepoch') || CASE WHEN nullif(a.window_end, 2305843009213693952) % 1000000 > 0 THEN printf('.%06d', nullif(a.window_end, 2305843009213693952) % 1000000) ELSE '' END AS window_end, a.run_id, a.reason AS run_reason, a.number AS try_number FROM attempts a JOIN series s ON s.id = a.series_id;
CREATE VIEW job_info_param AS SELECT a.id AS job_instance_id, p.key AS param_name, json_extract(p.value, '$.value') AS param_value, json_extract(p.value, '$.from') AS layer FROM attempts a, json_each(a.params) p WHERE p.key NOT IN ('job_config_name', 'environment', 'job_instance_id', 'business_date', 'batch_id', 'stage_id') UNION ALL SELECT a.id, 'job_config_name', CAST(s.job AS TEXT), coalesce(json_extract(a.params, '$.job_config_name.from'), 'system') FROM attempts a JOIN series s ON s.id = a.series_id UNION ALL SELECT a.id, 'environment', CAST(s.environment AS TEXT), coalesce(json_extract(a.params, '$.environment.from'), 'system') FROM attempts a JOIN series s ON s.id = a.series_id UNION ALL SELECT a.id, 'job_instance_id', CAST(a.id AS TEXT), coalesce(json_extract(a.params, '$.job_instance_id.from'), 'system') FROM attempts a JOIN series s ON s.id = a.series_id UNION ALL SELECT a.id, 'business_date', CAST(a.business_date AS TEXT), coalesce(json_extract(a.params, '$.business_date.from'), 'system') FROM attempts a JOIN series s ON s.id = a.series_id UNION ALL SELECT a.id, 'batch_id', CAST(a.batch_id AS TEXT), coalesce(json_extract(a.params, '$.batch_id.from'), 'system') FROM attempts a JOIN series s ON s.id = a.series_id UNION ALL SELECT a.id, 'stage_id', CAST(a.stage_id AS TEXT), coalesce(json_extract(a.params, '$.stage_id.from'), 'system') FROM attempts a JOIN series s ON s.id = a.series_id;
CREATE VIEW batch_control AS SELECT b.id AS batch_id, b.name AS batch_name, b.environment, b.business_date, t.id AS stage_id, t.name AS stage, t.status, datetime(t.started_at / 1000000, 'unixepoch') || CASE WHEN t.started_at % 1000000 > 0 THEN printf('.%06d', t.started_at % 1000000) ELSE '' END AS start_time, datetime(t.ended_at / 1000000, 'unixepoch') || CASE WHEN t.ended_at % 1000000 > 0 THEN printf('.%06d', t.ended_at % 1000000) ELSE '' END AS end_time, t.message, t.run_id, b.status AS batch_status, datetime(b.opened_at / 1000000, 'unixepoch') || CASE WHEN b.opened_at % 1000000 > 0 THEN printf('.%06d', b.opened_at % 1000000) ELSE '' END AS open_time, datetime(nullif(b.window_start, -2305843009213693952) / 1000000, 'unixepoch') || CASE WHEN nullif(b.window_start, -2305843009213693952) % 1000000 > 0 THEN printf('.%06d', nullif(b.window_start, -2305843009213693952) % 1000000) ELSE '' END AS window_start, datetime(nullif(b.window_end, 2305843009213693952) / 1000000, 'unixepoch') || CASE WHEN nullif(b.window_end, 2305843009213693952) % 1000000 > 0 THEN printf('.%06d', nullif(b.window_end, 2305843009213693952) % 1000000) ELSE '' END AS window_end FROM batches b JOIN stages t ON t.batch_id = b.id;
CREATE VIEW batch_constraint AS SELECT b.id AS batch_id, b.name AS batch_name, b.environment, b.business_date, t.id AS stage_id, t.name AS stage, g.kind AS constraint_type, g.detail AS definition, g.met AS is_met, datetime(g.checked_at / 1000000, 'unixepoch') || CASE WHEN g.checked_at % 1000000 > 0 THEN printf('.%06d', g.checked_at % 1000000) ELSE '' END AS checked_time FROM batches b JOIN stages t ON t.batch_id = b.id JOIN gates g ON g.stage_id = t.id;
CREATE VIEW watermark AS SELECT s.job AS name, s.environment, s.unit_key, datetime(nullif(u.window_end, 2305843009213693952) / 1000000, 'unixepoch') || CASE WHEN nullif(u.window_end, 2305843009213693952) % 1000000 > 0 THEN printf('.%06d', nullif(u.window_end, 2305843009213693952) % 1000000) ELSE '' END AS covered_until, json_extract(u.watermark, '$.column') AS watermark_column, json_extract(u.watermark, '$.value') AS watermark_value, datetime(u.done_at / 1000000, 'unixepoch') || CASE WHEN u.done_at % 1000000 > 0 THEN printf('.%06d', u.done_at % 1000000) ELSE '' END AS success_time FROM series s JOIN units u ON u.series_id = s.id AND u.token IS NOT NULL AND u.window_start = (SELECT max(window_start) FROM units WHERE series_id = s.id AND token IS NOT NULL) WHERE u.window_end < 2305843009213693952 OR json_extract(u.watermark, '$.column') IS NOT NULL;
CREATE VIEW check_constraint_summary AS SELECT a.id AS job_instance_id, s.job AS name, s.environment, a.business_date, s.unit_key, a.batch_id, datetime(a.started_at / 1000000, 'unixepoch') || CASE WHEN a.started_at % 1000000 > 0 THEN printf('.%06d', a.started_at % 1000000) ELSE '' END AS start_time, f.source_name AS table_name, f.name AS constraint_name, f.kind AS constraint_type, f.definition, f.status, f.examined AS row_count, f.failed AS failed_rows, f.source_value AS newest_value FROM attempts a JOIN series s ON s.id = a.series_id JOIN findings f ON f.attempt_id = a.id WHERE f.kind <> 'metric';
CREATE VIEW check_constraint_detail AS SELECT a.id AS job_instance_id, s.job AS name, s.environment, a.business_date, s.unit_key, a.batch_id, datetime(a.started_at / 1000000, 'unixepoch') || CASE WHEN a.started_at % 1000000 > 0 THEN printf('.%06d', a.started_at % 1000000) ELSE '' END AS start_time, f.source_name AS table_name, f.name AS constraint_name, f.kind AS constraint_type, d.row_key, d.row_count FROM attempts a JOIN series s ON s.id = a.series_id JOIN findings f ON f.attempt_id = a.id JOIN finding_details d ON d.finding_id = f.id WHERE f.kind <> 'metric';
CREATE VIEW recon_summary AS SELECT a.id AS job_instance_id, s.job AS name, s.environment, a.business_date, s.unit_key, a.batch_id, datetime(a.started_at / 1000000, 'unixepoch') || CASE WHEN a.started_at % 1000000 > 0 THEN printf('.%06d', a.started_at % 1000000) ELSE '' END AS start_time, f.source_name, f.target_name, f.name AS metric_name, f.definition, f.tolerance, f.status, f.examined AS groups_compared, f.failed AS groups_differing, f.source_value, f.target_value FROM attempts a JOIN series s ON s.id = a.series_id JOIN findings f ON f.attempt_id = a.id WHERE f.kind = 'metric';
CREATE VIEW recon_detail AS SELECT a.id AS job_instance_id, s.job AS name, s.environment, a.business_date, s.unit_key, a.batch_id, datetime(a.started_at / 1000000, 'unixepoch') || CASE WHEN a.started_at % 1000000 > 0 THEN printf('.%06d', a.started_at % 1000000) ELSE '' END AS start_time, f.name AS metric_name, d.row_key AS group_key, d.problem, d.source_value, d.target_value, d.difference FROM attempts a JOIN series s ON s.id = a.series_id JOIN findings f ON f.attempt_id = a.id JOIN finding_details d ON d.finding_id = f.id WHERE f.kind = 'metric';
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('runs',3);
INSERT INTO "sqlite_sequence" VALUES('steps',21);
INSERT INTO "sqlite_sequence" VALUES('series',10);
INSERT INTO "sqlite_sequence" VALUES('attempts',29);
COMMIT;
