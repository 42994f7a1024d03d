-- Fencepost's fence for MySQL and MariaDB. Running this again changes nothing.
-- Programs call fencepost_enter and fencepost_present, and the other procedures are private.
-- Names and ids are binary, so that no collation makes two of them equal. A message has at most
-- 128 characters.

DELIMITER //

-- One row. A lock with no mark belongs to `issuer`, which the first grant that enters sets.
CREATE TABLE IF NOT EXISTS fencepost_fence (id TINYINT PRIMARY KEY, issuer VARBINARY(32)) ENGINE = InnoDB
//

INSERT INTO fencepost_fence SELECT 1, NULL FROM DUAL ON DUPLICATE KEY UPDATE id = 1
//

-- After a reset, token and grant_id are NULL.
CREATE TABLE IF NOT EXISTS fencepost_marks (
  name VARBINARY(512) PRIMARY KEY,
  issuer VARBINARY(32) NOT NULL,
  token BIGINT,
  grant_id VARBINARY(32)
) ENGINE = InnoDB
//

-- A transaction that holds a mark changes its row here, which locks it. That lets `enter` find the
-- transaction without the PROCESS privilege. The next entry deletes the rows.
CREATE TABLE IF NOT EXISTS fencepost_writers (
  name VARBINARY(512),
  connection_id BIGINT UNSIGNED,
  token BIGINT NOT NULL,
  PRIMARY KEY (name, connection_id)
) ENGINE = InnoDB
//

-- What audited tables would have refused. Connections use different slots, so as not to wait for each other.
CREATE TABLE IF NOT EXISTS fencepost_audit (
  guarded VARBINARY(256),
  statement VARCHAR(6),
  slot SMALLINT,
  changes BIGINT NOT NULL,
  last_cause VARCHAR(128) CHARACTER SET utf8mb4 NOT NULL,
  last_user VARCHAR(400) CHARACTER SET utf8mb4 NOT NULL,
  last_at DATETIME(6) NOT NULL,
  PRIMARY KEY (guarded, statement, slot)
) ENGINE = InnoDB
//

CREATE PROCEDURE IF NOT EXISTS fencepost_raise(code CHAR(5), cause VARCHAR(128) CHARACTER SET utf8mb4)
SQL SECURITY INVOKER
CASE code
  WHEN 'ZF001' THEN SIGNAL SQLSTATE 'ZF001' SET MESSAGE_TEXT = cause;
  WHEN 'ZF002' THEN SIGNAL SQLSTATE 'ZF002' SET MESSAGE_TEXT = cause;
  WHEN 'ZF003' THEN SIGNAL SQLSTATE 'ZF003' SET MESSAGE_TEXT = cause;
  WHEN 'ZF004' THEN SIGNAL SQLSTATE 'ZF004' SET MESSAGE_TEXT = cause;
  ELSE SIGNAL SQLSTATE 'ZF005' SET MESSAGE_TEXT = cause;
END CASE
//

-- `lock_name` is NULL if the sequencer is malformed.
CREATE PROCEDURE IF NOT EXISTS fencepost_parse(sequencer LONGBLOB, OUT lock_name VARBINARY(512),
  OUT is_exclusive BOOLEAN, OUT given_token BIGINT, OUT given_issuer VARBINARY(32), OUT given_grant VARBINARY(32))
SQL SECURITY INVOKER
BEGIN
  DECLARE encoded, digits LONGBLOB;
  SET sequencer = TRIM(REPLACE(REPLACE(sequencer, CHAR(10), ''), CHAR(13), ''));
  SET encoded = SUBSTRING_INDEX(SUBSTRING_INDEX(sequencer, '.', 2), '.', -1),
    digits = SUBSTRING_INDEX(SUBSTRING_INDEX(sequencer, '.', 4), '.', -1);
  IF CONVERT(sequencer USING latin1) COLLATE latin1_bin REGEXP
      _latin1'^fp1[.][A-Za-z0-9_-]{2,683}[.](x|s|p[0-9]{1,4})[.][1-9][0-9]{0,18}[.][0-9a-f]{32}[.][0-9a-f]{32}$'
    AND LENGTH(encoded) % 4 <> 1 AND (LENGTH(digits) < 19 OR digits <= '9223372036854775807')
  THEN
    SET lock_name = FROM_BASE64(CONCAT(REPLACE(REPLACE(encoded, '-', '+'), '_', '/'), REPEAT('=', 3 - (LENGTH(encoded) + 3) % 4))),
      is_exclusive = SUBSTRING(sequencer, LENGTH(encoded) + 6, 1) = 'x', given_token = CAST(digits AS SIGNED),
      given_issuer = SUBSTRING(sequencer, -65, 32), given_grant = RIGHT(sequencer, 32);
  END IF;
