CREATE OR REPLACE PROCEDURE PIVOT_ROWS(
  input STRING, `by` STRING, `on` STRING, `values` STRING, `using` STRING, `aggregate` STRING,
  output STRING, dry_run BOOL
)
BEGIN
  -- The values are listed, not found in the rows, so that the columns are the same on every run and in a dry run.
  DECLARE headings ARRAY<STRING> DEFAULT SPLIT(`values`, ',');
  DECLARE cells STRING DEFAULT '';
  DECLARE n INT64 DEFAULT 0;
  WHILE n < ARRAY_LENGTH(headings) DO
    SET cells = cells || FORMAT(
      ", %s(IF(CAST(%s AS STRING) = '%s', %s, NULL)) AS `%s`",
      `aggregate`, `on`, headings[OFFSET(n)], `using`, headings[OFFSET(n)]
    );
    SET n = n + 1;
  END WHILE;
  EXECUTE IMMEDIATE FORMAT(
    'CREATE TABLE %s AS SELECT %s %s FROM %s GROUP BY %s %s',
    output, `by`, cells, input, `by`, IF(dry_run, 'LIMIT 0', '')
  );
END;
