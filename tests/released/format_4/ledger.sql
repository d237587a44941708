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
INSERT INTO "attempts" VALUES(1,1,1,1,-2305843009213693952,2305843009213693952,1,'d7621d099b90e88dcd83a16c','load','new','2026-03-04 00:00:00',-1,-1,'{}','{}','SUCCESS',1772755200658781,1772755200990751,NULL,3,0);
INSERT INTO "attempts" VALUES(2,1,2,2,-2305843009213693952,2305843009213693952,1,'00a1a499635759fd874955c2','load','new','2026-03-04 00:00:00',-1,-1,'{}','{}','SUCCESS',1772755200995954,1772755201021156,NULL,2,0);
INSERT INTO "attempts" VALUES(3,1,3,3,1772323200000000,1772409600000000,1,'038e6778472f384f1a934bdf','load','new','2026-03-01 00:00:00',-1,-1,'{}','{}','SUCCESS',1772755201337194,1772755201406361,NULL,1,0);
INSERT INTO "attempts" VALUES(4,1,3,3,1772409600000000,1772496000000000,1,'4082377c0688f0a04775c0fb','load','new','2026-03-02 00:00:00',-1,-1,'{}','{}','SUCCESS',1772755201361699,1772755201422093,NULL,1,0);
INSERT INTO "attempts" VALUES(5,1,3,3,1772496000000000,1772582400000000,1,'306fcf98d56ae2bc526c65ed','load','new','2026-03-03 00:00:00',-1,-1,'{}','{}','SUCCESS',1772755201376819,1772755201447130,NULL,1,0);
INSERT INTO "attempts" VALUES(6,1,4,4,1772323200000000,1772409600000000,1,'664da399e6187811c3ff11f5','load','new','2026-03-01 00:00:00',-1,-1,'{}','{}','SUCCESS',1772755201505133,1772755201563970,NULL,1,0);
INSERT INTO "attempts" VALUES(7,1,4,4,1772409600000000,1772496000000000,1,'1bccd2a73090a4ff1244fb9f','load','new','2026-03-02 00:00:00',-1,-1,'{}','{}','SUCCESS',1772755201515585,1772755201575424,NULL,1,0);
INSERT INTO "attempts" VALUES(8,1,4,4,1772496000000000,1772582400000000,1,'ea45a61ab29645b7424dafd7','load','new','2026-03-03 00:00:00',-1,-1,'{}','{}','SUCCESS',1772755201520666,1772755201589328,NULL,1,0);
INSERT INTO "attempts" VALUES(9,1,5,5,1772323200000000,1772409600000000,1,'d527496246966d21fad9b590','shell','new','2026-03-01 00:00:00',-1,-1,'{}','{}','SUCCESS',1772755201596976,1772755201605463,NULL,NULL,0);
INSERT INTO "attempts" VALUES(10,1,5,5,1772409600000000,1772496000000000,1,'5783d3f9abf7b01b727a35ca','shell','new','2026-03-02 00:00:00',-1,-1,'{}','{}','SUCCESS',1772755201606376,1772755201612726,NULL,NULL,0);
INSERT INTO "attempts" VALUES(11,1,5,5,1772496000000000,1772582400000000,1,'5ada3c85921cab30b33de177','shell','new','2026-03-03 00:00:00',-1,-1,'{}','{}','SUCCESS',1772755201613549,1772755201616804,NULL,NULL,0);
INSERT INTO "attempts" VALUES(12,1,6,6,1772323200000000,1772409600000000,1,'8247726ca537354a987f1e48','load','new','2026-03-01 00:00:00',-1,-1,'{}','{}','SUCCESS',1772755201639223,1772755201743213,NULL,2,0);
INSERT INTO "attempts" VALUES(13,1,6,6,1772409600000000,1772496000000000,1,'deed1d6b771e6d767248413f','load','new','2026-03-02 00:00:00',-1,-1,'{}','{}','SUCCESS',1772755201647135,1772755201799590,NULL,2,0);
INSERT INTO "attempts" VALUES(14,1,6,6,1772496000000000,1772582400000000,1,'438493736c98821ada44bdb6','load','new','2026-03-03 00:00:00',-1,-1,'{}','{}','SUCCESS',1772755201649074,1772755201766420,NULL,2,0);
INSERT INTO "attempts" VALUES(15,1,7,7,-2305843009213693952,2305843009213693952,1,'b19d8b2aa72d48d206c9410e','load','new','2026-03-04 00:00:00',-1,-1,'{}','{}','SUCCESS',1772755201825135,1772755201847077,NULL,1,0);
INSERT INTO "attempts" VALUES(16,1,8,8,1772323200000000,1772409600000000,1,'2c8171781790ed94f949e4f8','load','new','2026-03-01 00:00:00',-1,-1,'{}','{}','SUCCESS',1772755201851828,1772755201899635,NULL,2,0);
INSERT INTO "attempts" VALUES(17,1,8,8,1772409600000000,1772496000000000,1,'0c43fd4241b9c159917540e7','load','new','2026-03-02 00:00:00',-1,-1,'{}','{}','SUCCESS',1772755201855521,1772755201919062,NULL,2,0);
INSERT INTO "attempts" VALUES(18,1,8,8,1772496000000000,1772582400000000,1,'2f9cf965e93cc20fdb0a73ac','load','new','2026-03-03 00:00:00',-1,-1,'{}','{}','SUCCESS',1772755201858631,1772755201947169,NULL,2,0);
INSERT INTO "attempts" VALUES(19,1,9,9,1772323200000000,1772409600000000,1,'b8ac587fa0f9a0b412e0b4fb','load','new','2026-03-01 00:00:00',-1,-1,'{}','{}','SUCCESS',1772755201988044,1772755202037182,NULL,1,0);
INSERT INTO "attempts" VALUES(20,1,9,9,1772409600000000,1772496000000000,1,'036770bdba0ea0ec9a35e764','load','new','2026-03-02 00:00:00',-1,-1,'{}','{}','SUCCESS',1772755201995343,1772755202061028,NULL,1,0);
INSERT INTO "attempts" VALUES(21,1,9,9,1772496000000000,1772582400000000,1,'06566d75d1dc4a4023d23a06','load','new','2026-03-03 00:00:00',-1,-1,'{}','{}','SUCCESS',1772755202011219,1772755202079051,NULL,1,0);
INSERT INTO "attempts" VALUES(22,1,10,10,1772496000000000,1772582400000000,1,'ac30f1d427c5e0cfd4064a0d','sql','new','2026-03-03 00:00:00',-1,-1,'{}','{}','SUCCESS',1772755202101892,1772755202114914,NULL,2,0);
INSERT INTO "attempts" VALUES(23,2,11,1,-2305843009213693952,2305843009213693952,1,'8793c0d11955cecc6caed06c','load','every run','2026-03-04 00:00:00',-1,-1,'{}','{}','SUCCESS',1772755203139472,1772755203496801,NULL,2,0);
INSERT INTO "attempts" VALUES(24,2,12,2,-2305843009213693952,2305843009213693952,1,'b94cd616a630ccbc6161db9a','load','every run','2026-03-04 00:00:00',-1,-1,'{}','{}','SUCCESS',1772755203502424,1772755203544070,NULL,2,0);
INSERT INTO "attempts" VALUES(25,2,13,3,1772323200000000,1772409600000000,1,'78d20240c9d0295cc5ae6515','load','stale','2026-03-01 00:00:00',-1,-1,'{}','{}','SUCCESS',1772755203582645,1772755203618757,NULL,1,0);
INSERT INTO "attempts" VALUES(26,2,14,4,1772323200000000,1772409600000000,1,'0bb16dc25faec771ca14babd','load','stale','2026-03-01 00:00:00',-1,-1,'{}','{}','SUCCESS',1772755203664869,1772755203692201,NULL,1,0);
INSERT INTO "attempts" VALUES(27,2,19,9,1772409600000000,1772496000000000,1,'58dd6c1ac3ae38506e3a4d52','load','stale','2026-03-02 00:00:00',-1,-1,'{}','{}','SUCCESS',1772755203952000,1772755203973904,NULL,1,0);
INSERT INTO "attempts" VALUES(28,2,19,9,1772496000000000,1772582400000000,1,'43b37fd5555a239a03e490cb','load','stale','2026-03-03 00:00:00',-1,-1,'{}','{}','SUCCESS',1772755203979197,1772755203999471,NULL,1,0);
INSERT INTO "attempts" VALUES(29,3,21,1,-2305843009213693952,2305843009213693952,1,'fca260120ccea10e3c3e528d','load','every run','2026-03-04 00:00:00',-1,-1,'{}','{}','SUCCESS',1772755205089903,1772755205531545,NULL,2,0);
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
INSERT INTO "marks" VALUES('default','lifetime','inputs ["warehouse", "", "", []]',NULL,-2305843009213693952,2305843009213693952,1772755201803607,'tracked','b55667d324216297');
INSERT INTO "marks" VALUES('default','lifetime','inputs ["warehouse", "", "", []]',NULL,-2305843009213693952,2305843009213693952,1772755201803607,'follows','prices');
INSERT INTO "marks" VALUES('default','daily','inputs ["warehouse", "", "", []]',NULL,-2305843009213693952,2305843009213693952,1772755201048896,'tracked','9038ead42f8596c3');
INSERT INTO "marks" VALUES('default','daily','inputs ["warehouse", "", "", []]',NULL,-2305843009213693952,2305843009213693952,1772755201048896,'follows','orders');
INSERT INTO "marks" VALUES('default','by_country','inputs ["warehouse", "", "", []]','',1772409600000000,1772496000000000,1772755203627125,'unbounded','customers');
INSERT INTO "marks" VALUES('default','by_country','inputs ["warehouse", "", "", []]',NULL,-2305843009213693952,2305843009213693952,1772755201452174,'tracked','313420c41b1c074d');
INSERT INTO "marks" VALUES('default','by_country','inputs ["warehouse", "", "", []]',NULL,-2305843009213693952,2305843009213693952,1772755201452174,'follows','orders');
INSERT INTO "marks" VALUES('default','by_country','inputs ["warehouse", "", "", []]',NULL,-2305843009213693952,2305843009213693952,1772755201452174,'follows','customers');
INSERT INTO "marks" VALUES('default','command','needs','',1772323200000000,1772409600000000,1772755203618757,'restated','daily');
INSERT INTO "marks" VALUES('default','daily_visits','inputs ["warehouse", "", "", []]','',1772323200000000,1772409600000000,1772755203918360,'input','visits');
INSERT INTO "marks" VALUES('default','daily_visits','inputs ["warehouse", "", "", []]','',1772323200000000,1772409600000000,1772755203918360,'gone','visits');
INSERT INTO "marks" VALUES('default','daily_visits','inputs ["warehouse", "", "", []]',NULL,-2305843009213693952,2305843009213693952,1772755201953327,'tracked','8bc124218994e047');
INSERT INTO "marks" VALUES('default','daily_visits','inputs ["warehouse", "", "", []]',NULL,-2305843009213693952,2305843009213693952,1772755203918360,'edited','');
INSERT INTO "marks" VALUES('default','daily_visits','inputs ["warehouse", "", "", []]',NULL,-2305843009213693952,2305843009213693952,1772755201953327,'follows','visits');
INSERT INTO "marks" VALUES('default','retention','needs','',1772496000000000,1772582400000000,1772755204026137,'restated','daily_visits');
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
INSERT INTO "notes" VALUES('warehouses/default','retention','21265b048405311d574d373e');
INSERT INTO "notes" VALUES('definitions/default','retention','693f147c2048e9e8');
INSERT INTO "notes" VALUES('actions/default','retention','[[0, "693f147c2048e9e8", "194a9defa52c64be"]]');
INSERT INTO "notes" VALUES('checkpoints/default','retention','[1772755202096443, 1772755202117223]');
INSERT INTO "notes" VALUES('fresh/default/command','daily','1772755203698944');
INSERT INTO "notes" VALUES('listings/default/prices','71882d5674dd38e723fe00cb9b1e816fc7f78d0d4f1f52cbe7f1239415de6b5a','96c34ddef1dc65bba945cc7d6af24b900c6925e3ea68c9ed1df6d93de1a7bd41');
INSERT INTO "notes" VALUES('listings/default/visits','1e3da72053becf341ce5dc1aca8e587403f8c2075c927265d3a05b96d1976adb','f919bdad2a856b8d7cca063f035b2ad580efea5a06632c6c62bbbe05a04ed92f');
INSERT INTO "notes" VALUES('actions/default','daily_visits','[[0, "4d886a653469b36c", "f2ddac4b932a216e"], [1772755203941763, "e3798886bc15c569", "927be16b251cd9ce"]]');
INSERT INTO "notes" VALUES('fresh/default/daily_visits','visits','1772755204028019');
INSERT INTO "notes" VALUES('fresh/default/retention','daily_visits','1772755204033228');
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
INSERT INTO "runs" VALUES(1,'run','orders customers daily by_country command prices lifetime visits daily_visits retention','default','SUCCESS',1772582400000000,1772755200324417,1772755202123663,1772755260324417,'host/1',29322,NULL,NULL,'{"params": {}, "within": null, "threads": null, "keys": {}, "redo": false, "keeps_params": false, "full": false, "stages": [], "session": false, "group": null}',0);
INSERT INTO "runs" VALUES(2,'run','orders customers daily by_country command prices lifetime visits daily_visits retention','default','WARNING',1772582400000000,1772755202738482,1772755204042889,1772755262738482,'host/1',29482,NULL,'by_country: A change in `customers` reaches 1 finished window, whose query reads rows of any age there. They were kept. To redo such windows, as for a running total, set `restate: true` on the job. To keep them as they were built, as for the prices of the day, set `restate: false`.','{"params": {}, "within": null, "threads": null, "keys": {}, "redo": false, "keeps_params": false, "full": false, "stages": [], "session": false, "group": null}',0);
INSERT INTO "runs" VALUES(3,'run','orders','default','SUCCESS',1772582400000000,1772755204685455,1772755205539128,1772755264685455,'host/1',29655,NULL,NULL,'{"params": {}, "within": null, "threads": null, "keys": {}, "redo": false, "keeps_params": false, "full": false, "stages": [], "session": false, "group": null}',0);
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
INSERT INTO "spans" VALUES(7,-2305843009213693952,2305843009213693952,'{"layout":"with no window as replace","params":{}}','inputs 0b58f4024447b063');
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
INSERT INTO "steps" VALUES(1,1,NULL,'job','orders','default','63a2d99c6d7783368989980224803814',0,'','2026-03-04 00:00:00','{}','SUCCESS',1772755200326384,1772755200992195,NULL);
INSERT INTO "steps" VALUES(2,1,NULL,'job','customers','default','eb2d5bf9725ed4b629cdd450775bb840',0,'','2026-03-04 00:00:00','{}','SUCCESS',1772755200992604,1772755201022511,NULL);
INSERT INTO "steps" VALUES(3,1,NULL,'job','daily','default','854ab564c4ba634006484d53c9ced555',0,'','2026-03-04 00:00:00','{}','SUCCESS',1772755201027233,1772755201448652,NULL);
INSERT INTO "steps" VALUES(4,1,NULL,'job','by_country','default','840c3ecde376d1511ef9a67b9151fb73',0,'','2026-03-04 00:00:00','{}','SUCCESS',1772755201449025,1772755201591781,NULL);
INSERT INTO "steps" VALUES(5,1,NULL,'job','command','default','a81473fdf95ac9fc36a73e8edc2db664',0,'','2026-03-04 00:00:00','{}','SUCCESS',1772755201592193,1772755201620962,NULL);
INSERT INTO "steps" VALUES(6,1,NULL,'job','prices','default','539e0c29d794e13f73e7fb1bbe73ac92',0,'','2026-03-04 00:00:00','{}','SUCCESS',1772755201621316,1772755201800667,NULL);
INSERT INTO "steps" VALUES(7,1,NULL,'job','lifetime','default','073ce98dc72de09f843d0e061217aadb',0,'','2026-03-04 00:00:00','{}','SUCCESS',1772755201801036,1772755201848277,NULL);
INSERT INTO "steps" VALUES(8,1,NULL,'job','visits','default','89ebb3939986546b9fb06181aad9bf3f',0,'','2026-03-04 00:00:00','{}','SUCCESS',1772755201848659,1772755201948545,NULL);
INSERT INTO "steps" VALUES(9,1,NULL,'job','daily_visits','default','355fce82bf5035ed8c3eafed6e24f99a',0,'','2026-03-04 00:00:00','{}','SUCCESS',1772755201948918,1772755202082178,NULL);
INSERT INTO "steps" VALUES(10,1,NULL,'job','retention','default','3cd9fc6bebce60f06ead62e7e72f793c',0,'','2026-03-04 00:00:00','{}','SUCCESS',1772755202082529,1772755202116799,NULL);
INSERT INTO "steps" VALUES(11,2,NULL,'job','orders','default','63a2d99c6d7783368989980224803814',0,'','2026-03-04 00:00:00','{}','SUCCESS',1772755202746641,1772755203498870,NULL);
INSERT INTO "steps" VALUES(12,2,NULL,'job','customers','default','eb2d5bf9725ed4b629cdd450775bb840',0,'','2026-03-04 00:00:00','{}','SUCCESS',1772755203499332,1772755203545584,NULL);
INSERT INTO "steps" VALUES(13,2,NULL,'job','daily','default','854ab564c4ba634006484d53c9ced555',0,'','2026-03-04 00:00:00','{}','SUCCESS',1772755203545936,1772755203620428,NULL);
INSERT INTO "steps" VALUES(14,2,NULL,'job','by_country','default','840c3ecde376d1511ef9a67b9151fb73',0,'','2026-03-04 00:00:00','{}','WARNING',1772755203620795,1772755203693857,'A change in `customers` reaches 1 finished window, whose query reads rows of any age there. They were kept. To redo such windows, as for a running total, set `restate: true` on the job. To keep them as they were built, as for the prices of the day, set `restate: false`.');
INSERT INTO "steps" VALUES(15,2,NULL,'job','command','default','a81473fdf95ac9fc36a73e8edc2db664',0,'','2026-03-04 00:00:00','{}','SUCCESS',1772755203694213,1772755203699915,NULL);
INSERT INTO "steps" VALUES(16,2,NULL,'job','prices','default','539e0c29d794e13f73e7fb1bbe73ac92',0,'','2026-03-04 00:00:00','{}','SUCCESS',1772755203700221,1772755203714666,NULL);
INSERT INTO "steps" VALUES(17,2,NULL,'job','lifetime','default','073ce98dc72de09f843d0e061217aadb',0,'','2026-03-04 00:00:00','{}','SUCCESS',1772755203714981,1772755203721858,NULL);
INSERT INTO "steps" VALUES(18,2,NULL,'job','visits','default','89ebb3939986546b9fb06181aad9bf3f',0,'','2026-03-04 00:00:00','{}','SUCCESS',1772755203722218,1772755203731342,NULL);
INSERT INTO "steps" VALUES(19,2,NULL,'job','daily_visits','default','355fce82bf5035ed8c3eafed6e24f99a',1,'','2026-03-04 00:00:00','{}','SUCCESS',1772755203731655,1772755204029884,NULL);
INSERT INTO "steps" VALUES(20,2,NULL,'job','retention','default','3cd9fc6bebce60f06ead62e7e72f793c',0,'','2026-03-04 00:00:00','{}','SUCCESS',1772755204030215,1772755204033975,NULL);
INSERT INTO "steps" VALUES(21,3,NULL,'job','orders','default','63a2d99c6d7783368989980224803814',0,'','2026-03-04 00:00:00','{}','SUCCESS',1772755204692575,1772755205535582,NULL);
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
INSERT INTO "units" VALUES(3,1772409600000000,1772496000000000,'done',1,4,0,NULL,1772582400000000,1772755201361699,1772755201422093,1772755201422093,'4082377c0688f0a04775c0fb','{"layout":"with a window as replace","params":{}}',NULL,1,'a42781:c0a56ce820139487',NULL,NULL,NULL,0,NULL);
INSERT INTO "units" VALUES(3,1772496000000000,1772582400000000,'done',1,5,0,NULL,1772582400000000,1772755201376819,1772755201447130,1772755201447130,'306fcf98d56ae2bc526c65ed','{"layout":"with a window as replace","params":{}}',NULL,1,'a42781:bb7957b4595f5824',NULL,NULL,NULL,0,NULL);
INSERT INTO "units" VALUES(4,1772409600000000,1772496000000000,'done',1,7,0,NULL,1772582400000000,1772755201515585,1772755201575424,1772755201575424,'1bccd2a73090a4ff1244fb9f','{"layout":"with a window as replace","params":{}}',NULL,1,'a42781:34b51e17cddfd36b',NULL,NULL,NULL,0,NULL);
INSERT INTO "units" VALUES(4,1772496000000000,1772582400000000,'done',1,8,0,NULL,1772582400000000,1772755201520666,1772755201589328,1772755201589328,'ea45a61ab29645b7424dafd7','{"layout":"with a window as replace","params":{}}',NULL,1,'a42781:235564eb7149c8e3',NULL,NULL,NULL,0,NULL);
INSERT INTO "units" VALUES(5,1772323200000000,1772409600000000,'done',1,9,0,NULL,1772582400000000,1772755201596976,1772755201605463,1772755201605463,'d527496246966d21fad9b590','{"layout":"with a window","params":{}}',NULL,NULL,NULL,NULL,NULL,NULL,0,NULL);
INSERT INTO "units" VALUES(5,1772409600000000,1772496000000000,'done',1,10,0,NULL,1772582400000000,1772755201606376,1772755201612726,1772755201612726,'5783d3f9abf7b01b727a35ca','{"layout":"with a window","params":{}}',NULL,NULL,NULL,NULL,NULL,NULL,0,NULL);
INSERT INTO "units" VALUES(5,1772496000000000,1772582400000000,'done',1,11,0,NULL,1772582400000000,1772755201613549,1772755201616804,1772755201616804,'5ada3c85921cab30b33de177','{"layout":"with a window","params":{}}',NULL,NULL,NULL,NULL,NULL,NULL,0,NULL);
INSERT INTO "units" VALUES(6,1772323200000000,1772409600000000,'done',1,12,0,NULL,1772582400000000,1772755201639223,1772755201743213,1772755201743213,'8247726ca537354a987f1e48','{"layout":"with a window as merge by product","params":{}}',NULL,2,'a42781:8490ae0ffda4486d','{"pattern":"prices/2026-03-01.csv","files":{"prices/2026-03-01.csv":["32-1798891664834872104-1798895264834851974",32,"2838792ca1621b11fc188122",null]},"controls":[],"is_assumed":false}',NULL,NULL,0,NULL);
INSERT INTO "units" VALUES(6,1772496000000000,1772582400000000,'done',1,14,0,NULL,1772582400000000,1772755201649074,1772755201766420,1772755201766420,'438493736c98821ada44bdb6','{"layout":"with a window as merge by product","params":{}}',NULL,2,'a42781:2d8b558b93d98be5','{"pattern":"prices/2026-03-03.csv","files":{"prices/2026-03-03.csv":["32-1798891664860052999-1798895264860029775",32,"d384c566c2b161612c8e89d4",null]},"controls":[],"is_assumed":false}',NULL,NULL,0,NULL);
INSERT INTO "units" VALUES(6,1772409600000000,1772496000000000,'done',1,13,0,NULL,1772582400000000,1772755201647135,1772755201799590,1772755201799590,'deed1d6b771e6d767248413f','{"layout":"with a window as merge by product","params":{}}',NULL,2,'a42781:4604316c1c42a780','{"pattern":"prices/2026-03-02.csv","files":{"prices/2026-03-02.csv":["32-1798891664848018193-1798895264847995087",32,"c99c4457d83cd3cae2a91a4c",null]},"controls":[],"is_assumed":false}',NULL,NULL,0,NULL);
INSERT INTO "units" VALUES(7,-2305843009213693952,2305843009213693952,'done',1,15,0,NULL,1772582400000000,1772755201825135,1772755201847077,1772755201847077,'b19d8b2aa72d48d206c9410e','{"layout":"with no window as replace","params":{}}','inputs 0b58f4024447b063',1,'a42781:4175798ac30d6a43',NULL,NULL,NULL,0,NULL);
INSERT INTO "units" VALUES(8,1772323200000000,1772409600000000,'done',1,16,0,NULL,1772582400000000,1772755201851828,1772755201899635,1772755201899635,'2c8171781790ed94f949e4f8','{"layout":"with a window as replace","params":{}}',NULL,2,'a42781:6425833831b7bcec','{"pattern":"visits/2026-03-01.csv","files":{"visits/2026-03-01.csv":["36-1798891664834958025-1798895264834949143",36,"18f3368460a1eae4ad5b82d6",null]},"controls":[],"is_assumed":false}',NULL,NULL,0,NULL);
INSERT INTO "units" VALUES(8,1772409600000000,1772496000000000,'done',1,17,0,NULL,1772582400000000,1772755201855521,1772755201919062,1772755201919062,'0c43fd4241b9c159917540e7','{"layout":"with a window as replace","params":{}}',NULL,2,'a42781:f68930e8fb4a1e8d','{"pattern":"visits/2026-03-02.csv","files":{"visits/2026-03-02.csv":["36-1798891664848092892-1798895264848084508",36,"1f2583679a87390362bf1a16",null]},"controls":[],"is_assumed":false}',NULL,NULL,0,NULL);
INSERT INTO "units" VALUES(8,1772496000000000,1772582400000000,'done',1,18,0,NULL,1772582400000000,1772755201858631,1772755201947169,1772755201947169,'2f9cf965e93cc20fdb0a73ac','{"layout":"with a window as replace","params":{}}',NULL,2,'a42781:00dea76947afa823','{"pattern":"visits/2026-03-03.csv","files":{"visits/2026-03-03.csv":["36-1798891664860129905-1798895264860121429",36,"1ebd8f4981af51fc4902e786",null]},"controls":[],"is_assumed":false}',NULL,NULL,0,NULL);
INSERT INTO "units" VALUES(9,1772323200000000,1772409600000000,'done',1,19,0,NULL,1772582400000000,1772755201988044,1772755202037182,1772755202037182,'b8ac587fa0f9a0b412e0b4fb','{"layout":"with a window as replace","params":{}}',NULL,1,'a42781:1fa1b0a14ecdecad',NULL,NULL,NULL,0,NULL);
INSERT INTO "units" VALUES(10,1772496000000000,1772582400000000,'done',1,22,0,NULL,1772582400000000,1772755202101892,1772755202114914,1772755202114914,'ac30f1d427c5e0cfd4064a0d','{"layout":"with a window","params":{}}',NULL,2,NULL,NULL,NULL,NULL,0,NULL);
INSERT INTO "units" VALUES(2,-2305843009213693952,2305843009213693952,'done',2,24,0,NULL,1772582400000000,1772755203502424,1772755203544070,1772755203544070,'b94cd616a630ccbc6161db9a','{"layout":"with no window as merge by id","params":{}}',NULL,2,'a42781:a069f60be76e7eb6',NULL,NULL,NULL,0,NULL);
INSERT INTO "units" VALUES(3,1772323200000000,1772409600000000,'done',2,25,0,NULL,1772582400000000,1772755203582645,1772755203618757,1772755201406361,'78d20240c9d0295cc5ae6515','{"layout":"with a window as replace","params":{}}',NULL,1,'a42781:18a74bbcb4d16ab0',NULL,NULL,NULL,0,1772755203618757);
INSERT INTO "units" VALUES(4,1772323200000000,1772409600000000,'done',2,26,0,NULL,1772582400000000,1772755203664869,1772755203692201,1772755201563970,'0bb16dc25faec771ca14babd','{"layout":"with a window as replace","params":{}}',NULL,1,'a42781:92eeb883f72b4113',NULL,NULL,NULL,0,1772755203692201);
INSERT INTO "units" VALUES(9,1772409600000000,1772496000000000,'done',2,27,0,NULL,1772582400000000,1772755203952000,1772755204026137,1772755202061028,'58dd6c1ac3ae38506e3a4d52','{"layout":"with a window as replace","params":{}}',NULL,1,'a42781:7915be96d0d63e8a',NULL,NULL,NULL,0,1772755204026137);
INSERT INTO "units" VALUES(9,1772496000000000,1772582400000000,'done',2,28,0,NULL,1772582400000000,1772755203979197,1772755204026137,1772755202079051,'43b37fd5555a239a03e490cb','{"layout":"with a window as replace","params":{}}',NULL,1,'a42781:88eaaf350c05566a',NULL,NULL,NULL,0,1772755204026137);
INSERT INTO "units" VALUES(1,-2305843009213693952,2305843009213693952,'done',3,29,0,NULL,1772582400000000,1772755205089903,1772755205531545,1772755205531545,'fca260120ccea10e3c3e528d','{"layout":"with no window as merge by id","params":{}}',NULL,2,'a42781:1a5979bded92c8ee','{"value": "5", "from": "5", "marks": [], "least": "4", "column": "version", "columns": ["amount", "customer", "day", "id", "version"], "new_columns": false, "derived": {}, "encrypted": {}, "source": "07da050834c5", "database": "d80326cae5ba"}',NULL,NULL,0,NULL);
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
