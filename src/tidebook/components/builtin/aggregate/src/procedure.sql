CREATE OR REPLACE PROCEDURE AGGREGATE_ROWS(input STRING, `by` STRING, metrics STRING, output STRING, dry_run BOOL)
BEGIN
  EXECUTE IMMEDIATE FORMAT(
    'CREATE TABLE %s AS SELECT %s %s\nFROM %s %s %s',
    output, IFNULL(`by` || ',', ''), metrics, input, IFNULL('GROUP BY ' || `by`, ''), IF(dry_run, 'LIMIT 0', '')
  );
END;