END
//

-- The fence rule. It mirrors the library's, and one suite runs on both. `code` is NULL if the
-- sequencer is the mark, and 'later' if it may enter. `locking` is 'none' or 'share'.
-- With a FOR UPDATE anywhere in here, MariaDB would make every trigger's lock exclusive.
CREATE PROCEDURE IF NOT EXISTS fencepost_judge(sequencer LONGBLOB, locking VARCHAR(6),
  OUT lock_name VARBINARY(512), OUT given_token BIGINT, OUT code CHAR(5), OUT cause VARCHAR(128) CHARACTER SET utf8mb4)
SQL SECURITY INVOKER
BEGIN
  DECLARE is_exclusive BOOLEAN;
  DECLARE given_issuer, given_grant, owner, marked_grant VARBINARY(32);
  DECLARE marked BIGINT;
  DECLARE CONTINUE HANDLER FOR NOT FOUND BEGIN END;
  CALL fencepost_parse(sequencer, lock_name, is_exclusive, given_token, given_issuer, given_grant);
  IF locking = 'share' THEN
    SELECT issuer, token, grant_id INTO owner, marked, marked_grant FROM fencepost_marks WHERE name = lock_name LOCK IN SHARE MODE;
  ELSE
    SELECT issuer, token, grant_id INTO owner, marked, marked_grant FROM fencepost_marks WHERE name = lock_name;
  END IF;
  IF owner IS NULL THEN
    SELECT issuer INTO owner FROM fencepost_fence;
  END IF;
  IF lock_name IS NULL THEN
    SET code = 'ZF003', cause = 'malformed sequencer: pass it whole, as FENCEPOST_SEQUENCER gives it';
  ELSEIF NOT is_exclusive THEN
    SET code = 'ZF002', cause = 'refused: the grant is not exclusive';
  ELSEIF LENGTH(owner) <> 32 OR (marked IS NULL) <> (marked_grant IS NULL) OR marked < 1 OR LENGTH(marked_grant) <> 32 THEN
    SET code = 'ZF005', cause = 'the mark is damaged: stop the holders of this lock, then use `fencepost fence reset`';
  ELSEIF owner <> given_issuer THEN
    SET code = 'ZF002', cause = CONCAT('refused: it belongs to issuer ', owner, ', another store; see `fencepost fence reset`');
  ELSEIF marked = given_token AND marked_grant = given_grant THEN
    SET code = NULL;
  ELSEIF given_token <= marked THEN
    SET code = 'ZF001', cause = CONCAT('refused: token ', given_token, ' is stale; ',
      IF(marked = given_token, 'another grant with ', ''), 'token ', marked, ' entered this fence');
  ELSE
    SET code = 'later', cause = CONCAT('refused: token ', given_token,
      ' has not entered this fence; use `fencepost run --fence` or `fencepost fence enter`');
  END IF;
END
//

-- Holds the mark until the transaction ends, if it is this sequencer's.
CREATE PROCEDURE IF NOT EXISTS fencepost_hold(sequencer LONGBLOB, OUT code CHAR(5), OUT cause VARCHAR(128) CHARACTER SET utf8mb4)
SQL SECURITY INVOKER
BEGIN
  DECLARE lock_name VARBINARY(512);
  DECLARE given_token BIGINT;
  -- A plain read may see an old snapshot, in which a stale holder still has the mark.
  CALL fencepost_judge(sequencer, 'share', lock_name, given_token, code, cause);
  -- A stale holder that got this far has the mark locked too, so the next entry must find it.
  IF code IS NULL OR code = 'ZF001' THEN
    INSERT INTO fencepost_writers VALUES (lock_name, CONNECTION_ID(), given_token) ON DUPLICATE KEY UPDATE token = given_token;
  ELSEIF code = 'later' THEN
    SET code = 'ZF002';
  END IF;
END
//

