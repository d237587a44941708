CREATE OR REPLACE PROCEDURE DEDUPLICATE(input STRING, key STRING, newest STRING, output STRING, dry_run BOOL)
BEGIN
  DECLARE kept STRING DEFAULT FORMAT('SELECT DISTINCT * FROM %s', input);
  IF key IS NOT NULL THEN
    SET kept = FORMAT(
      'SELECT * FROM %s QUALIFY ROW_NUMBER() OVER (PARTITION BY %s %s) = 1',
      input, key, IFNULL('ORDER BY ' || newest || ' DESC NULLS LAST', '')
    );
  ELSEIF newest IS NOT NULL THEN
    RAISE USING MESSAGE = '`newest` chooses between rows with the same key. Add `key`.';
  END IF;
  EXECUTE IMMEDIATE FORMAT('CREATE TABLE %s AS %s %s', output, kept, IF(dry_run, 'LIMIT 0', ''));
END;
