-- Fencepost's fence for SQLite. Running this again changes nothing.
--
-- A stored trigger cannot read a connection's own state. So each check inserts into the view
-- fencepost_ask, and a connection presents by having a TEMP trigger on that view:
--
--   CREATE TEMP TRIGGER fencepost_present INSTEAD OF INSERT ON main.fencepost_ask
--   BEGIN INSERT INTO fencepost_presented VALUES ('SEQUENCER'); END
--
-- No other connection has that trigger, so a presentation that is left behind opens nothing to them.
-- Views with INSTEAD OF triggers serve as procedures here.

-- One row. A lock with no mark belongs to `issuer`, which the first grant that enters sets.
CREATE TABLE IF NOT EXISTS fencepost_fence (format INTEGER NOT NULL, issuer TEXT);
INSERT INTO fencepost_fence SELECT 1, NULL WHERE NOT EXISTS (SELECT 1 FROM fencepost_fence);

-- The lock's name is kept in hex, as a row gives it, and in base64, as a sequencer does.
-- After a reset, token and grant_id are NULL.
CREATE TABLE IF NOT EXISTS fencepost_marks (
  name_hex TEXT PRIMARY KEY,
  name_base64 TEXT NOT NULL UNIQUE,
  issuer TEXT NOT NULL,
  token INTEGER,
  grant_id TEXT
) WITHOUT ROWID;

-- What audited tables would have refused.
CREATE TABLE IF NOT EXISTS fencepost_audit (
  guarded TEXT NOT NULL,
  statement TEXT NOT NULL,
  cause TEXT NOT NULL,
  changes INTEGER NOT NULL,
  last_lock TEXT,
  last_at TEXT NOT NULL
);

-- The triggers' working space. The second has the locks of the rows that a REPLACE would delete.
CREATE TABLE IF NOT EXISTS fencepost_presented (sequencer TEXT);
CREATE TABLE IF NOT EXISTS fencepost_conflicts (guard TEXT, name TEXT);

CREATE VIEW IF NOT EXISTS fencepost_parsed AS
  SELECT name_base64, mode, CAST(digits AS INTEGER) AS token, issuer, grant_id,
    coalesce(sequencer = 'fp1.' || name_base64 || '.' || mode || '.' || CAST(digits AS INTEGER) || '.' || issuer || '.' || grant_id
      AND CAST(digits AS INTEGER) > 0 AND length(name_base64) BETWEEN 2 AND 683 AND length(name_base64) % 4 <> 1
      AND name_base64 NOT GLOB '*[^A-Za-z0-9_-]*' AND issuer || grant_id NOT GLOB '*[^0-9a-f]*', 0) AS is_whole
  FROM (SELECT *, substr(rest, 1, instr(rest, '.') - 1) AS mode,
      substr(rest, instr(rest, '.') + 1, length(rest) - instr(rest, '.') - 66) AS digits,
      substr(rest, -65, 32) AS issuer, substr(rest, -32) AS grant_id
    FROM (SELECT sequencer, substr(sequencer, 5, instr(substr(sequencer, 5), '.') - 1) AS name_base64,
        substr(sequencer, 5 + instr(substr(sequencer, 5), '.')) AS rest
      FROM (SELECT trim(sequencer, char(9, 10, 13, 32)) AS sequencer FROM fencepost_presented)));

-- The fence rule for each presented sequencer. It mirrors the library's, and one suite runs on both.
CREATE VIEW IF NOT EXISTS fencepost_verdicts AS
  SELECT given.*, name_hex, CASE
      WHEN NOT is_whole THEN 'malformed sequencer'
      WHEN mode <> 'x' THEN 'not exclusive'
      WHEN name_hex IS NOT NULL AND NOT coalesce(length(mark.issuer) = 32
        AND (mark.token IS NULL AND mark.grant_id IS NULL
          OR typeof(mark.token) = 'integer' AND mark.token > 0 AND length(mark.grant_id) = 32), 0) THEN 'damaged mark'
      WHEN given.issuer <> coalesce(mark.issuer, (SELECT issuer FROM fencepost_fence)) THEN 'another issuer'
      WHEN given.token = mark.token AND given.grant_id = mark.grant_id THEN 'is the mark'
      WHEN given.token <= mark.token THEN 'stale'
      ELSE 'not entered' END AS verdict
  FROM fencepost_parsed given LEFT JOIN fencepost_marks mark USING (name_base64);

-- A message must be a literal. ROLLBACK also undoes the transaction's earlier writes.
CREATE VIEW IF NOT EXISTS fencepost_refuse AS SELECT NULL AS cause WHERE 0;
CREATE TRIGGER IF NOT EXISTS fencepost_refuse INSTEAD OF INSERT ON fencepost_refuse BEGIN
  SELECT CASE NEW.cause
    WHEN 'stale' THEN RAISE(ROLLBACK, 'fencepost ZF001: refused: the token is stale; a newer holder took over')
    WHEN 'no sequencer' THEN RAISE(ROLLBACK, 'fencepost ZF002: refused: no sequencer was presented; under `fencepost run --fence sqlite:PATH LOCK`, first execute the statement in $FENCEPOST_SQLITE')
    WHEN 'another lock' THEN RAISE(ROLLBACK, 'fencepost ZF002: refused: no sequencer was presented for the lock of this row; check the name, and which rows the statement touches')
    WHEN 'null key' THEN RAISE(ROLLBACK, 'fencepost ZF002: refused: a key column is NULL, so the row has no lock')
    WHEN 'not entered' THEN RAISE(ROLLBACK, 'fencepost ZF002: refused: the token has not entered this fence; enter before reading, with `fencepost run --fence` or `fencepost fence enter`')
    WHEN 'not exclusive' THEN RAISE(ROLLBACK, 'fencepost ZF002: refused: the grant is not exclusive')
    WHEN 'another issuer' THEN RAISE(ROLLBACK, 'fencepost ZF002: refused: it belongs to the issuer of another store; to move it on purpose, use `fencepost fence reset`')
    WHEN 'malformed sequencer' THEN RAISE(ROLLBACK, 'fencepost ZF003: malformed sequencer; pass it whole, as FENCEPOST_SEQUENCER gives it')
    ELSE RAISE(ROLLBACK, 'fencepost ZF005: the mark is damaged; stop the holders of this lock, then use `fencepost fence reset`') END;