-- Presents a sequencer on this connection, and holds its mark until the transaction ends.
CREATE PROCEDURE IF NOT EXISTS fencepost_present(sequencer LONGBLOB)
SQL SECURITY DEFINER
BEGIN
  DECLARE code CHAR(5);
  DECLARE cause VARCHAR(128) CHARACTER SET utf8mb4;
  DECLARE lock_name VARBINARY(512);
  DECLARE given_token BIGINT;
  -- A refusal keeps its locks until the transaction ends, so a grant that is plainly stale takes none.
  CALL fencepost_judge(sequencer, 'none', lock_name, given_token, code, cause);
  IF NOT (code <=> 'ZF001') THEN
    CALL fencepost_hold(sequencer, code, cause);
  END IF;
  IF code IS NOT NULL THEN
    CALL fencepost_raise(code, cause);
  END IF;
  SET sequencer = TRIM(REPLACE(REPLACE(sequencer, CHAR(10), ''), CHAR(13), ''));
  IF LOCATE(sequencer, COALESCE(CAST(@fencepost_sequencer AS BINARY), '')) = 0 THEN
    SET @fencepost_sequencer = CONCAT_WS(',', CAST(@fencepost_sequencer AS BINARY), sequencer);
  END IF;
END
//

-- What a guard's triggers call for each row, with the name of its lock. If `audited` names the
-- table, it only logs.
CREATE PROCEDURE IF NOT EXISTS fencepost_check(lock_name LONGBLOB, kind VARCHAR(6), audited VARBINARY(256))
SQL SECURITY DEFINER
BEGIN
  DECLARE listed LONGBLOB DEFAULT CONCAT(',', REPLACE(COALESCE(CAST(@fencepost_sequencer AS BINARY), ''), ' ', ''));
  DECLARE prefix LONGBLOB DEFAULT CONCAT(',fp1.',
    REPLACE(REPLACE(REPLACE(REPLACE(TO_BASE64(lock_name), CHAR(10), ''), '=', ''), '+', '-'), '/', '_'), '.');
  DECLARE code CHAR(5) DEFAULT 'ZF002';
  DECLARE cause VARCHAR(128) CHARACTER SET utf8mb4;
  IF lock_name IS NULL THEN
    SET cause = 'refused: a key column is NULL, so the row has no lock';
  ELSEIF listed = ',' THEN
    SET cause = 'refused: no sequencer was presented; use `fencepost run --fence URL LOCK`, or CALL fencepost_present(sequencer)';
  ELSEIF LOCATE(prefix, listed) = 0 THEN
    SET cause = CONCAT('refused: no sequencer was presented for lock "', LEFT(CONVERT(lock_name USING utf8mb4), 80), '"');
  ELSE
    CALL fencepost_hold(CONCAT(SUBSTRING(prefix, 2), SUBSTRING_INDEX(SUBSTRING_INDEX(listed, prefix, -1), ',', 1)), code, cause);
  END IF;
  IF code IS NOT NULL AND audited IS NULL THEN
    CALL fencepost_raise(code, cause);
  ELSEIF code IS NOT NULL THEN
    INSERT INTO fencepost_audit VALUES (audited, kind, CONNECTION_ID() % 4096, 1, cause, USER(), UTC_TIMESTAMP(6))
      ON DUPLICATE KEY UPDATE changes = changes + 1, last_cause = cause, last_user = USER(), last_at = UTC_TIMESTAMP(6);
  END IF;
END
//

-- Moves the mark in a transaction of its own. `has_entered` is false if others still held it after `seconds`.
CREATE PROCEDURE IF NOT EXISTS fencepost_try_enter(sequencer LONGBLOB, seconds INT, OUT has_entered BOOLEAN)
SQL SECURITY DEFINER
BEGIN
  DECLARE usual_wait INT DEFAULT @@innodb_lock_wait_timeout;
  DECLARE lock_name VARBINARY(512);
  DECLARE given_token BIGINT;
  DECLARE given_issuer, given_grant, owner VARBINARY(32);
  DECLARE is_exclusive, is_marked BOOLEAN;
  DECLARE code CHAR(5);
  DECLARE cause VARCHAR(128) CHARACTER SET utf8mb4;
  -- This fails inside a transaction, which START TRANSACTION would commit.
  DECLARE EXIT HANDLER FOR 1568 CALL fencepost_raise('ZF003', 'call fencepost_enter outside any transaction, before the work starts');
  SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
  START TRANSACTION;
  SET innodb_lock_wait_timeout = seconds, has_entered = FALSE;
  BEGIN
    -- A lock wait that timed out, and a deadlock.
    DECLARE EXIT HANDLER FOR 1205, 1213 ROLLBACK;
    DECLARE EXIT HANDLER FOR SQLEXCEPTION BEGIN ROLLBACK; SET innodb_lock_wait_timeout = usual_wait; RESIGNAL; END;
    -- Without a lock first, so that neither a stale grant nor the mark's own waits for writers.
    CALL fencepost_judge(sequencer, 'none', lock_name, given_token, code, cause);
    IF code = 'later' THEN
      CALL fencepost_parse(sequencer, lock_name, is_exclusive, given_token, given_issuer, given_grant);
      -- Not as a subquery, whose shared lock would deadlock with a writer that waits.
      SELECT COUNT(*) INTO is_marked FROM fencepost_marks WHERE name = lock_name FOR UPDATE;
      IF NOT is_marked THEN
        SELECT COALESCE(issuer, given_issuer) INTO owner FROM fencepost_fence FOR UPDATE;
        UPDATE fencepost_fence SET issuer = owner WHERE id = 1;
        INSERT INTO fencepost_marks VALUES (lock_name, owner, NULL, NULL) ON DUPLICATE KEY UPDATE name = name;
      END IF;
      CALL fencepost_judge(sequencer, 'share', lock_name, given_token, code, cause);
    END IF;
    IF code = 'later' THEN
      UPDATE fencepost_marks SET token = given_token, grant_id = given_grant WHERE name = lock_name;
      DELETE FROM fencepost_writers WHERE name = lock_name;
    ELSEIF code IS NOT NULL THEN
      CALL fencepost_raise(code, cause);
    END IF;
    COMMIT;
    SET has_entered = TRUE;
  END;
  SET innodb_lock_wait_timeout = usual_wait;
