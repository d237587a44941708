CREATE TABLE _tidebook_receipts(format BIGINT, table_name VARCHAR, unit VARCHAR, job VARCHAR, unit_key VARCHAR, window_start BIGINT, window_end BIGINT, environment VARCHAR, token VARCHAR, pulled_rows BIGINT, pulled_checksum VARCHAR, held_rows BIGINT, held_checksum VARCHAR, watermark VARCHAR, as_of BIGINT, began_at BIGINT, changed_at BIGINT, basis VARCHAR, "version" VARCHAR);
INSERT INTO "_tidebook_receipts" VALUES('1','tokens','token','token','','-2305843009213693952','2305843009213693952','default','0162e13782fbf2e2eca687d9','1','a42781:553950c55d0f1f15','1','a42781:553950c55d0f1f15',NULL,'1772755200000000','1772755230592209','1772755231070878','{"layout":"with no window as replace","params":{}}',NULL);
INSERT INTO "_tidebook_receipts" VALUES('1','payouts','payouts','payouts','','-2305843009213693952','2305843009213693952','default','2939b008d4a0375eb924bbc8','1','a42781:7c6e69ce44202d2f','1','a42781:7c6e69ce44202d2f',NULL,'1772755200000000','1772755231090353','1772755231148865','{"layout":"with no window as merge by id","params":{}}',NULL);
CREATE TABLE payouts(id BIGINT, amount BIGINT, _unit VARCHAR);
INSERT INTO "payouts" VALUES('1','600','payouts');
CREATE TABLE tokens(access_token VARCHAR, expires_in BIGINT, _unit VARCHAR);
INSERT INTO "tokens" VALUES('ENC(v1.LcXZhdIHX1bFAMlFRnD9jEKPhHWR_hF-vNA7qlTEj5Bo59ho4rTC576ysJ6QObPdjmAntQdUmlOgiAzzN54kfA)','3600','token');
