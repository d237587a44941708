CREATE OR REPLACE PROCEDURE SIZE_BAND(
  input STRING, measure STRING, threshold FLOAT64, label STRING, output STRING, dry_run BOOL
)
BEGIN
  DECLARE negatives INT64;
  EXECUTE IMMEDIATE FORMAT('SELECT COUNTIF(%s < 0) FROM %s', measure, input) INTO negatives;
  IF negatives > 0 THEN
    RAISE USING MESSAGE = FORMAT('%d rows have a negative %s.', negatives, measure);
  END IF;
  EXECUTE IMMEDIATE FORMAT(
    "CREATE TABLE IF NOT EXISTS %s AS SELECT *, IF(%s >= @threshold, '%s', 'other') AS band FROM %s WHERE %t",
    output, measure, label, input, NOT dry_run
  ) USING threshold AS threshold;
END;
