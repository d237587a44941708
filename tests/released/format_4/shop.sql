BEGIN TRANSACTION;
CREATE TABLE customers (id integer, country text);
INSERT INTO "customers" VALUES(0,'DK');
INSERT INTO "customers" VALUES(1,'SE');
CREATE TABLE orders (id integer, day date, customer integer, amount integer, version integer);
INSERT INTO "orders" VALUES(1,'2026-03-01',1,11,4);
INSERT INTO "orders" VALUES(2,'2026-03-02',0,10,2);
INSERT INTO "orders" VALUES(3,'2026-03-03',1,13,5);
COMMIT;
