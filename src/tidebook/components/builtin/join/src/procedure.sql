CREATE OR REPLACE PROCEDURE JOIN_TABLES(
  `left` STRING, `right` STRING, `on` STRING, how STRING, output STRING, dry_run BOOL
)
BEGIN
  -- The matched columns are named first because databases differ in where USING puts them.
  EXECUTE IMMEDIATE FORMAT(
    'CREATE TABLE %s AS SELECT %s, * EXCEPT (%s) FROM %s AS l %s JOIN %s AS r USING (%s) %s',
    output, `on`, `on`, `left`, how, `right`, `on`, IF(dry_run, 'LIMIT 0', '')
  );
END;