END;

-- INSERT INTO fencepost_enter VALUES (SEQUENCER), committed before the work starts.
CREATE VIEW IF NOT EXISTS fencepost_enter AS SELECT NULL AS sequencer WHERE 0;
CREATE TRIGGER IF NOT EXISTS fencepost_enter INSTEAD OF INSERT ON fencepost_enter BEGIN
  DELETE FROM fencepost_presented;
  INSERT INTO fencepost_presented VALUES (NEW.sequencer);
  INSERT INTO fencepost_refuse SELECT verdict FROM fencepost_verdicts WHERE verdict NOT IN ('is the mark', 'not entered');
  UPDATE fencepost_fence SET issuer = (SELECT issuer FROM fencepost_verdicts WHERE name_hex IS NULL) WHERE issuer IS NULL;
  -- SQLite has no base64. Each byte lies in two of its characters.
  INSERT INTO fencepost_marks (name_hex, name_base64, issuer)
    SELECT (
      WITH RECURSIVE decoded(bit, hex, alphabet) AS (
        SELECT 0, '', 'ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_'
        UNION ALL
        SELECT bit + 8, hex || printf('%02X', ((instr(alphabet, substr(name_base64, bit / 6 + 1, 1)) - 1) * 64
          + instr(alphabet, substr(name_base64, bit / 6 + 2, 1)) - 1 >> 4 - bit % 6) & 255), alphabet
        FROM decoded WHERE bit + 8 <= length(name_base64) * 6)
      SELECT max(hex) FROM decoded), name_base64, issuer
    FROM fencepost_verdicts WHERE name_hex IS NULL;
  UPDATE fencepost_marks SET (token, grant_id) = (SELECT token, grant_id FROM fencepost_parsed)
    WHERE name_base64 = (SELECT name_base64 FROM fencepost_parsed);
  DELETE FROM fencepost_presented;
END;

CREATE VIEW IF NOT EXISTS fencepost_ask AS SELECT NULL AS unused WHERE 0;
CREATE TRIGGER IF NOT EXISTS fencepost_ask INSTEAD OF INSERT ON fencepost_ask BEGIN SELECT 1; END;

-- Refuses a write, or only logs it if `audited` names its table.
CREATE VIEW IF NOT EXISTS fencepost_object AS
  SELECT NULL AS name, NULL AS statement, NULL AS audited, NULL AS cause WHERE 0;
CREATE TRIGGER IF NOT EXISTS fencepost_object INSTEAD OF INSERT ON fencepost_object
WHEN NEW.cause <> 'is the mark' BEGIN
  INSERT INTO fencepost_refuse SELECT NEW.cause WHERE NEW.audited IS NULL;
  INSERT INTO fencepost_audit SELECT NEW.audited, NEW.statement, NEW.cause, 0, NULL, '' WHERE NOT EXISTS
    (SELECT 1 FROM fencepost_audit WHERE (guarded, statement, cause) = (NEW.audited, NEW.statement, NEW.cause));
  UPDATE fencepost_audit SET changes = changes + 1, last_lock = NEW.name, last_at = datetime('now')
    WHERE (guarded, statement, cause) = (NEW.audited, NEW.statement, NEW.cause);
END;

-- What a guard's triggers call for each row, with the name of its lock.
CREATE VIEW IF NOT EXISTS fencepost_check AS SELECT NULL AS name, NULL AS statement, NULL AS audited WHERE 0;
CREATE TRIGGER IF NOT EXISTS fencepost_check INSTEAD OF INSERT ON fencepost_check BEGIN
  -- A row that someone committed here by hand presents nothing.
  DELETE FROM fencepost_presented;
  INSERT INTO fencepost_ask VALUES (NULL);
  INSERT INTO fencepost_object VALUES (NEW.name, NEW.statement, NEW.audited, CASE
    WHEN NEW.name IS NULL THEN 'null key'
    WHEN EXISTS (SELECT 1 FROM fencepost_marks, fencepost_presented WHERE name_hex = hex(NEW.name)
      AND sequencer = 'fp1.' || name_base64 || '.x.' || token || '.' || issuer || '.' || grant_id) THEN 'is the mark'
    ELSE coalesce(
      (SELECT verdict FROM fencepost_verdicts WHERE name_hex = hex(NEW.name) ORDER BY verdict <> 'is the mark'),
      (SELECT verdict FROM fencepost_verdicts WHERE name_hex IS NULL
        AND (NOT is_whole OR NOT EXISTS (SELECT 1 FROM fencepost_marks WHERE name_hex = hex(NEW.name)))),
      (SELECT 'another lock' FROM fencepost_presented), 'no sequencer') END);
  DELETE FROM fencepost_presented;
END;
