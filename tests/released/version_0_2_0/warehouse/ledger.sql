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
INSERT INTO "attempts" VALUES(1,1,4,1,1767225600000000,1767312000000000,1,'21f71df7c8e44d3979dd49d7','load','new','2026-01-01 00:00:00',1,1,'{"business_date": {"value": "2026-01-01T00:00:00Z", "from": "invocation"}, "system": {"value": "crm", "from": "group entry"}, "job_group": {"value": "stage", "from": "system"}, "stage": {"value": "STG", "from": "system"}}','{"system": "crm"}','SUCCESS',1772755232374457,1772755232975306,NULL,4,0);
INSERT INTO "attempts" VALUES(2,1,5,2,1767225600000000,1767312000000000,1,'6a0a74cc1138ef42d64ef38f','reconcile','new','2026-01-01 00:00:00',1,1,'{"business_date": {"value": "2026-01-01T00:00:00Z", "from": "invocation"}, "system": {"value": "crm", "from": "group entry"}, "job_group": {"value": "stage", "from": "system"}, "stage": {"value": "STG", "from": "system"}}','{"system": "crm"}','SUCCESS',1772755232983432,1772755233024905,NULL,NULL,0);
INSERT INTO "attempts" VALUES(3,1,8,3,1767225600000000,1767312000000000,1,'8da10e1d845a30e248c123c3','check','new','2026-01-01 00:00:00',1,2,'{"business_date": {"value": "2026-01-01T00:00:00Z", "from": "invocation"}, "system": {"value": "crm", "from": "group entry"}, "job_group": {"value": "model", "from": "system"}, "stage": {"value": "FND", "from": "system"}}','{"system": "crm"}','SUCCESS',1772755233037906,1772755233059901,NULL,4,0);
INSERT INTO "attempts" VALUES(4,1,9,4,1767225600000000,1767312000000000,1,'7e318d4640ba17b78608881b','load','new','2026-01-01 00:00:00',1,2,'{"business_date": {"value": "2026-01-01T00:00:00Z", "from": "invocation"}, "system": {"value": "crm", "from": "group entry"}, "job_group": {"value": "model", "from": "system"}, "stage": {"value": "FND", "from": "system"}}','{"system": "crm"}','SUCCESS',1772755233075880,1772755233118554,NULL,2,0);
INSERT INTO "attempts" VALUES(5,1,12,1,1767312000000000,1767398400000000,1,'ee9fdfb2ef141bc86eb3b1a2','load','new','2026-01-02 00:00:00',2,3,'{"business_date": {"value": "2026-01-02T00:00:00Z", "from": "invocation"}, "system": {"value": "crm", "from": "group entry"}, "job_group": {"value": "stage", "from": "system"}, "stage": {"value": "STG", "from": "system"}}','{"system": "crm"}','SUCCESS',1772755233139229,1772755233188735,NULL,4,0);
INSERT INTO "attempts" VALUES(6,1,13,2,1767312000000000,1767398400000000,1,'9ac84de2f7a118439073ece7','reconcile','new','2026-01-02 00:00:00',2,3,'{"business_date": {"value": "2026-01-02T00:00:00Z", "from": "invocation"}, "system": {"value": "crm", "from": "group entry"}, "job_group": {"value": "stage", "from": "system"}, "stage": {"value": "STG", "from": "system"}}','{"system": "crm"}','SUCCESS',1772755233196959,1772755233235008,NULL,NULL,0);
INSERT INTO "attempts" VALUES(7,1,16,3,1767312000000000,1767398400000000,1,'db5f32b0c972de391af967ec','check','new','2026-01-02 00:00:00',2,4,'{"business_date": {"value": "2026-01-02T00:00:00Z", "from": "invocation"}, "system": {"value": "crm", "from": "group entry"}, "job_group": {"value": "model", "from": "system"}, "stage": {"value": "FND", "from": "system"}}','{"system": "crm"}','SUCCESS',1772755233252009,1772755233276777,NULL,4,0);
INSERT INTO "attempts" VALUES(8,1,17,4,1767312000000000,1767398400000000,1,'15f7118bd1f4e28cd316ea32','load','new','2026-01-02 00:00:00',2,4,'{"business_date": {"value": "2026-01-02T00:00:00Z", "from": "invocation"}, "system": {"value": "crm", "from": "group entry"}, "job_group": {"value": "model", "from": "system"}, "stage": {"value": "FND", "from": "system"}}','{"system": "crm"}','SUCCESS',1772755233291523,1772755233343083,NULL,2,0);
INSERT INTO "attempts" VALUES(9,1,20,1,1767398400000000,1767484800000000,1,'bb1c609811f53bf0ecf9f696','load','new','2026-01-03 00:00:00',3,5,'{"business_date": {"value": "2026-01-03T00:00:00Z", "from": "invocation"}, "system": {"value": "crm", "from": "group entry"}, "job_group": {"value": "stage", "from": "system"}, "stage": {"value": "STG", "from": "system"}}','{"system": "crm"}','SUCCESS',1772755233372205,1772755233411878,NULL,4,0);
INSERT INTO "attempts" VALUES(10,1,21,2,1767398400000000,1767484800000000,1,'41d1f1acfd7ee925cd69878c','reconcile','new','2026-01-03 00:00:00',3,5,'{"business_date": {"value": "2026-01-03T00:00:00Z", "from": "invocation"}, "system": {"value": "crm", "from": "group entry"}, "job_group": {"value": "stage", "from": "system"}, "stage": {"value": "STG", "from": "system"}}','{"system": "crm"}','SUCCESS',1772755233421086,1772755233447522,NULL,NULL,0);
INSERT INTO "attempts" VALUES(11,1,24,3,1767398400000000,1767484800000000,1,'465445df223a3b6e40117d1a','check','new','2026-01-03 00:00:00',3,6,'{"business_date": {"value": "2026-01-03T00:00:00Z", "from": "invocation"}, "system": {"value": "crm", "from": "group entry"}, "job_group": {"value": "model", "from": "system"}, "stage": {"value": "FND", "from": "system"}}','{"system": "crm"}','SUCCESS',1772755233458763,1772755233478466,NULL,4,0);
INSERT INTO "attempts" VALUES(12,1,25,4,1767398400000000,1767484800000000,1,'3ac2d8abaef4f3044b687382','load','new','2026-01-03 00:00:00',3,6,'{"business_date": {"value": "2026-01-03T00:00:00Z", "from": "invocation"}, "system": {"value": "crm", "from": "group entry"}, "job_group": {"value": "model", "from": "system"}, "stage": {"value": "FND", "from": "system"}}','{"system": "crm"}','SUCCESS',1772755233490799,1772755233536120,NULL,2,0);
INSERT INTO "attempts" VALUES(13,1,28,1,1767484800000000,1767571200000000,1,'7962abd0991d146d3d4a73c4','load','new','2026-01-04 00:00:00',4,7,'{"business_date": {"value": "2026-01-04T00:00:00Z", "from": "invocation"}, "system": {"value": "crm", "from": "group entry"}, "job_group": {"value": "stage", "from": "system"}, "stage": {"value": "STG", "from": "system"}}','{"system": "crm"}','SUCCESS',1772755233551194,1772755233591164,NULL,4,0);
INSERT INTO "attempts" VALUES(14,1,29,2,1767484800000000,1767571200000000,1,'ca02736a8848fe958ccef366','reconcile','new','2026-01-04 00:00:00',4,7,'{"business_date": {"value": "2026-01-04T00:00:00Z", "from": "invocation"}, "system": {"value": "crm", "from": "group entry"}, "job_group": {"value": "stage", "from": "system"}, "stage": {"value": "STG", "from": "system"}}','{"system": "crm"}','SUCCESS',1772755233598874,1772755233627468,NULL,NULL,0);
INSERT INTO "attempts" VALUES(15,1,32,3,1767484800000000,1767571200000000,1,'e7eb8ac0ee3e6eb7b24295e6','check','new','2026-01-04 00:00:00',4,8,'{"business_date": {"value": "2026-01-04T00:00:00Z", "from": "invocation"}, "system": {"value": "crm", "from": "group entry"}, "job_group": {"value": "model", "from": "system"}, "stage": {"value": "FND", "from": "system"}}','{"system": "crm"}','SUCCESS',1772755233640630,1772755233661942,NULL,4,0);
INSERT INTO "attempts" VALUES(16,1,33,4,1767484800000000,1767571200000000,1,'4346c9677a766f207c3b1046','load','new','2026-01-04 00:00:00',4,8,'{"business_date": {"value": "2026-01-04T00:00:00Z", "from": "invocation"}, "system": {"value": "crm", "from": "group entry"}, "job_group": {"value": "model", "from": "system"}, "stage": {"value": "FND", "from": "system"}}','{"system": "crm"}','SUCCESS',1772755233672048,1772755233722356,NULL,2,0);
INSERT INTO "attempts" VALUES(17,1,36,1,1767571200000000,1767657600000000,1,'02007b21d6b06fa667a14ac6','load','new','2026-01-05 00:00:00',5,9,'{"business_date": {"value": "2026-01-05T00:00:00Z", "from": "invocation"}, "system": {"value": "crm", "from": "group entry"}, "job_group": {"value": "stage", "from": "system"}, "stage": {"value": "STG", "from": "system"}}','{"system": "crm"}','SUCCESS',1772755233741331,1772755233836157,NULL,4,0);
INSERT INTO "attempts" VALUES(18,1,37,2,1767571200000000,1767657600000000,1,'bbd0bb446eb5652619fd3e17','reconcile','new','2026-01-05 00:00:00',5,9,'{"business_date": {"value": "2026-01-05T00:00:00Z", "from": "invocation"}, "system": {"value": "crm", "from": "group entry"}, "job_group": {"value": "stage", "from": "system"}, "stage": {"value": "STG", "from": "system"}}','{"system": "crm"}','SUCCESS',1772755233846639,1772755233886654,NULL,NULL,0);
INSERT INTO "attempts" VALUES(19,1,40,3,1767571200000000,1767657600000000,1,'fcf9ebc98d9113312ef2fc3b','check','new','2026-01-05 00:00:00',5,10,'{"business_date": {"value": "2026-01-05T00:00:00Z", "from": "invocation"}, "system": {"value": "crm", "from": "group entry"}, "job_group": {"value": "model", "from": "system"}, "stage": {"value": "FND", "from": "system"}}','{"system": "crm"}','SUCCESS',1772755233898790,1772755233926847,NULL,4,0);
INSERT INTO "attempts" VALUES(20,1,41,4,1767571200000000,1767657600000000,1,'eb4f538f6194aff69cb03276','load','new','2026-01-05 00:00:00',5,10,'{"business_date": {"value": "2026-01-05T00:00:00Z", "from": "invocation"}, "system": {"value": "crm", "from": "group entry"}, "job_group": {"value": "model", "from": "system"}, "stage": {"value": "FND", "from": "system"}}','{"system": "crm"}','SUCCESS',1772755233931357,1772755233972072,NULL,2,0);
INSERT INTO "attempts" VALUES(21,1,45,5,1767225600000000,1767312000000000,1,'3d5e93df2bf6b35091b5f491','load','new','2026-01-01 00:00:00',6,11,'{"business_date": {"value": "2026-01-01T00:00:00Z", "from": "invocation"}, "system": {"value": "shop", "from": "group entry"}, "job_group": {"value": "stage", "from": "system"}, "stage": {"value": "STG", "from": "system"}}','{"system": "shop"}','SUCCESS',1772755233993110,1772755234037980,NULL,4,0);
INSERT INTO "attempts" VALUES(22,1,46,6,1767225600000000,1767312000000000,1,'b597408514d6a029d6f58d5c','reconcile','new','2026-01-01 00:00:00',6,11,'{"business_date": {"value": "2026-01-01T00:00:00Z", "from": "invocation"}, "system": {"value": "shop", "from": "group entry"}, "job_group": {"value": "stage", "from": "system"}, "stage": {"value": "STG", "from": "system"}}','{"system": "shop"}','SUCCESS',1772755234043795,1772755234071366,NULL,NULL,0);
INSERT INTO "attempts" VALUES(23,1,49,7,1767225600000000,1767312000000000,1,'e178283ac661cfbbd7220e43','check','new','2026-01-01 00:00:00',6,12,'{"business_date": {"value": "2026-01-01T00:00:00Z", "from": "invocation"}, "system": {"value": "shop", "from": "group entry"}, "job_group": {"value": "model", "from": "system"}, "stage": {"value": "FND", "from": "system"}}','{"system": "shop"}','SUCCESS',1772755234083824,1772755234104149,NULL,4,0);
INSERT INTO "attempts" VALUES(24,1,50,8,1767225600000000,1767312000000000,1,'9e03c42c4bcbb16c4b6d11dc','load','new','2026-01-01 00:00:00',6,12,'{"business_date": {"value": "2026-01-01T00:00:00Z", "from": "invocation"}, "system": {"value": "shop", "from": "group entry"}, "job_group": {"value": "model", "from": "system"}, "stage": {"value": "FND", "from": "system"}}','{"system": "shop"}','SUCCESS',1772755234112953,1772755234151946,NULL,2,0);
INSERT INTO "attempts" VALUES(25,1,53,5,1767312000000000,1767398400000000,1,'556d0722bd74772178a8ec7f','load','new','2026-01-02 00:00:00',7,13,'{"business_date": {"value": "2026-01-02T00:00:00Z", "from": "invocation"}, "system": {"value": "shop", "from": "group entry"}, "job_group": {"value": "stage", "from": "system"}, "stage": {"value": "STG", "from": "system"}}','{"system": "shop"}','SUCCESS',1772755234168337,1772755234208273,NULL,4,0);
INSERT INTO "attempts" VALUES(26,1,54,6,1767312000000000,1767398400000000,1,'b496a9c7ebe54effe3cf9c6a','reconcile','new','2026-01-02 00:00:00',7,13,'{"business_date": {"value": "2026-01-02T00:00:00Z", "from": "invocation"}, "system": {"value": "shop", "from": "group entry"}, "job_group": {"value": "stage", "from": "system"}, "stage": {"value": "STG", "from": "system"}}','{"system": "shop"}','SUCCESS',1772755234215320,1772755234254254,NULL,NULL,0);
INSERT INTO "attempts" VALUES(27,1,57,7,1767312000000000,1767398400000000,1,'16e22008ed974e7a724cba79','check','new','2026-01-02 00:00:00',7,14,'{"business_date": {"value": "2026-01-02T00:00:00Z", "from": "invocation"}, "system": {"value": "shop", "from": "group entry"}, "job_group": {"value": "model", "from": "system"}, "stage": {"value": "FND", "from": "system"}}','{"system": "shop"}','SUCCESS',1772755234276016,1772755234297984,NULL,4,0);
INSERT INTO "attempts" VALUES(28,1,58,8,1767312000000000,1767398400000000,1,'73833c6f1f55eaa82898f81f','load','new','2026-01-02 00:00:00',7,14,'{"business_date": {"value": "2026-01-02T00:00:00Z", "from": "invocation"}, "system": {"value": "shop", "from": "group entry"}, "job_group": {"value": "model", "from": "system"}, "stage": {"value": "FND", "from": "system"}}','{"system": "shop"}','SUCCESS',1772755234308745,1772755234362697,NULL,2,0);
INSERT INTO "attempts" VALUES(29,1,61,5,1767398400000000,1767484800000000,1,'98be97cadc01d20a783ed1c9','load','new','2026-01-03 00:00:00',8,15,'{"business_date": {"value": "2026-01-03T00:00:00Z", "from": "invocation"}, "system": {"value": "shop", "from": "group entry"}, "job_group": {"value": "stage", "from": "system"}, "stage": {"value": "STG", "from": "system"}}','{"system": "shop"}','SUCCESS',1772755234384345,1772755234427310,NULL,4,0);
INSERT INTO "attempts" VALUES(30,1,62,6,1767398400000000,1767484800000000,1,'92fcfdf458a0ac8bcb5576db','reconcile','new','2026-01-03 00:00:00',8,15,'{"business_date": {"value": "2026-01-03T00:00:00Z", "from": "invocation"}, "system": {"value": "shop", "from": "group entry"}, "job_group": {"value": "stage", "from": "system"}, "stage": {"value": "STG", "from": "system"}}','{"system": "shop"}','SUCCESS',1772755234436270,1772755234465437,NULL,NULL,0);
INSERT INTO "attempts" VALUES(31,1,65,7,1767398400000000,1767484800000000,1,'361a8dd57f6044add91c5b93','check','new','2026-01-03 00:00:00',8,16,'{"business_date": {"value": "2026-01-03T00:00:00Z", "from": "invocation"}, "system": {"value": "shop", "from": "group entry"}, "job_group": {"value": "model", "from": "system"}, "stage": {"value": "FND", "from": "system"}}','{"system": "shop"}','SUCCESS',1772755234480624,1772755234500909,NULL,4,0);
INSERT INTO "attempts" VALUES(32,1,66,8,1767398400000000,1767484800000000,1,'0ae9167fd5f81b2805535d75','load','new','2026-01-03 00:00:00',8,16,'{"business_date": {"value": "2026-01-03T00:00:00Z", "from": "invocation"}, "system": {"value": "shop", "from": "group entry"}, "job_group": {"value": "model", "from": "system"}, "stage": {"value": "FND", "from": "system"}}','{"system": "shop"}','SUCCESS',1772755234512250,1772755234551979,NULL,2,0);
INSERT INTO "attempts" VALUES(33,1,69,5,1767484800000000,1767571200000000,1,'c75a7fa2fbebf33225240257','load','new','2026-01-04 00:00:00',9,17,'{"business_date": {"value": "2026-01-04T00:00:00Z", "from": "invocation"}, "system": {"value": "shop", "from": "group entry"}, "job_group": {"value": "stage", "from": "system"}, "stage": {"value": "STG", "from": "system"}}','{"system": "shop"}','SUCCESS',1772755234568214,1772755234607980,NULL,4,0);
INSERT INTO "attempts" VALUES(34,1,70,6,1767484800000000,1767571200000000,1,'8560d141f787782349c956f7','reconcile','new','2026-01-04 00:00:00',9,17,'{"business_date": {"value": "2026-01-04T00:00:00Z", "from": "invocation"}, "system": {"value": "shop", "from": "group entry"}, "job_group": {"value": "stage", "from": "system"}, "stage": {"value": "STG", "from": "system"}}','{"system": "shop"}','SUCCESS',1772755234616215,1772755234646771,NULL,NULL,0);
INSERT INTO "attempts" VALUES(35,1,73,7,1767484800000000,1767571200000000,1,'58f81d335ef1de7a421060b8','check','new','2026-01-04 00:00:00',9,18,'{"business_date": {"value": "2026-01-04T00:00:00Z", "from": "invocation"}, "system": {"value": "shop", "from": "group entry"}, "job_group": {"value": "model", "from": "system"}, "stage": {"value": "FND", "from": "system"}}','{"system": "shop"}','SUCCESS',1772755234659971,1772755234678531,NULL,4,0);
INSERT INTO "attempts" VALUES(36,1,74,8,1767484800000000,1767571200000000,1,'98092059dc35f9e90dba9ae5','load','new','2026-01-04 00:00:00',9,18,'{"business_date": {"value": "2026-01-04T00:00:00Z", "from": "invocation"}, "system": {"value": "shop", "from": "group entry"}, "job_group": {"value": "model", "from": "system"}, "stage": {"value": "FND", "from": "system"}}','{"system": "shop"}','SUCCESS',1772755234688153,1772755234736064,NULL,2,0);
INSERT INTO "attempts" VALUES(37,1,77,5,1767571200000000,1767657600000000,1,'b0e263abb0326811a2d19fdb','load','new','2026-01-05 00:00:00',10,19,'{"business_date": {"value": "2026-01-05T00:00:00Z", "from": "invocation"}, "system": {"value": "shop", "from": "group entry"}, "job_group": {"value": "stage", "from": "system"}, "stage": {"value": "STG", "from": "system"}}','{"system": "shop"}','SUCCESS',1772755234752253,1772755234796086,NULL,4,0);
INSERT INTO "attempts" VALUES(38,1,78,6,1767571200000000,1767657600000000,1,'c33e5ed692e051fde8be20a4','reconcile','new','2026-01-05 00:00:00',10,19,'{"business_date": {"value": "2026-01-05T00:00:00Z", "from": "invocation"}, "system": {"value": "shop", "from": "group entry"}, "job_group": {"value": "stage", "from": "system"}, "stage": {"value": "STG", "from": "system"}}','{"system": "shop"}','SUCCESS',1772755234804179,1772755234829432,NULL,NULL,0);
INSERT INTO "attempts" VALUES(39,1,81,7,1767571200000000,1767657600000000,1,'edee37623733b2fad4b3c80a','check','new','2026-01-05 00:00:00',10,20,'{"business_date": {"value": "2026-01-05T00:00:00Z", "from": "invocation"}, "system": {"value": "shop", "from": "group entry"}, "job_group": {"value": "model", "from": "system"}, "stage": {"value": "FND", "from": "system"}}','{"system": "shop"}','SUCCESS',1772755234844043,1772755234875282,NULL,4,0);
INSERT INTO "attempts" VALUES(40,1,82,8,1767571200000000,1767657600000000,1,'66487808b24f28cdf156509c','load','new','2026-01-05 00:00:00',10,20,'{"business_date": {"value": "2026-01-05T00:00:00Z", "from": "invocation"}, "system": {"value": "shop", "from": "group entry"}, "job_group": {"value": "model", "from": "system"}, "stage": {"value": "FND", "from": "system"}}','{"system": "shop"}','SUCCESS',1772755234884249,1772755234928111,NULL,2,0);
INSERT INTO "attempts" VALUES(41,1,89,9,1767225600000000,1767312000000000,1,'5f53fb2952ad39836e15827d','load','new','2026-01-01 00:00:00',11,21,'{"business_date": {"value": "2026-01-01T00:00:00Z", "from": "invocation"}, "system": {"value": "crm", "from": "project default"}, "job_group": {"value": "report", "from": "system"}, "stage": {"value": "FND", "from": "system"}}','{"system": "crm"}','SUCCESS',1772755234975760,1772755235008062,NULL,1,0);
INSERT INTO "attempts" VALUES(42,1,95,9,1767312000000000,1767398400000000,1,'f52841eb03fdefc53674a434','load','new','2026-01-02 00:00:00',12,22,'{"business_date": {"value": "2026-01-02T00:00:00Z", "from": "invocation"}, "system": {"value": "crm", "from": "project default"}, "job_group": {"value": "report", "from": "system"}, "stage": {"value": "FND", "from": "system"}}','{"system": "crm"}','SUCCESS',1772755235047866,1772755235100060,NULL,1,0);
INSERT INTO "attempts" VALUES(43,1,101,9,1767398400000000,1767484800000000,1,'721e691ebf98c52489325a20','load','new','2026-01-03 00:00:00',13,23,'{"business_date": {"value": "2026-01-03T00:00:00Z", "from": "invocation"}, "system": {"value": "crm", "from": "project default"}, "job_group": {"value": "report", "from": "system"}, "stage": {"value": "FND", "from": "system"}}','{"system": "crm"}','SUCCESS',1772755235131973,1772755235178865,NULL,1,0);
INSERT INTO "attempts" VALUES(44,1,107,9,1767484800000000,1767571200000000,1,'4900071004981176db0822eb','load','new','2026-01-04 00:00:00',14,24,'{"business_date": {"value": "2026-01-04T00:00:00Z", "from": "invocation"}, "system": {"value": "crm", "from": "project default"}, "job_group": {"value": "report", "from": "system"}, "stage": {"value": "FND", "from": "system"}}','{"system": "crm"}','SUCCESS',1772755235331766,1772755235372058,NULL,1,0);
INSERT INTO "attempts" VALUES(45,1,113,9,1767571200000000,1767657600000000,1,'2ac62000431765f6aad055fe','load','new','2026-01-05 00:00:00',15,25,'{"business_date": {"value": "2026-01-05T00:00:00Z", "from": "invocation"}, "system": {"value": "crm", "from": "project default"}, "job_group": {"value": "report", "from": "system"}, "stage": {"value": "FND", "from": "system"}}','{"system": "crm"}','SUCCESS',1772755235411959,1772755235473503,NULL,1,0);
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
INSERT INTO "batches" VALUES(1,'default','crm','','{"system": "crm"}',1767225600000000,1767312000000000,'2026-01-01 00:00:00','SUCCESS',1772755231834138);
INSERT INTO "batches" VALUES(2,'default','crm','','{"system": "crm"}',1767312000000000,1767398400000000,'2026-01-02 00:00:00','SUCCESS',1772755231834138);
INSERT INTO "batches" VALUES(3,'default','crm','','{"system": "crm"}',1767398400000000,1767484800000000,'2026-01-03 00:00:00','SUCCESS',1772755231834138);
INSERT INTO "batches" VALUES(4,'default','crm','','{"system": "crm"}',1767484800000000,1767571200000000,'2026-01-04 00:00:00','SUCCESS',1772755231834138);
INSERT INTO "batches" VALUES(5,'default','crm','','{"system": "crm"}',1767571200000000,1767657600000000,'2026-01-05 00:00:00','SUCCESS',1772755231834138);
INSERT INTO "batches" VALUES(6,'default','shop','system=shop','{"system": "shop"}',1767225600000000,1767312000000000,'2026-01-01 00:00:00','SUCCESS',1772755233979484);
INSERT INTO "batches" VALUES(7,'default','shop','system=shop','{"system": "shop"}',1767312000000000,1767398400000000,'2026-01-02 00:00:00','SUCCESS',1772755233979484);
INSERT INTO "batches" VALUES(8,'default','shop','system=shop','{"system": "shop"}',1767398400000000,1767484800000000,'2026-01-03 00:00:00','SUCCESS',1772755233979484);
INSERT INTO "batches" VALUES(9,'default','shop','system=shop','{"system": "shop"}',1767484800000000,1767571200000000,'2026-01-04 00:00:00','SUCCESS',1772755233979484);
INSERT INTO "batches" VALUES(10,'default','shop','system=shop','{"system": "shop"}',1767571200000000,1767657600000000,'2026-01-05 00:00:00','SUCCESS',1772755233979484);
INSERT INTO "batches" VALUES(11,'default','finance','','{"system": "crm"}',1767225600000000,1767312000000000,'2026-01-01 00:00:00','SUCCESS',1772755234940483);
INSERT INTO "batches" VALUES(12,'default','finance','','{"system": "crm"}',1767312000000000,1767398400000000,'2026-01-02 00:00:00','SUCCESS',1772755234940483);
INSERT INTO "batches" VALUES(13,'default','finance','','{"system": "crm"}',1767398400000000,1767484800000000,'2026-01-03 00:00:00','SUCCESS',1772755234940483);
INSERT INTO "batches" VALUES(14,'default','finance','','{"system": "crm"}',1767484800000000,1767571200000000,'2026-01-04 00:00:00','SUCCESS',1772755234940483);
INSERT INTO "batches" VALUES(15,'default','finance','','{"system": "crm"}',1767571200000000,1767657600000000,'2026-01-05 00:00:00','SUCCESS',1772755234940483);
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
INSERT INTO "findings" VALUES(1,2,'metric','rows','count(*)','SUCCESS',1,0,'source: orders','warehouse: query','0','4','4');
INSERT INTO "findings" VALUES(2,2,'metric','cents','sum(cents)','SUCCESS',1,0,'source: orders','warehouse: query','0','4030','4030');
INSERT INTO "findings" VALUES(3,3,'rule','positive','cents > 0','SUCCESS',4,0,'warehouse: query',NULL,NULL,NULL,NULL);
INSERT INTO "findings" VALUES(4,3,'not_null','key','id','SUCCESS',4,0,'warehouse: query',NULL,NULL,NULL,NULL);
INSERT INTO "findings" VALUES(5,3,'unique','key','id','SUCCESS',4,0,'warehouse: query',NULL,NULL,NULL,NULL);
INSERT INTO "findings" VALUES(6,6,'metric','rows','count(*)','SUCCESS',1,0,'source: orders','warehouse: query','0','4','4');
INSERT INTO "findings" VALUES(7,6,'metric','cents','sum(cents)','SUCCESS',1,0,'source: orders','warehouse: query','0','4034','4034');
INSERT INTO "findings" VALUES(8,7,'rule','positive','cents > 0','SUCCESS',4,0,'warehouse: query',NULL,NULL,NULL,NULL);
INSERT INTO "findings" VALUES(9,7,'not_null','key','id','SUCCESS',4,0,'warehouse: query',NULL,NULL,NULL,NULL);
INSERT INTO "findings" VALUES(10,7,'unique','key','id','SUCCESS',4,0,'warehouse: query',NULL,NULL,NULL,NULL);
INSERT INTO "findings" VALUES(11,10,'metric','rows','count(*)','SUCCESS',1,0,'source: orders','warehouse: query','0','4','4');
INSERT INTO "findings" VALUES(12,10,'metric','cents','sum(cents)','SUCCESS',1,0,'source: orders','warehouse: query','0','4038','4038');
INSERT INTO "findings" VALUES(13,11,'rule','positive','cents > 0','SUCCESS',4,0,'warehouse: query',NULL,NULL,NULL,NULL);
INSERT INTO "findings" VALUES(14,11,'not_null','key','id','SUCCESS',4,0,'warehouse: query',NULL,NULL,NULL,NULL);
INSERT INTO "findings" VALUES(15,11,'unique','key','id','SUCCESS',4,0,'warehouse: query',NULL,NULL,NULL,NULL);
INSERT INTO "findings" VALUES(16,14,'metric','rows','count(*)','SUCCESS',1,0,'source: orders','warehouse: query','0','4','4');
INSERT INTO "findings" VALUES(17,14,'metric','cents','sum(cents)','SUCCESS',1,0,'source: orders','warehouse: query','0','4042','4042');
INSERT INTO "findings" VALUES(18,15,'rule','positive','cents > 0','SUCCESS',4,0,'warehouse: query',NULL,NULL,NULL,NULL);
INSERT INTO "findings" VALUES(19,15,'not_null','key','id','SUCCESS',4,0,'warehouse: query',NULL,NULL,NULL,NULL);
INSERT INTO "findings" VALUES(20,15,'unique','key','id','SUCCESS',4,0,'warehouse: query',NULL,NULL,NULL,NULL);
INSERT INTO "findings" VALUES(21,18,'metric','rows','count(*)','SUCCESS',1,0,'source: orders','warehouse: query','0','4','4');
INSERT INTO "findings" VALUES(22,18,'metric','cents','sum(cents)','SUCCESS',1,0,'source: orders','warehouse: query','0','4046','4046');
INSERT INTO "findings" VALUES(23,19,'rule','positive','cents > 0','SUCCESS',4,0,'warehouse: query',NULL,NULL,NULL,NULL);
INSERT INTO "findings" VALUES(24,19,'not_null','key','id','SUCCESS',4,0,'warehouse: query',NULL,NULL,NULL,NULL);
INSERT INTO "findings" VALUES(25,19,'unique','key','id','SUCCESS',4,0,'warehouse: query',NULL,NULL,NULL,NULL);
INSERT INTO "findings" VALUES(26,22,'metric','rows','count(*)','SUCCESS',1,0,'source: orders','warehouse: query','0','4','4');
INSERT INTO "findings" VALUES(27,22,'metric','cents','sum(cents)','SUCCESS',1,0,'source: orders','warehouse: query','0','1030','1030');
INSERT INTO "findings" VALUES(28,23,'rule','positive','cents > 0','SUCCESS',4,0,'warehouse: query',NULL,NULL,NULL,NULL);
INSERT INTO "findings" VALUES(29,23,'not_null','key','id','SUCCESS',4,0,'warehouse: query',NULL,NULL,NULL,NULL);
INSERT INTO "findings" VALUES(30,23,'unique','key','id','SUCCESS',4,0,'warehouse: query',NULL,NULL,NULL,NULL);
INSERT INTO "findings" VALUES(31,26,'metric','rows','count(*)','SUCCESS',1,0,'source: orders','warehouse: query','0','4','4');
INSERT INTO "findings" VALUES(32,26,'metric','cents','sum(cents)','SUCCESS',1,0,'source: orders','warehouse: query','0','1034','1034');
INSERT INTO "findings" VALUES(33,27,'rule','positive','cents > 0','SUCCESS',4,0,'warehouse: query',NULL,NULL,NULL,NULL);
INSERT INTO "findings" VALUES(34,27,'not_null','key','id','SUCCESS',4,0,'warehouse: query',NULL,NULL,NULL,NULL);
INSERT INTO "findings" VALUES(35,27,'unique','key','id','SUCCESS',4,0,'warehouse: query',NULL,NULL,NULL,NULL);
INSERT INTO "findings" VALUES(36,30,'metric','rows','count(*)','SUCCESS',1,0,'source: orders','warehouse: query','0','4','4');
INSERT INTO "findings" VALUES(37,30,'metric','cents','sum(cents)','SUCCESS',1,0,'source: orders','warehouse: query','0','1038','1038');
INSERT INTO "findings" VALUES(38,31,'rule','positive','cents > 0','SUCCESS',4,0,'warehouse: query',NULL,NULL,NULL,NULL);
INSERT INTO "findings" VALUES(39,31,'not_null','key','id','SUCCESS',4,0,'warehouse: query',NULL,NULL,NULL,NULL);
INSERT INTO "findings" VALUES(40,31,'unique','key','id','SUCCESS',4,0,'warehouse: query',NULL,NULL,NULL,NULL);
INSERT INTO "findings" VALUES(41,34,'metric','rows','count(*)','SUCCESS',1,0,'source: orders','warehouse: query','0','4','4');
INSERT INTO "findings" VALUES(42,34,'metric','cents','sum(cents)','SUCCESS',1,0,'source: orders','warehouse: query','0','1042','1042');
INSERT INTO "findings" VALUES(43,35,'rule','positive','cents > 0','SUCCESS',4,0,'warehouse: query',NULL,NULL,NULL,NULL);
INSERT INTO "findings" VALUES(44,35,'not_null','key','id','SUCCESS',4,0,'warehouse: query',NULL,NULL,NULL,NULL);
INSERT INTO "findings" VALUES(45,35,'unique','key','id','SUCCESS',4,0,'warehouse: query',NULL,NULL,NULL,NULL);
INSERT INTO "findings" VALUES(46,38,'metric','rows','count(*)','SUCCESS',1,0,'source: orders','warehouse: query','0','4','4');
INSERT INTO "findings" VALUES(47,38,'metric','cents','sum(cents)','SUCCESS',1,0,'source: orders','warehouse: query','0','1046','1046');
INSERT INTO "findings" VALUES(48,39,'rule','positive','cents > 0','SUCCESS',4,0,'warehouse: query',NULL,NULL,NULL,NULL);
INSERT INTO "findings" VALUES(49,39,'not_null','key','id','SUCCESS',4,0,'warehouse: query',NULL,NULL,NULL,NULL);
INSERT INTO "findings" VALUES(50,39,'unique','key','id','SUCCESS',4,0,'warehouse: query',NULL,NULL,NULL,NULL);
CREATE TABLE gates (
    stage_id BIGINT NOT NULL,
    kind TEXT NOT NULL,
    detail TEXT NOT NULL,
    met INTEGER NOT NULL,
    checked_at BIGINT NOT NULL
);
INSERT INTO "gates" VALUES(21,'wait_for','for stage FND of batch crm',1,1772755234948472);
INSERT INTO "gates" VALUES(21,'wait_for','for stage FND of batch shop system=shop',1,1772755234948472);
INSERT INTO "gates" VALUES(22,'wait_for','for stage FND of batch crm',1,1772755235018199);
INSERT INTO "gates" VALUES(22,'wait_for','for stage FND of batch shop system=shop',1,1772755235018199);
INSERT INTO "gates" VALUES(23,'wait_for','for stage FND of batch crm',1,1772755235113603);
INSERT INTO "gates" VALUES(23,'wait_for','for stage FND of batch shop system=shop',1,1772755235113603);
INSERT INTO "gates" VALUES(24,'wait_for','for stage FND of batch crm',1,1772755235193228);
INSERT INTO "gates" VALUES(24,'wait_for','for stage FND of batch shop system=shop',1,1772755235193228);
INSERT INTO "gates" VALUES(25,'wait_for','for stage FND of batch crm',1,1772755235385271);
INSERT INTO "gates" VALUES(25,'wait_for','for stage FND of batch shop system=shop',1,1772755235385271);
CREATE TABLE ledger_version (version INTEGER NOT NULL);
INSERT INTO "ledger_version" VALUES(2);
CREATE TABLE locks (
    name TEXT PRIMARY KEY,
    id BIGINT NOT NULL,
    machine TEXT NOT NULL,
    pid BIGINT NOT NULL,
    expires_at BIGINT NOT NULL
);
CREATE TABLE notes (
    owner TEXT NOT NULL,
    name TEXT NOT NULL,
    value TEXT NOT NULL,
    PRIMARY KEY (owner, name)
);
INSERT INTO "notes" VALUES('views','job_info','3ffbcc3c3af52c11');
INSERT INTO "notes" VALUES('views','job_info_param','5aa37e41391773af');
INSERT INTO "notes" VALUES('views','batch_control','383a6dc077c1030c');
INSERT INTO "notes" VALUES('views','batch_constraint','bc58af090ad13612');
INSERT INTO "notes" VALUES('views','watermark','f155b33d64fd6774');
INSERT INTO "notes" VALUES('views','check_constraint_summary','4605d9e9eb298ef4');
INSERT INTO "notes" VALUES('views','check_constraint_detail','d5ec0fd12dd34254');
INSERT INTO "notes" VALUES('views','recon_summary','ad0ebd25a7142288');
INSERT INTO "notes" VALUES('views','recon_detail','137f59c6e79a6624');
INSERT INTO "notes" VALUES('actions/default','stg_orders','0a229424a9f29059');
INSERT INTO "notes" VALUES('definitions/default','stg_match','8aae97d4b09cf808');
INSERT INTO "notes" VALUES('actions/default','stg_match','8aae97d4b09cf808');
INSERT INTO "notes" VALUES('definitions/default','stg_ok','0c2f8a0ed6bbd2a5');
INSERT INTO "notes" VALUES('actions/default','stg_ok','0c2f8a0ed6bbd2a5');
INSERT INTO "notes" VALUES('actions/default','fnd_sales','eb7796f8e179ab04');
INSERT INTO "notes" VALUES('fresh/default/stg_match','stg_orders','1772755234831846');
INSERT INTO "notes" VALUES('actions/default','fnd_revenue','8145de02685889e7');
INSERT INTO "notes" VALUES('fresh/default/stg_ok','stg_orders','1772755235398339');
INSERT INTO "notes" VALUES('fresh/default/fnd_sales','stg_orders','1772755235407493');
INSERT INTO "notes" VALUES('fresh/default/fnd_sales','stg_ok','1772755235407493');
INSERT INTO "notes" VALUES('fresh/default/fnd_revenue','fnd_sales','1772755235474494');
CREATE TABLE outbox (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    job TEXT NOT NULL,
    channel TEXT NOT NULL,
    alert TEXT NOT NULL
);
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
INSERT INTO "runs" VALUES(1,'run','crm shop finance','default','SUCCESS',1772755200000000,1772755231830867,1772755235484189,1772755291830867,'host/1',7858,NULL,NULL,'{"params": {}, "within": null, "threads": null, "keys": {}, "redo": false, "full": false, "stages": [], "session": false, "group": null}',0);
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
INSERT INTO "series" VALUES(1,'default','stg_orders','','{"system": "crm"}',5,20);
INSERT INTO "series" VALUES(2,'default','stg_match','','{"system": "crm"}',5,NULL);
INSERT INTO "series" VALUES(3,'default','stg_ok','','{"system": "crm"}',5,20);
INSERT INTO "series" VALUES(4,'default','fnd_sales','','{"system": "crm"}',5,10);
INSERT INTO "series" VALUES(5,'default','stg_orders','system=shop','{"system": "shop"}',5,20);
INSERT INTO "series" VALUES(6,'default','stg_match','system=shop','{"system": "shop"}',5,NULL);
INSERT INTO "series" VALUES(7,'default','stg_ok','system=shop','{"system": "shop"}',5,20);
INSERT INTO "series" VALUES(8,'default','fnd_sales','system=shop','{"system": "shop"}',5,10);
INSERT INTO "series" VALUES(9,'default','fnd_revenue','','{"system": "crm"}',5,5);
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
INSERT INTO "spans" VALUES(1,1767225600000000,1767657600000000,'{"layout":"with a window as replace","params":{"system":"crm"}}',NULL);
INSERT INTO "spans" VALUES(2,1767225600000000,1767657600000000,'{"layout":"with a window","params":{"system":"crm"}}',NULL);
INSERT INTO "spans" VALUES(3,1767225600000000,1767657600000000,'{"layout":"with a window","params":{"system":"crm"}}',NULL);
INSERT INTO "spans" VALUES(4,1767225600000000,1767657600000000,'{"layout":"with a window as replace","params":{"system":"crm"}}',NULL);
INSERT INTO "spans" VALUES(5,1767225600000000,1767657600000000,'{"layout":"with a window as replace","params":{}}',NULL);
INSERT INTO "spans" VALUES(6,1767225600000000,1767657600000000,'{"layout":"with a window","params":{}}',NULL);
INSERT INTO "spans" VALUES(7,1767225600000000,1767657600000000,'{"layout":"with a window","params":{}}',NULL);
INSERT INTO "spans" VALUES(8,1767225600000000,1767657600000000,'{"layout":"with a window as replace","params":{}}',NULL);
INSERT INTO "spans" VALUES(9,1767225600000000,1767657600000000,'{"layout":"with a window as replace","params":{}}',NULL);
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
INSERT INTO "stages" VALUES(1,1,'STG','SUCCESS',1,1772755200000000,1772755231840706,1772755233029171,NULL);
INSERT INTO "stages" VALUES(2,1,'FND','SUCCESS',1,1772755200000000,1772755233029815,1772755233128029,NULL);
INSERT INTO "stages" VALUES(3,2,'STG','SUCCESS',1,1772755200000000,1772755233130709,1772755233240523,NULL);
INSERT INTO "stages" VALUES(4,2,'FND','SUCCESS',1,1772755200000000,1772755233241090,1772755233348621,NULL);
INSERT INTO "stages" VALUES(5,3,'STG','SUCCESS',1,1772755200000000,1772755233351281,1772755233449981,NULL);
INSERT INTO "stages" VALUES(6,3,'FND','SUCCESS',1,1772755200000000,1772755233450580,1772755233538661,NULL);
INSERT INTO "stages" VALUES(7,4,'STG','SUCCESS',1,1772755200000000,1772755233544696,1772755233634001,NULL);
INSERT INTO "stages" VALUES(8,4,'FND','SUCCESS',1,1772755200000000,1772755233634585,1772755233732023,NULL);
INSERT INTO "stages" VALUES(9,5,'STG','SUCCESS',1,1772755200000000,1772755233734565,1772755233894679,NULL);
INSERT INTO "stages" VALUES(10,5,'FND','SUCCESS',1,1772755200000000,1772755233895463,1772755233977283,NULL);
INSERT INTO "stages" VALUES(11,6,'STG','SUCCESS',1,1772755200000000,1772755233982523,1772755234076784,NULL);
INSERT INTO "stages" VALUES(12,6,'FND','SUCCESS',1,1772755200000000,1772755234077359,1772755234154335,NULL);
INSERT INTO "stages" VALUES(13,7,'STG','SUCCESS',1,1772755200000000,1772755234160001,1772755234262247,NULL);
INSERT INTO "stages" VALUES(14,7,'FND','SUCCESS',1,1772755200000000,1772755234262806,1772755234369438,NULL);
INSERT INTO "stages" VALUES(15,8,'STG','SUCCESS',1,1772755200000000,1772755234373158,1772755234472167,NULL);
INSERT INTO "stages" VALUES(16,8,'FND','SUCCESS',1,1772755200000000,1772755234472784,1772755234556439,NULL);
INSERT INTO "stages" VALUES(17,9,'STG','SUCCESS',1,1772755200000000,1772755234558999,1772755234652898,NULL);
INSERT INTO "stages" VALUES(18,9,'FND','SUCCESS',1,1772755200000000,1772755234653468,1772755234738482,NULL);
INSERT INTO "stages" VALUES(19,10,'STG','SUCCESS',1,1772755200000000,1772755234745362,1772755234836172,NULL);
INSERT INTO "stages" VALUES(20,10,'FND','SUCCESS',1,1772755200000000,1772755234836781,1772755234933772,NULL);
INSERT INTO "stages" VALUES(21,11,'FND','SUCCESS',1,1772755200000000,1772755234948567,1772755235010653,NULL);
INSERT INTO "stages" VALUES(22,12,'FND','SUCCESS',1,1772755200000000,1772755235018249,1772755235101940,NULL);
INSERT INTO "stages" VALUES(23,13,'FND','SUCCESS',1,1772755200000000,1772755235113660,1772755235180906,NULL);
INSERT INTO "stages" VALUES(24,14,'FND','SUCCESS',1,1772755200000000,1772755235193288,1772755235377432,NULL);
INSERT INTO "stages" VALUES(25,15,'FND','SUCCESS',1,1772755200000000,1772755235385326,1772755235475448,NULL);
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
INSERT INTO "steps" VALUES(1,1,NULL,'batch','crm','default','58f7e9f809b0dd96d380f11bcaeb8e14',1,'','2026-03-06 00:00:00','{"system": "crm"}','SUCCESS',1772755231833504,1772755233978911,NULL);
INSERT INTO "steps" VALUES(2,1,1,'stage','STG','default','7685e5e3289db5f1647bd0fa3ffb7c8b',0,'','2026-01-01 00:00:00','{"system": "crm"}','SUCCESS',1772755231840881,1772755233029096,NULL);
INSERT INTO "steps" VALUES(3,1,2,'group','stage','default','200c10552fcb1de2214a1ce3560971a1',0,'','2026-01-01 00:00:00','{"system": "crm"}','SUCCESS',1772755231844596,1772755233028887,NULL);
INSERT INTO "steps" VALUES(4,1,3,'job','stg_orders','default','4d881cc43598281fbcae823deb45fa32',0,'','2026-01-01 00:00:00','{"system": "crm"}','SUCCESS',1772755231845721,1772755232979895,NULL);
INSERT INTO "steps" VALUES(5,1,3,'job','stg_match','default','d016a32881e517eab1910f9aee5fc4c3',0,'','2026-01-01 00:00:00','{"system": "crm"}','SUCCESS',1772755232980343,1772755233028659,NULL);
INSERT INTO "steps" VALUES(6,1,1,'stage','FND','default','501f737679b3811d33b744049b9ed35e',0,'','2026-01-01 00:00:00','{"system": "crm"}','SUCCESS',1772755233029891,1772755233127858,NULL);
INSERT INTO "steps" VALUES(7,1,6,'group','model','default','f616dc579e39853f52e61f33a72d7d34',0,'','2026-01-01 00:00:00','{"system": "crm"}','SUCCESS',1772755233032163,1772755233125398,NULL);
INSERT INTO "steps" VALUES(8,1,7,'job','stg_ok','default','f1119c76e19094224547b69795586a89',0,'','2026-01-01 00:00:00','{"system": "crm"}','SUCCESS',1772755233032783,1772755233062357,NULL);
INSERT INTO "steps" VALUES(9,1,7,'job','fnd_sales','default','34df0991db566749a99e8b7a780b1e4c',0,'','2026-01-01 00:00:00','{"system": "crm"}','SUCCESS',1772755233062650,1772755233125170,NULL);
INSERT INTO "steps" VALUES(10,1,1,'stage','STG','default','0a56a0fa6343d64627786e46aff78528',0,'','2026-01-02 00:00:00','{"system": "crm"}','SUCCESS',1772755233130802,1772755233240450,NULL);
INSERT INTO "steps" VALUES(11,1,10,'group','stage','default','ae7489f83eb3bd02ed8ba163e60e8922',0,'','2026-01-02 00:00:00','{"system": "crm"}','SUCCESS',1772755233136357,1772755233240293,NULL);
INSERT INTO "steps" VALUES(12,1,11,'job','stg_orders','default','eff5799c04e10ce97635fc2c3c272641',0,'','2026-01-02 00:00:00','{"system": "crm"}','SUCCESS',1772755233137134,1772755233189653,NULL);
INSERT INTO "steps" VALUES(13,1,11,'job','stg_match','default','b7d1cea6849497c3445a25c7f1884fa3',0,'','2026-01-02 00:00:00','{"system": "crm"}','SUCCESS',1772755233190008,1772755233240061,NULL);
INSERT INTO "steps" VALUES(14,1,1,'stage','FND','default','fe6a5984e04c0d7a8f412e0572d4abff',0,'','2026-01-02 00:00:00','{"system": "crm"}','SUCCESS',1772755233241165,1772755233348543,NULL);
INSERT INTO "steps" VALUES(15,1,14,'group','model','default','fc4e67c3b6271decc72831c814de9eef',0,'','2026-01-02 00:00:00','{"system": "crm"}','SUCCESS',1772755233244155,1772755233348310,NULL);
INSERT INTO "steps" VALUES(16,1,15,'job','stg_ok','default','8e4b53dd069a7a49f0be0aef82444042',0,'','2026-01-02 00:00:00','{"system": "crm"}','SUCCESS',1772755233248162,1772755233278143,NULL);
INSERT INTO "steps" VALUES(17,1,15,'job','fnd_sales','default','d3a5a9f712233df5cde4869d39f2371e',0,'','2026-01-02 00:00:00','{"system": "crm"}','SUCCESS',1772755233278428,1772755233347979,NULL);
INSERT INTO "steps" VALUES(18,1,1,'stage','STG','default','a9240a5ea3ac669668fbb0e69618e51b',0,'','2026-01-03 00:00:00','{"system": "crm"}','SUCCESS',1772755233351386,1772755233449893,NULL);
INSERT INTO "steps" VALUES(19,1,18,'group','stage','default','80ab2b4756aee4660662ad1defb6b254',0,'','2026-01-03 00:00:00','{"system": "crm"}','SUCCESS',1772755233359779,1772755233449619,NULL);
INSERT INTO "steps" VALUES(20,1,19,'job','stg_orders','default','fb012c18fc5dddb2d0cbb2f9e2a18e48',0,'','2026-01-03 00:00:00','{"system": "crm"}','SUCCESS',1772755233362599,1772755233418119,NULL);
INSERT INTO "steps" VALUES(21,1,19,'job','stg_match','default','70d3be42f9c80a59f5830344b9096c04',0,'','2026-01-03 00:00:00','{"system": "crm"}','SUCCESS',1772755233418504,1772755233448977,NULL);
INSERT INTO "steps" VALUES(22,1,1,'stage','FND','default','fcff6a205c8283e934378ce0ca7f06f4',0,'','2026-01-03 00:00:00','{"system": "crm"}','SUCCESS',1772755233450657,1772755233538578,NULL);
INSERT INTO "steps" VALUES(23,1,22,'group','model','default','da2bffa9fb01617fcfdeb2ac5e682149',0,'','2026-01-03 00:00:00','{"system": "crm"}','SUCCESS',1772755233456155,1772755233538171,NULL);
INSERT INTO "steps" VALUES(24,1,23,'job','stg_ok','default','ba2ab7893f2ab1780e9a3979166f1c39',0,'','2026-01-03 00:00:00','{"system": "crm"}','SUCCESS',1772755233456716,1772755233484660,NULL);
INSERT INTO "steps" VALUES(25,1,23,'job','fnd_sales','default','b43e74a2c0b5ebfa40f15a713d80001d',0,'','2026-01-03 00:00:00','{"system": "crm"}','SUCCESS',1772755233484972,1772755233537923,NULL);
INSERT INTO "steps" VALUES(26,1,1,'stage','STG','default','2ef384e2cecc3686c37f49f163d23890',0,'','2026-01-04 00:00:00','{"system": "crm"}','SUCCESS',1772755233544816,1772755233633875,NULL);
INSERT INTO "steps" VALUES(27,1,26,'group','stage','default','d1b38d0e173ef74ced477ff6acb09acc',0,'','2026-01-04 00:00:00','{"system": "crm"}','SUCCESS',1772755233546166,1772755233633638,NULL);
INSERT INTO "steps" VALUES(28,1,27,'job','stg_orders','default','a365101436167ef15a4b1f9aa7b2a6cb',0,'','2026-01-04 00:00:00','{"system": "crm"}','SUCCESS',1772755233547996,1772755233594041,NULL);
INSERT INTO "steps" VALUES(29,1,27,'job','stg_match','default','bf6fcd643a1e1ec4fc8065a824d5fa61',0,'','2026-01-04 00:00:00','{"system": "crm"}','SUCCESS',1772755233594398,1772755233632076,NULL);
INSERT INTO "steps" VALUES(30,1,1,'stage','FND','default','a629367ed46eb07702c314352ccf0412',0,'','2026-01-04 00:00:00','{"system": "crm"}','SUCCESS',1772755233634662,1772755233731881,NULL);
INSERT INTO "steps" VALUES(31,1,30,'group','model','default','2eab5390dca3df64ae0e8ab3a831aded',0,'','2026-01-04 00:00:00','{"system": "crm"}','SUCCESS',1772755233636019,1772755233727271,NULL);
INSERT INTO "steps" VALUES(32,1,31,'job','stg_ok','default','013fa9e677c74df385529db4f28a9f9e',0,'','2026-01-04 00:00:00','{"system": "crm"}','SUCCESS',1772755233637192,1772755233664588,NULL);
INSERT INTO "steps" VALUES(33,1,31,'job','fnd_sales','default','0f521997aac6a59d8afe12424c784417',0,'','2026-01-04 00:00:00','{"system": "crm"}','SUCCESS',1772755233664874,1772755233727032,NULL);
INSERT INTO "steps" VALUES(34,1,1,'stage','STG','default','c720ba05f5ded2ee843856cd26d69772',0,'','2026-01-05 00:00:00','{"system": "crm"}','SUCCESS',1772755233734657,1772755233894604,NULL);
INSERT INTO "steps" VALUES(35,1,34,'group','stage','default','4defd03190c3a803f8ca83935f07e79f',0,'','2026-01-05 00:00:00','{"system": "crm"}','SUCCESS',1772755233736076,1772755233894387,NULL);
INSERT INTO "steps" VALUES(36,1,35,'job','stg_orders','default','bdcb062a18c81155b0fa8a0fd965247a',0,'','2026-01-05 00:00:00','{"system": "crm"}','SUCCESS',1772755233739895,1772755233837078,NULL);
INSERT INTO "steps" VALUES(37,1,35,'job','stg_match','default','547ce4b60862bbd7172a06262ed26500',0,'','2026-01-05 00:00:00','{"system": "crm"}','SUCCESS',1772755233837422,1772755233892716,NULL);
INSERT INTO "steps" VALUES(38,1,1,'stage','FND','default','25aca484855e61f000b47160178eba9d',0,'','2026-01-05 00:00:00','{"system": "crm"}','SUCCESS',1772755233895547,1772755233977197,NULL);
INSERT INTO "steps" VALUES(39,1,38,'group','model','default','a70312628f50dfb07a650e54a4e06f90',0,'','2026-01-05 00:00:00','{"system": "crm"}','SUCCESS',1772755233896255,1772755233976740,NULL);
INSERT INTO "steps" VALUES(40,1,39,'job','stg_ok','default','220f21b0949538bfc1697f101b5d252d',0,'','2026-01-05 00:00:00','{"system": "crm"}','SUCCESS',1772755233896709,1772755233928402,NULL);
INSERT INTO "steps" VALUES(41,1,39,'job','fnd_sales','default','dfc271ecb4dc6b8ac9e82e75e96bac64',0,'','2026-01-05 00:00:00','{"system": "crm"}','SUCCESS',1772755233928690,1772755233976046,NULL);
INSERT INTO "steps" VALUES(42,1,NULL,'batch','shop','default','fe57360e35bb269cc666f28a0069e03e',1,'system=shop','2026-03-06 00:00:00','{"system": "shop"}','SUCCESS',1772755233979140,1772755234935587,NULL);
INSERT INTO "steps" VALUES(43,1,42,'stage','STG','default','a36dbfb456a2f8732feb4f7d670499ca',0,'','2026-01-01 00:00:00','{"system": "shop"}','SUCCESS',1772755233982598,1772755234076688,NULL);
INSERT INTO "steps" VALUES(44,1,43,'group','stage','default','e45ad63045a941bf13d88585deca2849',0,'','2026-01-01 00:00:00','{"system": "shop"}','SUCCESS',1772755233988069,1772755234075802,NULL);
INSERT INTO "steps" VALUES(45,1,44,'job','stg_orders','default','e48e9d5c84bd2fbe14bb5d172bf6b6d4',0,'','2026-01-01 00:00:00','{"system": "shop"}','SUCCESS',1772755233991915,1772755234039042,NULL);
INSERT INTO "steps" VALUES(46,1,44,'job','stg_match','default','750196a151140e3c20051816bda83676',0,'','2026-01-01 00:00:00','{"system": "shop"}','SUCCESS',1772755234039355,1772755234074236,NULL);
INSERT INTO "steps" VALUES(47,1,42,'stage','FND','default','024ae35221341ae194b277ff147673cf',0,'','2026-01-01 00:00:00','{"system": "shop"}','SUCCESS',1772755234077434,1772755234154268,NULL);
INSERT INTO "steps" VALUES(48,1,47,'group','model','default','cae772a1189571a7c7cb4bf91131fe07',0,'','2026-01-01 00:00:00','{"system": "shop"}','SUCCESS',1772755234080075,1772755234154076,NULL);
INSERT INTO "steps" VALUES(49,1,48,'job','stg_ok','default','598bc04510dabf0b89a23c526a0b6bbd',0,'','2026-01-01 00:00:00','{"system": "shop"}','SUCCESS',1772755234080501,1772755234105349,NULL);
INSERT INTO "steps" VALUES(50,1,48,'job','fnd_sales','default','bb8f73022bd3f62571fa473a3e88e9d4',0,'','2026-01-01 00:00:00','{"system": "shop"}','SUCCESS',1772755234105603,1772755234153677,NULL);
INSERT INTO "steps" VALUES(51,1,42,'stage','STG','default','2ffebd3ee2e334e410a5a48a01c7f5f9',0,'','2026-01-02 00:00:00','{"system": "shop"}','SUCCESS',1772755234160097,1772755234262160,NULL);
INSERT INTO "steps" VALUES(52,1,51,'group','stage','default','43f45439cb8bbf0bc66c2bc6bfcb5edf',0,'','2026-01-02 00:00:00','{"system": "shop"}','SUCCESS',1772755234162314,1772755234261870,NULL);
INSERT INTO "steps" VALUES(53,1,52,'job','stg_orders','default','ab4bf27cb7edfa45c0869033d0d40bb3',0,'','2026-01-02 00:00:00','{"system": "shop"}','SUCCESS',1772755234162718,1772755234209462,NULL);
INSERT INTO "steps" VALUES(54,1,52,'job','stg_match','default','b2021ff532b5e6db31ef55cfd0232742',0,'','2026-01-02 00:00:00','{"system": "shop"}','SUCCESS',1772755234209804,1772755234258916,NULL);
INSERT INTO "steps" VALUES(55,1,42,'stage','FND','default','f7b3c2d0417de1248009becc807c9e2d',0,'','2026-01-02 00:00:00','{"system": "shop"}','SUCCESS',1772755234262885,1772755234369369,NULL);
INSERT INTO "steps" VALUES(56,1,55,'group','model','default','97eae4be348b1e89e9a28394e4f37bf6',0,'','2026-01-02 00:00:00','{"system": "shop"}','SUCCESS',1772755234268038,1772755234369176,NULL);
INSERT INTO "steps" VALUES(57,1,56,'job','stg_ok','default','aef8a80a824f6940bfb1c9d7901a115c',0,'','2026-01-02 00:00:00','{"system": "shop"}','SUCCESS',1772755234269599,1772755234304705,NULL);
INSERT INTO "steps" VALUES(58,1,56,'job','fnd_sales','default','da38b54f5a99c79090ca40c6d3cb7ab7',0,'','2026-01-02 00:00:00','{"system": "shop"}','SUCCESS',1772755234304988,1772755234368941,NULL);
INSERT INTO "steps" VALUES(59,1,42,'stage','STG','default','0341b2b21b169628947e6b4607e18288',0,'','2026-01-03 00:00:00','{"system": "shop"}','SUCCESS',1772755234373245,1772755234472091,NULL);
INSERT INTO "steps" VALUES(60,1,59,'group','stage','default','26cd20de91d204b5a6b406bc1cfb42dc',0,'','2026-01-03 00:00:00','{"system": "shop"}','SUCCESS',1772755234376082,1772755234471828,NULL);
INSERT INTO "steps" VALUES(61,1,60,'job','stg_orders','default','966d8b5b6f63a4e800e21195169cabe3',0,'','2026-01-03 00:00:00','{"system": "shop"}','SUCCESS',1772755234376548,1772755234428183,NULL);
INSERT INTO "steps" VALUES(62,1,60,'job','stg_match','default','190e3b2fb9b7c841a741dba77c939454',0,'','2026-01-03 00:00:00','{"system": "shop"}','SUCCESS',1772755234428488,1772755234468603,NULL);
INSERT INTO "steps" VALUES(63,1,42,'stage','FND','default','1f0405faf0ad0a48d4d77698895e15c6',0,'','2026-01-03 00:00:00','{"system": "shop"}','SUCCESS',1772755234472862,1772755234556359,NULL);
INSERT INTO "steps" VALUES(64,1,63,'group','model','default','79ec125300aa06bb44312932c4fd59c5',0,'','2026-01-03 00:00:00','{"system": "shop"}','SUCCESS',1772755234473355,1772755234556135,NULL);
INSERT INTO "steps" VALUES(65,1,64,'job','stg_ok','default','ade1de72391842c143c7ccdcf889d4da',0,'','2026-01-03 00:00:00','{"system": "shop"}','SUCCESS',1772755234473977,1772755234504831,NULL);
INSERT INTO "steps" VALUES(66,1,64,'job','fnd_sales','default','6bde0bb87cec0906e599ddf2af60ace8',0,'','2026-01-03 00:00:00','{"system": "shop"}','SUCCESS',1772755234505119,1772755234553753,NULL);
INSERT INTO "steps" VALUES(67,1,42,'stage','STG','default','49b6845c50f435d58bdc1b7defc04598',0,'','2026-01-04 00:00:00','{"system": "shop"}','SUCCESS',1772755234559081,1772755234652824,NULL);
INSERT INTO "steps" VALUES(68,1,67,'group','stage','default','6bb7ced576a04446b714560e66c5811a',0,'','2026-01-04 00:00:00','{"system": "shop"}','SUCCESS',1772755234564215,1772755234652648,NULL);
INSERT INTO "steps" VALUES(69,1,68,'job','stg_orders','default','a8c8181c697ba6132672026390906ee7',0,'','2026-01-04 00:00:00','{"system": "shop"}','SUCCESS',1772755234564694,1772755234611915,NULL);
INSERT INTO "steps" VALUES(70,1,68,'job','stg_match','default','561132cdb87fef4701185f5fed9de36c',0,'','2026-01-04 00:00:00','{"system": "shop"}','SUCCESS',1772755234612286,1772755234652378,NULL);
INSERT INTO "steps" VALUES(71,1,42,'stage','FND','default','3dc1ccae63728613bbedfef900c6c701',0,'','2026-01-04 00:00:00','{"system": "shop"}','SUCCESS',1772755234653537,1772755234738418,NULL);
INSERT INTO "steps" VALUES(72,1,71,'group','model','default','aa4c62098e2a019ffb7657f33e8cfb71',0,'','2026-01-04 00:00:00','{"system": "shop"}','SUCCESS',1772755234654209,1772755234738247,NULL);
INSERT INTO "steps" VALUES(73,1,72,'job','stg_ok','default','3d133c7335f78923e3f014b1e907ad14',0,'','2026-01-04 00:00:00','{"system": "shop"}','SUCCESS',1772755234654665,1772755234680502,NULL);
INSERT INTO "steps" VALUES(74,1,72,'job','fnd_sales','default','397874bf9e9be738b10621c145fa8260',0,'','2026-01-04 00:00:00','{"system": "shop"}','SUCCESS',1772755234680769,1772755234737834,NULL);
INSERT INTO "steps" VALUES(75,1,42,'stage','STG','default','2b2c04d4160a685b222fa842f7688e4a',0,'','2026-01-05 00:00:00','{"system": "shop"}','SUCCESS',1772755234745466,1772755234836080,NULL);
INSERT INTO "steps" VALUES(76,1,75,'group','stage','default','b0e7c6455e4ea30829f29ab8fa5b06ca',0,'','2026-01-05 00:00:00','{"system": "shop"}','SUCCESS',1772755234746000,1772755234835811,NULL);
INSERT INTO "steps" VALUES(77,1,76,'job','stg_orders','default','3cb5cffcae85de257c43d8e5b2c6bdf8',0,'','2026-01-05 00:00:00','{"system": "shop"}','SUCCESS',1772755234746381,1772755234796994,NULL);
INSERT INTO "steps" VALUES(78,1,76,'job','stg_match','default','1830392fd9c0e33ba9e9eccbac7ab307',0,'','2026-01-05 00:00:00','{"system": "shop"}','SUCCESS',1772755234797311,1772755234832562,NULL);
INSERT INTO "steps" VALUES(79,1,42,'stage','FND','default','3eddd7bbc84a2d3f80c11fcea9d11b1e',0,'','2026-01-05 00:00:00','{"system": "shop"}','SUCCESS',1772755234836857,1772755234933691,NULL);
INSERT INTO "steps" VALUES(80,1,79,'group','model','default','a01e187848bd37b35dbc5812cc80e45b',0,'','2026-01-05 00:00:00','{"system": "shop"}','SUCCESS',1772755234837515,1772755234933500,NULL);
INSERT INTO "steps" VALUES(81,1,80,'job','stg_ok','default','6da6f4bc932915610cf65f833cd4ecfc',0,'','2026-01-05 00:00:00','{"system": "shop"}','SUCCESS',1772755234837914,1772755234876703,NULL);
INSERT INTO "steps" VALUES(82,1,80,'job','fnd_sales','default','2678e655ae13b19796579da7a2482338',0,'','2026-01-05 00:00:00','{"system": "shop"}','SUCCESS',1772755234876980,1772755234932958,NULL);
INSERT INTO "steps" VALUES(83,1,NULL,'batch','finance','default','477e30d83dade01ada81c9377fa298d6',1,'','2026-03-06 00:00:00','{"system": "crm"}','SUCCESS',1772755234940063,1772755235477143,NULL);
INSERT INTO "steps" VALUES(84,1,83,'stage','FND','default','501f737679b3811d33b744049b9ed35e',0,'','2026-01-01 00:00:00','{"system": "crm"}','SUCCESS',1772755234948656,1772755235010518,NULL);
INSERT INTO "steps" VALUES(85,1,84,'group','report','default','4e85019dfc96c75b9fabab3820de3f02',0,'','2026-01-01 00:00:00','{"system": "crm"}','SUCCESS',1772755234952180,1772755235010213,NULL);
INSERT INTO "steps" VALUES(86,1,85,'job','stg_orders','default','3440952301707151817e579b84ee53a7',0,'','2026-01-01 00:00:00','{"system": "crm"}','SUCCESS',1772755234952747,1772755234953496,NULL);
INSERT INTO "steps" VALUES(87,1,85,'job','stg_ok','default','62861d927610147013944ba2d9bcb179',0,'','2026-01-01 00:00:00','{"system": "crm"}','SUCCESS',1772755234953756,1772755234954883,NULL);
INSERT INTO "steps" VALUES(88,1,85,'job','fnd_sales','default','40f7ebfc483d08bfd8484fb5247d069d',0,'','2026-01-01 00:00:00','{"system": "crm"}','SUCCESS',1772755234955139,1772755234960891,NULL);
INSERT INTO "steps" VALUES(89,1,85,'job','fnd_revenue','default','f5e22ffe93058dcd47d506c6f4abd317',0,'','2026-01-01 00:00:00','{"system": "crm"}','SUCCESS',1772755234961189,1772755235009505,NULL);
INSERT INTO "steps" VALUES(90,1,83,'stage','FND','default','fe6a5984e04c0d7a8f412e0572d4abff',0,'','2026-01-02 00:00:00','{"system": "crm"}','SUCCESS',1772755235018337,1772755235101853,NULL);
INSERT INTO "steps" VALUES(91,1,90,'group','report','default','8956f8be9acac8c4d1f84a8d85b9e70e',0,'','2026-01-02 00:00:00','{"system": "crm"}','SUCCESS',1772755235024222,1772755235101512,NULL);
INSERT INTO "steps" VALUES(92,1,91,'job','stg_orders','default','9f5cc0dea3529b4628e84e3431fbb2e1',0,'','2026-01-02 00:00:00','{"system": "crm"}','SUCCESS',1772755235025818,1772755235026641,NULL);
INSERT INTO "steps" VALUES(93,1,91,'job','stg_ok','default','1aea57a5900b73ba7b3687ad67114f47',0,'','2026-01-02 00:00:00','{"system": "crm"}','SUCCESS',1772755235026909,1772755235029723,NULL);
INSERT INTO "steps" VALUES(94,1,91,'job','fnd_sales','default','9b26769780a777dda0e7136d59185307',0,'','2026-01-02 00:00:00','{"system": "crm"}','SUCCESS',1772755235029990,1772755235031338,NULL);
INSERT INTO "steps" VALUES(95,1,91,'job','fnd_revenue','default','77e095196253dc7d879a58be77e89919',0,'','2026-01-02 00:00:00','{"system": "crm"}','SUCCESS',1772755235031590,1772755235101214,NULL);
INSERT INTO "steps" VALUES(96,1,83,'stage','FND','default','fcff6a205c8283e934378ce0ca7f06f4',0,'','2026-01-03 00:00:00','{"system": "crm"}','SUCCESS',1772755235113747,1772755235180835,NULL);
INSERT INTO "steps" VALUES(97,1,96,'group','report','default','e243ccd379d6af7b61620c99caed5fe9',0,'','2026-01-03 00:00:00','{"system": "crm"}','SUCCESS',1772755235114943,1772755235180613,NULL);
INSERT INTO "steps" VALUES(98,1,97,'job','stg_orders','default','13827de061e7bd54bb047732ced6299f',0,'','2026-01-03 00:00:00','{"system": "crm"}','SUCCESS',1772755235115754,1772755235116526,NULL);
INSERT INTO "steps" VALUES(99,1,97,'job','stg_ok','default','8aa9b8b30b87e928ff09ad087f54f19a',0,'','2026-01-03 00:00:00','{"system": "crm"}','SUCCESS',1772755235116793,1772755235117878,NULL);
INSERT INTO "steps" VALUES(100,1,97,'job','fnd_sales','default','621bfbf45ef83e47adfacf184bf39199',0,'','2026-01-03 00:00:00','{"system": "crm"}','SUCCESS',1772755235118146,1772755235119538,NULL);
INSERT INTO "steps" VALUES(101,1,97,'job','fnd_revenue','default','dbe55f8af3e9edccbdde724e988eff07',0,'','2026-01-03 00:00:00','{"system": "crm"}','SUCCESS',1772755235127738,1772755235180306,NULL);
INSERT INTO "steps" VALUES(102,1,83,'stage','FND','default','a629367ed46eb07702c314352ccf0412',0,'','2026-01-04 00:00:00','{"system": "crm"}','SUCCESS',1772755235193372,1772755235377327,NULL);
INSERT INTO "steps" VALUES(103,1,102,'group','report','default','565e9117e13d5bc2c6d60aafaa7dcb9b',0,'','2026-01-04 00:00:00','{"system": "crm"}','SUCCESS',1772755235196190,1772755235377031,NULL);
INSERT INTO "steps" VALUES(104,1,103,'job','stg_orders','default','6165f56fb5b3a77cd3e8a96658b3028a',0,'','2026-01-04 00:00:00','{"system": "crm"}','SUCCESS',1772755235197663,1772755235198448,NULL);
INSERT INTO "steps" VALUES(105,1,103,'job','stg_ok','default','531fea7e4b805468453c58523e75b8ac',0,'','2026-01-04 00:00:00','{"system": "crm"}','SUCCESS',1772755235198713,1772755235204982,NULL);
INSERT INTO "steps" VALUES(106,1,103,'job','fnd_sales','default','6f6626b0d3ee9f62c85603fbe0e6a414',0,'','2026-01-04 00:00:00','{"system": "crm"}','SUCCESS',1772755235205330,1772755235323361,NULL);
INSERT INTO "steps" VALUES(107,1,103,'job','fnd_revenue','default','c4ffe7d9c4a7aae7c46e41e5478897ad',0,'','2026-01-04 00:00:00','{"system": "crm"}','SUCCESS',1772755235327006,1772755235373192,NULL);
INSERT INTO "steps" VALUES(108,1,83,'stage','FND','default','25aca484855e61f000b47160178eba9d',0,'','2026-01-05 00:00:00','{"system": "crm"}','SUCCESS',1772755235385427,1772755235475376,NULL);
INSERT INTO "steps" VALUES(109,1,108,'group','report','default','947c345803ff7488323542643bf62e0f',0,'','2026-01-05 00:00:00','{"system": "crm"}','SUCCESS',1772755235388096,1772755235475220,NULL);
INSERT INTO "steps" VALUES(110,1,109,'job','stg_orders','default','341a2070442d78af5cd2139eeae9fd01',0,'','2026-01-05 00:00:00','{"system": "crm"}','SUCCESS',1772755235396167,1772755235397199,NULL);
INSERT INTO "steps" VALUES(111,1,109,'job','stg_ok','default','7f2c69ecad4871828bdab2491b8d0713',0,'','2026-01-05 00:00:00','{"system": "crm"}','SUCCESS',1772755235397502,1772755235398619,NULL);
INSERT INTO "steps" VALUES(112,1,109,'job','fnd_sales','default','3d897c0598b47d8972a6acf623681d82',0,'','2026-01-05 00:00:00','{"system": "crm"}','SUCCESS',1772755235398888,1772755235408205,NULL);
INSERT INTO "steps" VALUES(113,1,109,'job','fnd_revenue','default','2f32279d641fc19893a50a911445c608',0,'','2026-01-05 00:00:00','{"system": "crm"}','SUCCESS',1772755235408560,1772755235474972,NULL);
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
INSERT INTO "units" VALUES(1,1767225600000000,1767312000000000,'done',1,1,0,NULL,1772755200000000,1772755232374457,1772755232975306,1772755232975306,'21f71df7c8e44d3979dd49d7','{"layout":"with a window as replace","params":{"system":"crm"}}',NULL,4,'a42781:d315541d28814711',NULL);
INSERT INTO "units" VALUES(2,1767225600000000,1767312000000000,'done',1,2,0,NULL,1772755200000000,1772755232983432,1772755233024905,1772755233024905,'6a0a74cc1138ef42d64ef38f','{"layout":"with a window","params":{"system":"crm"}}',NULL,NULL,NULL,NULL);
INSERT INTO "units" VALUES(3,1767225600000000,1767312000000000,'done',1,3,0,NULL,1772755200000000,1772755233037906,1772755233059901,1772755233059901,'8da10e1d845a30e248c123c3','{"layout":"with a window","params":{"system":"crm"}}',NULL,4,NULL,NULL);
INSERT INTO "units" VALUES(4,1767225600000000,1767312000000000,'done',1,4,0,NULL,1772755200000000,1772755233075880,1772755233118554,1772755233118554,'7e318d4640ba17b78608881b','{"layout":"with a window as replace","params":{"system":"crm"}}',NULL,2,'a42781:f563d05d58a75590',NULL);
INSERT INTO "units" VALUES(1,1767312000000000,1767398400000000,'done',1,5,0,NULL,1772755200000000,1772755233139229,1772755233188735,1772755233188735,'ee9fdfb2ef141bc86eb3b1a2','{"layout":"with a window as replace","params":{"system":"crm"}}',NULL,4,'a42781:9cba01082deb7749',NULL);
INSERT INTO "units" VALUES(2,1767312000000000,1767398400000000,'done',1,6,0,NULL,1772755200000000,1772755233196959,1772755233235008,1772755233235008,'9ac84de2f7a118439073ece7','{"layout":"with a window","params":{"system":"crm"}}',NULL,NULL,NULL,NULL);
INSERT INTO "units" VALUES(3,1767312000000000,1767398400000000,'done',1,7,0,NULL,1772755200000000,1772755233252009,1772755233276777,1772755233276777,'db5f32b0c972de391af967ec','{"layout":"with a window","params":{"system":"crm"}}',NULL,4,NULL,NULL);
INSERT INTO "units" VALUES(4,1767312000000000,1767398400000000,'done',1,8,0,NULL,1772755200000000,1772755233291523,1772755233343083,1772755233343083,'15f7118bd1f4e28cd316ea32','{"layout":"with a window as replace","params":{"system":"crm"}}',NULL,2,'a42781:451749b7946ac012',NULL);
INSERT INTO "units" VALUES(1,1767398400000000,1767484800000000,'done',1,9,0,NULL,1772755200000000,1772755233372205,1772755233411878,1772755233411878,'bb1c609811f53bf0ecf9f696','{"layout":"with a window as replace","params":{"system":"crm"}}',NULL,4,'a42781:6cd0b6584ddc0707',NULL);
INSERT INTO "units" VALUES(2,1767398400000000,1767484800000000,'done',1,10,0,NULL,1772755200000000,1772755233421086,1772755233447522,1772755233447522,'41d1f1acfd7ee925cd69878c','{"layout":"with a window","params":{"system":"crm"}}',NULL,NULL,NULL,NULL);
INSERT INTO "units" VALUES(3,1767398400000000,1767484800000000,'done',1,11,0,NULL,1772755200000000,1772755233458763,1772755233478466,1772755233478466,'465445df223a3b6e40117d1a','{"layout":"with a window","params":{"system":"crm"}}',NULL,4,NULL,NULL);
INSERT INTO "units" VALUES(4,1767398400000000,1767484800000000,'done',1,12,0,NULL,1772755200000000,1772755233490799,1772755233536120,1772755233536120,'3ac2d8abaef4f3044b687382','{"layout":"with a window as replace","params":{"system":"crm"}}',NULL,2,'a42781:2a65470f13275c75',NULL);
INSERT INTO "units" VALUES(1,1767484800000000,1767571200000000,'done',1,13,0,NULL,1772755200000000,1772755233551194,1772755233591164,1772755233591164,'7962abd0991d146d3d4a73c4','{"layout":"with a window as replace","params":{"system":"crm"}}',NULL,4,'a42781:61dc38af261ee3fc',NULL);
INSERT INTO "units" VALUES(2,1767484800000000,1767571200000000,'done',1,14,0,NULL,1772755200000000,1772755233598874,1772755233627468,1772755233627468,'ca02736a8848fe958ccef366','{"layout":"with a window","params":{"system":"crm"}}',NULL,NULL,NULL,NULL);
INSERT INTO "units" VALUES(3,1767484800000000,1767571200000000,'done',1,15,0,NULL,1772755200000000,1772755233640630,1772755233661942,1772755233661942,'e7eb8ac0ee3e6eb7b24295e6','{"layout":"with a window","params":{"system":"crm"}}',NULL,4,NULL,NULL);
INSERT INTO "units" VALUES(4,1767484800000000,1767571200000000,'done',1,16,0,NULL,1772755200000000,1772755233672048,1772755233722356,1772755233722356,'4346c9677a766f207c3b1046','{"layout":"with a window as replace","params":{"system":"crm"}}',NULL,2,'a42781:332431fcec540e68',NULL);
INSERT INTO "units" VALUES(1,1767571200000000,1767657600000000,'done',1,17,0,NULL,1772755200000000,1772755233741331,1772755233836157,1772755233836157,'02007b21d6b06fa667a14ac6','{"layout":"with a window as replace","params":{"system":"crm"}}',NULL,4,'a42781:68a1259322ad5cf3',NULL);
INSERT INTO "units" VALUES(2,1767571200000000,1767657600000000,'done',1,18,0,NULL,1772755200000000,1772755233846639,1772755233886654,1772755233886654,'bbd0bb446eb5652619fd3e17','{"layout":"with a window","params":{"system":"crm"}}',NULL,NULL,NULL,NULL);
INSERT INTO "units" VALUES(3,1767571200000000,1767657600000000,'done',1,19,0,NULL,1772755200000000,1772755233898790,1772755233926847,1772755233926847,'fcf9ebc98d9113312ef2fc3b','{"layout":"with a window","params":{"system":"crm"}}',NULL,4,NULL,NULL);
INSERT INTO "units" VALUES(4,1767571200000000,1767657600000000,'done',1,20,0,NULL,1772755200000000,1772755233931357,1772755233972072,1772755233972072,'eb4f538f6194aff69cb03276','{"layout":"with a window as replace","params":{"system":"crm"}}',NULL,2,'a42781:98e3a8a3e3591d5c',NULL);
INSERT INTO "units" VALUES(5,1767225600000000,1767312000000000,'done',1,21,0,NULL,1772755200000000,1772755233993110,1772755234037980,1772755234037980,'3d5e93df2bf6b35091b5f491','{"layout":"with a window as replace","params":{}}',NULL,4,'a42781:10b5cf18ef103e2d',NULL);
INSERT INTO "units" VALUES(6,1767225600000000,1767312000000000,'done',1,22,0,NULL,1772755200000000,1772755234043795,1772755234071366,1772755234071366,'b597408514d6a029d6f58d5c','{"layout":"with a window","params":{}}',NULL,NULL,NULL,NULL);
INSERT INTO "units" VALUES(7,1767225600000000,1767312000000000,'done',1,23,0,NULL,1772755200000000,1772755234083824,1772755234104149,1772755234104149,'e178283ac661cfbbd7220e43','{"layout":"with a window","params":{}}',NULL,4,NULL,NULL);
INSERT INTO "units" VALUES(8,1767225600000000,1767312000000000,'done',1,24,0,NULL,1772755200000000,1772755234112953,1772755234151946,1772755234151946,'9e03c42c4bcbb16c4b6d11dc','{"layout":"with a window as replace","params":{}}',NULL,2,'a42781:1d9d2df63cd36d68',NULL);
INSERT INTO "units" VALUES(5,1767312000000000,1767398400000000,'done',1,25,0,NULL,1772755200000000,1772755234168337,1772755234208273,1772755234208273,'556d0722bd74772178a8ec7f','{"layout":"with a window as replace","params":{}}',NULL,4,'a42781:24716ca314fcecf0',NULL);
INSERT INTO "units" VALUES(6,1767312000000000,1767398400000000,'done',1,26,0,NULL,1772755200000000,1772755234215320,1772755234254254,1772755234254254,'b496a9c7ebe54effe3cf9c6a','{"layout":"with a window","params":{}}',NULL,NULL,NULL,NULL);
INSERT INTO "units" VALUES(7,1767312000000000,1767398400000000,'done',1,27,0,NULL,1772755200000000,1772755234276016,1772755234297984,1772755234297984,'16e22008ed974e7a724cba79','{"layout":"with a window","params":{}}',NULL,4,NULL,NULL);
INSERT INTO "units" VALUES(8,1767312000000000,1767398400000000,'done',1,28,0,NULL,1772755200000000,1772755234308745,1772755234362697,1772755234362697,'73833c6f1f55eaa82898f81f','{"layout":"with a window as replace","params":{}}',NULL,2,'a42781:1dd97c7b6f408f75',NULL);
INSERT INTO "units" VALUES(5,1767398400000000,1767484800000000,'done',1,29,0,NULL,1772755200000000,1772755234384345,1772755234427310,1772755234427310,'98be97cadc01d20a783ed1c9','{"layout":"with a window as replace","params":{}}',NULL,4,'a42781:f27732e62bbdaf7c',NULL);
INSERT INTO "units" VALUES(6,1767398400000000,1767484800000000,'done',1,30,0,NULL,1772755200000000,1772755234436270,1772755234465437,1772755234465437,'92fcfdf458a0ac8bcb5576db','{"layout":"with a window","params":{}}',NULL,NULL,NULL,NULL);
INSERT INTO "units" VALUES(7,1767398400000000,1767484800000000,'done',1,31,0,NULL,1772755200000000,1772755234480624,1772755234500909,1772755234500909,'361a8dd57f6044add91c5b93','{"layout":"with a window","params":{}}',NULL,4,NULL,NULL);
INSERT INTO "units" VALUES(8,1767398400000000,1767484800000000,'done',1,32,0,NULL,1772755200000000,1772755234512250,1772755234551979,1772755234551979,'0ae9167fd5f81b2805535d75','{"layout":"with a window as replace","params":{}}',NULL,2,'a42781:1e42502eba3332cd',NULL);
INSERT INTO "units" VALUES(5,1767484800000000,1767571200000000,'done',1,33,0,NULL,1772755200000000,1772755234568214,1772755234607980,1772755234607980,'c75a7fa2fbebf33225240257','{"layout":"with a window as replace","params":{}}',NULL,4,'a42781:6aea080fb98081b9',NULL);
INSERT INTO "units" VALUES(6,1767484800000000,1767571200000000,'done',1,34,0,NULL,1772755200000000,1772755234616215,1772755234646771,1772755234646771,'8560d141f787782349c956f7','{"layout":"with a window","params":{}}',NULL,NULL,NULL,NULL);
INSERT INTO "units" VALUES(7,1767484800000000,1767571200000000,'done',1,35,0,NULL,1772755200000000,1772755234659971,1772755234678531,1772755234678531,'58f81d335ef1de7a421060b8','{"layout":"with a window","params":{}}',NULL,4,NULL,NULL);
INSERT INTO "units" VALUES(8,1767484800000000,1767571200000000,'done',1,36,0,NULL,1772755200000000,1772755234688153,1772755234736064,1772755234736064,'98092059dc35f9e90dba9ae5','{"layout":"with a window as replace","params":{}}',NULL,2,'a42781:1aebbe9fcdb35258',NULL);
INSERT INTO "units" VALUES(5,1767571200000000,1767657600000000,'done',1,37,0,NULL,1772755200000000,1772755234752253,1772755234796086,1772755234796086,'b0e263abb0326811a2d19fdb','{"layout":"with a window as replace","params":{}}',NULL,4,'a42781:748a276394f358fc',NULL);
INSERT INTO "units" VALUES(6,1767571200000000,1767657600000000,'done',1,38,0,NULL,1772755200000000,1772755234804179,1772755234829432,1772755234829432,'c33e5ed692e051fde8be20a4','{"layout":"with a window","params":{}}',NULL,NULL,NULL,NULL);
INSERT INTO "units" VALUES(7,1767571200000000,1767657600000000,'done',1,39,0,NULL,1772755200000000,1772755234844043,1772755234875282,1772755234875282,'edee37623733b2fad4b3c80a','{"layout":"with a window","params":{}}',NULL,4,NULL,NULL);
INSERT INTO "units" VALUES(8,1767571200000000,1767657600000000,'done',1,40,0,NULL,1772755200000000,1772755234884249,1772755234928111,1772755234928111,'66487808b24f28cdf156509c','{"layout":"with a window as replace","params":{}}',NULL,2,'a42781:afdd96945a0947b2',NULL);
INSERT INTO "units" VALUES(9,1767225600000000,1767312000000000,'done',1,41,0,NULL,1772755200000000,1772755234975760,1772755235008062,1772755235008062,'5f53fb2952ad39836e15827d','{"layout":"with a window as replace","params":{}}',NULL,1,'a42781:fb48aa8bc3434bb3',NULL);
INSERT INTO "units" VALUES(9,1767312000000000,1767398400000000,'done',1,42,0,NULL,1772755200000000,1772755235047866,1772755235100060,1772755235100060,'f52841eb03fdefc53674a434','{"layout":"with a window as replace","params":{}}',NULL,1,'a42781:e3d9059179bbc9e6',NULL);
INSERT INTO "units" VALUES(9,1767398400000000,1767484800000000,'done',1,43,0,NULL,1772755200000000,1772755235131973,1772755235178865,1772755235178865,'721e691ebf98c52489325a20','{"layout":"with a window as replace","params":{}}',NULL,1,'a42781:3c22a4e397766400',NULL);
INSERT INTO "units" VALUES(9,1767484800000000,1767571200000000,'done',1,44,0,NULL,1772755200000000,1772755235331766,1772755235372058,1772755235372058,'4900071004981176db0822eb','{"layout":"with a window as replace","params":{}}',NULL,1,'a42781:cf2dbe7d60c424ee',NULL);
INSERT INTO "units" VALUES(9,1767571200000000,1767657600000000,'done',1,45,0,NULL,1772755200000000,1772755235411959,1772755235473503,1772755235473503,'2ac62000431765f6aad055fe','{"layout":"with a window as replace","params":{}}',NULL,1,'a42781:5f1753dc09e92795',NULL);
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
CREATE VIEW job_info AS SELECT a.id AS job_instance_id, s.job AS name, s.environment, a.business_date, s.unit_key, a.batch_id, datetime(a.started_at / 1000000, 'unixepoch') || CASE WHEN a.started_at % 1000000 > 0 THEN printf('.%06d', a.started_at % 1000000) ELSE '' END AS start_time, json_extract(a.context, '$.system') AS "system", datetime(a.ended_at / 1000000, 'unixepoch') || CASE WHEN a.ended_at % 1000000 > 0 THEN printf('.%06d', a.ended_at % 1000000) ELSE '' END AS end_time, a.module, a.status, a.message, a.row_count, a.rejected AS rejected_count, a.stage_id AS parent_job_instance_id, json_extract(a.params, '$.stage.value') AS stage, json_extract(a.params, '$.job_group.value') AS job_group, datetime(nullif(a.window_start, -2305843009213693952) / 1000000, 'unixepoch') || CASE WHEN nullif(a.window_start, -2305843009213693952) % 1000000 > 0 THEN printf('.%06d', nullif(a.window_start, -2305843009213693952) % 1000000) ELSE '' END AS window_start, datetime(nullif(a.window_end, 2305843009213693952) / 1000000, 'unixepoch') || CASE WHEN nullif(a.window_end, 2305843009213693952) % 1000000 > 0 THEN printf('.%06d', nullif(a.window_end, 2305843009213693952) % 1000000) ELSE '' END AS window_end, a.run_id, a.reason AS run_reason, a.number AS try_number FROM attempts a JOIN series s ON s.id = a.series_id;
CREATE VIEW job_info_param AS SELECT a.id AS job_instance_id, p.key AS param_name, json_extract(p.value, '$.value') AS param_value, json_extract(p.value, '$.from') AS layer FROM attempts a, json_each(a.params) p WHERE p.key NOT IN ('job_config_name', 'environment', 'job_instance_id', 'business_date', 'batch_id', 'stage_id') UNION ALL SELECT a.id, 'job_config_name', CAST(s.job AS TEXT), coalesce(json_extract(a.params, '$.job_config_name.from'), 'system') FROM attempts a JOIN series s ON s.id = a.series_id UNION ALL SELECT a.id, 'environment', CAST(s.environment AS TEXT), coalesce(json_extract(a.params, '$.environment.from'), 'system') FROM attempts a JOIN series s ON s.id = a.series_id UNION ALL SELECT a.id, 'job_instance_id', CAST(a.id AS TEXT), coalesce(json_extract(a.params, '$.job_instance_id.from'), 'system') FROM attempts a JOIN series s ON s.id = a.series_id UNION ALL SELECT a.id, 'business_date', CAST(a.business_date AS TEXT), coalesce(json_extract(a.params, '$.business_date.from'), 'system') FROM attempts a JOIN series s ON s.id = a.series_id UNION ALL SELECT a.id, 'batch_id', CAST(a.batch_id AS TEXT), coalesce(json_extract(a.params, '$.batch_id.from'), 'system') FROM attempts a JOIN series s ON s.id = a.series_id UNION ALL SELECT a.id, 'stage_id', CAST(a.stage_id AS TEXT), coalesce(json_extract(a.params, '$.stage_id.from'), 'system') FROM attempts a JOIN series s ON s.id = a.series_id;
CREATE VIEW batch_control AS SELECT b.id AS batch_id, b.name AS batch_name, b.environment, b.business_date, json_extract(b.context, '$.system') AS "system", t.id AS stage_id, t.name AS stage, t.status, datetime(t.started_at / 1000000, 'unixepoch') || CASE WHEN t.started_at % 1000000 > 0 THEN printf('.%06d', t.started_at % 1000000) ELSE '' END AS start_time, datetime(t.ended_at / 1000000, 'unixepoch') || CASE WHEN t.ended_at % 1000000 > 0 THEN printf('.%06d', t.ended_at % 1000000) ELSE '' END AS end_time, t.message, t.run_id, b.status AS batch_status, datetime(b.opened_at / 1000000, 'unixepoch') || CASE WHEN b.opened_at % 1000000 > 0 THEN printf('.%06d', b.opened_at % 1000000) ELSE '' END AS open_time, datetime(nullif(b.window_start, -2305843009213693952) / 1000000, 'unixepoch') || CASE WHEN nullif(b.window_start, -2305843009213693952) % 1000000 > 0 THEN printf('.%06d', nullif(b.window_start, -2305843009213693952) % 1000000) ELSE '' END AS window_start, datetime(nullif(b.window_end, 2305843009213693952) / 1000000, 'unixepoch') || CASE WHEN nullif(b.window_end, 2305843009213693952) % 1000000 > 0 THEN printf('.%06d', nullif(b.window_end, 2305843009213693952) % 1000000) ELSE '' END AS window_end FROM batches b JOIN stages t ON t.batch_id = b.id;
CREATE VIEW batch_constraint AS SELECT b.id AS batch_id, b.name AS batch_name, b.environment, b.business_date, json_extract(b.context, '$.system') AS "system", t.id AS stage_id, t.name AS stage, g.kind AS constraint_type, g.detail AS definition, g.met AS is_met, datetime(g.checked_at / 1000000, 'unixepoch') || CASE WHEN g.checked_at % 1000000 > 0 THEN printf('.%06d', g.checked_at % 1000000) ELSE '' END AS checked_time FROM batches b JOIN stages t ON t.batch_id = b.id JOIN gates g ON g.stage_id = t.id;
CREATE VIEW watermark AS SELECT s.job AS name, s.environment, s.unit_key, json_extract(s.context, '$.system') AS "system", datetime(nullif(u.window_end, 2305843009213693952) / 1000000, 'unixepoch') || CASE WHEN nullif(u.window_end, 2305843009213693952) % 1000000 > 0 THEN printf('.%06d', nullif(u.window_end, 2305843009213693952) % 1000000) ELSE '' END AS covered_until, json_extract(u.watermark, '$.column') AS watermark_column, json_extract(u.watermark, '$.value') AS watermark_value, datetime(u.done_at / 1000000, 'unixepoch') || CASE WHEN u.done_at % 1000000 > 0 THEN printf('.%06d', u.done_at % 1000000) ELSE '' END AS success_time FROM series s JOIN units u ON u.series_id = s.id AND u.token IS NOT NULL AND u.window_start = (SELECT max(window_start) FROM units WHERE series_id = s.id AND token IS NOT NULL) WHERE u.window_end < 2305843009213693952 OR json_extract(u.watermark, '$.column') IS NOT NULL;
CREATE VIEW check_constraint_summary AS SELECT a.id AS job_instance_id, s.job AS name, s.environment, a.business_date, s.unit_key, a.batch_id, datetime(a.started_at / 1000000, 'unixepoch') || CASE WHEN a.started_at % 1000000 > 0 THEN printf('.%06d', a.started_at % 1000000) ELSE '' END AS start_time, json_extract(a.context, '$.system') AS "system", f.source_name AS table_name, f.name AS constraint_name, f.kind AS constraint_type, f.definition, f.status, f.examined AS row_count, f.failed AS failed_rows, f.source_value AS newest_value FROM attempts a JOIN series s ON s.id = a.series_id JOIN findings f ON f.attempt_id = a.id WHERE f.kind <> 'metric';
CREATE VIEW check_constraint_detail AS SELECT a.id AS job_instance_id, s.job AS name, s.environment, a.business_date, s.unit_key, a.batch_id, datetime(a.started_at / 1000000, 'unixepoch') || CASE WHEN a.started_at % 1000000 > 0 THEN printf('.%06d', a.started_at % 1000000) ELSE '' END AS start_time, json_extract(a.context, '$.system') AS "system", f.source_name AS table_name, f.name AS constraint_name, f.kind AS constraint_type, d.row_key, d.row_count FROM attempts a JOIN series s ON s.id = a.series_id JOIN findings f ON f.attempt_id = a.id JOIN finding_details d ON d.finding_id = f.id WHERE f.kind <> 'metric';
CREATE VIEW recon_summary AS SELECT a.id AS job_instance_id, s.job AS name, s.environment, a.business_date, s.unit_key, a.batch_id, datetime(a.started_at / 1000000, 'unixepoch') || CASE WHEN a.started_at % 1000000 > 0 THEN printf('.%06d', a.started_at % 1000000) ELSE '' END AS start_time, json_extract(a.context, '$.system') AS "system", f.source_name, f.target_name, f.name AS metric_name, f.definition, f.tolerance, f.status, f.examined AS groups_compared, f.failed AS groups_differing, f.source_value, f.target_value FROM attempts a JOIN series s ON s.id = a.series_id JOIN findings f ON f.attempt_id = a.id WHERE f.kind = 'metric';
CREATE VIEW recon_detail AS SELECT a.id AS job_instance_id, s.job AS name, s.environment, a.business_date, s.unit_key, a.batch_id, datetime(a.started_at / 1000000, 'unixepoch') || CASE WHEN a.started_at % 1000000 > 0 THEN printf('.%06d', a.started_at % 1000000) ELSE '' END AS start_time, json_extract(a.context, '$.system') AS "system", f.name AS metric_name, d.row_key AS group_key, d.problem, d.source_value, d.target_value, d.difference FROM attempts a JOIN series s ON s.id = a.series_id JOIN findings f ON f.attempt_id = a.id JOIN finding_details d ON d.finding_id = f.id WHERE f.kind = 'metric';
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('runs',1);
INSERT INTO "sqlite_sequence" VALUES('steps',113);
INSERT INTO "sqlite_sequence" VALUES('batches',15);
INSERT INTO "sqlite_sequence" VALUES('stages',25);
INSERT INTO "sqlite_sequence" VALUES('series',9);
INSERT INTO "sqlite_sequence" VALUES('attempts',45);
INSERT INTO "sqlite_sequence" VALUES('findings',50);
COMMIT;