END
//

-- The connections, with commas, on which an older holder has a transaction open.
CREATE PROCEDURE IF NOT EXISTS fencepost_older_writers(sequencer LONGBLOB, OUT connections TEXT)
SQL SECURITY DEFINER
BEGIN
  DECLARE lock_name VARBINARY(512);
  DECLARE given_token, writer, is_done BIGINT DEFAULT 0;
  DECLARE given_issuer, given_grant VARBINARY(32);
  DECLARE is_exclusive BOOLEAN;
  DECLARE writers CURSOR FOR SELECT connection_id FROM fencepost_writers WHERE name = lock_name AND token < given_token;
  DECLARE CONTINUE HANDLER FOR NOT FOUND SET is_done = 1;
  CALL fencepost_parse(sequencer, lock_name, is_exclusive, given_token, given_issuer, given_grant);
  SET TRANSACTION ISOLATION LEVEL READ UNCOMMITTED;
  START TRANSACTION;
  OPEN writers;
  FETCH writers INTO writer;
  WHILE NOT is_done DO
    BEGIN
      DECLARE is_free, is_older INT;
      SELECT COUNT(*) INTO is_free FROM fencepost_writers WHERE name = lock_name AND connection_id = writer FOR UPDATE SKIP LOCKED;
      SELECT COUNT(*) INTO is_older FROM fencepost_writers WHERE name = lock_name AND connection_id = writer AND token < given_token;
      IF is_older AND NOT is_free THEN
        SET connections = CONCAT_WS(',', connections, writer);
      END IF;
    END;
    FETCH writers INTO writer;
  END WHILE;
  COMMIT;
END
//

-- Runs with the caller's rights, so it ends only connections that the caller could end anyway.
CREATE PROCEDURE IF NOT EXISTS fencepost_enter(sequencer LONGBLOB)
SQL SECURITY INVOKER
BEGIN
  DECLARE has_entered BOOLEAN;
  DECLARE rounds, writer BIGINT DEFAULT 0;
  DECLARE connections, rest TEXT;
  CALL fencepost_try_enter(sequencer, 3, has_entered);
  WHILE NOT has_entered AND rounds < 2 DO
    CALL fencepost_older_writers(sequencer, connections);
    SET rest = connections, rounds = rounds + 1;
    WHILE rest <> '' DO
      SET writer = SUBSTRING_INDEX(rest, ',', 1);
      SET rest = SUBSTRING(rest, LENGTH(writer) + 2);
      BEGIN
        -- It has just ended, or it is another user's. If it stays, the error below names it.
        DECLARE CONTINUE HANDLER FOR 1094, 1095 BEGIN END;
        KILL CONNECTION writer;
      END;
    END WHILE;
    CALL fencepost_try_enter(sequencer, 1, has_entered);
  END WHILE;
  IF NOT has_entered THEN
    CALL fencepost_raise('ZF004', LEFT(CONCAT('the mark is blocked by ', COALESCE(CONCAT('connection ', connections),
      'an open transaction: see information_schema.innodb_trx'), '; try again, or KILL it'), 128));
  END IF;
END
//

-- Last, so that its presence says that the rest is there.
CREATE PROCEDURE IF NOT EXISTS fencepost_version() SQL SECURITY INVOKER SELECT 1
//

DELIMITER ;
