-- Entering, and terminating the older holder's transactions that are in the way.

CREATE OR REPLACE FUNCTION fencepost._prepare_to_move() RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
  PERFORM fencepost._require_primary();
  IF current_setting('transaction_isolation') IN ('repeatable read', 'serializable') THEN
    RAISE 'a mark cannot be moved under %', upper(current_setting('transaction_isolation'))
      USING ERRCODE = 'ZF003',
        DETAIL = 'this snapshot may be from before the last holder''s commit',
        HINT = 'use a READ COMMITTED transaction of its own, and commit it before the work starts';
  END IF;
  IF current_setting('synchronous_commit') = 'off' THEN
    PERFORM set_config('synchronous_commit', 'on', true);
  END IF;
END $$;

-- Other transactions' locks in this database. A prepared transaction has no pid.
CREATE OR REPLACE VIEW fencepost._locks AS
  SELECT pid, locktype, relation, mode, objsubid, objid::bigint AS low, classid::bigint AS high
  FROM pg_catalog.pg_locks
  WHERE granted AND pid IS DISTINCT FROM pg_catalog.pg_backend_pid() AND database =
    (SELECT oid FROM pg_catalog.pg_database WHERE datname = pg_catalog.current_database());

CREATE OR REPLACE FUNCTION fencepost._holders(name bytea) RETURNS SETOF fencepost._locks
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
  SELECT * FROM fencepost._locks
  WHERE locktype = 'advisory' AND objsubid = 1 AND (high << 32 | low) = fencepost._key(name)
$$;

CREATE OR REPLACE FUNCTION fencepost._blocked(what text, pids int[]) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
  RAISE '% is blocked by %', what, coalesce(
      (SELECT string_agg(DISTINCT coalesce('backend ' || pid, 'a prepared transaction'), ', ')
        FROM unnest(pids) pid),
      'a transaction that has just ended')
    USING ERRCODE = 'ZF004', DETAIL = 'nothing was changed',
      HINT = E'try again, or end it: SELECT pg_terminate_backend(PID), or ROLLBACK PREPARED\n'
        'enter ends an older holder''s backends itself, if its role is theirs or has pg_signal_backend';
END $$;

-- An enter that has not committed shows its token in pg_locks, as two halves under these keys.
-- That is how another enter knows whether it is the newer of the two.
CREATE OR REPLACE FUNCTION fencepost._half_key(given fencepost._sequencer, half text) RETURNS int
LANGUAGE plpgsql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
  -- As a SQL function, this would be planned anew in each transaction.
  RETURN (fencepost._key(given.name || convert_to(given.issuer || half, 'UTF8')) & 2147483647)::int;
END $$;

CREATE OR REPLACE FUNCTION fencepost._is_entering_below(backend int, given fencepost._sequencer) RETURNS boolean
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
  SELECT (max(low) FILTER (WHERE high = fencepost._half_key(given, 'upper')) << 32
    | max(low) FILTER (WHERE high = fencepost._half_key(given, 'lower'))) < given.token
  FROM fencepost._locks WHERE pid = backend AND locktype = 'advisory' AND objsubid = 2
$$;

-- False if the mark is still held after the lock timeout in the second argument.
CREATE OR REPLACE FUNCTION fencepost._try_enter(sequencer text, patience text) RETURNS boolean
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET lock_timeout = '3s' AS $$
DECLARE
  given fencepost._sequencer := fencepost._parse(sequencer);
  unused text := set_config('lock_timeout', patience, true);
BEGIN
  unused := fencepost._require_grant();
  IF fencepost._has_entered(given, NULL) THEN
    RETURN true;
  END IF;
  PERFORM pg_advisory_xact_lock_shared(fencepost._half_key(given, 'upper'), (given.token >> 32)::int),
    pg_advisory_xact_lock_shared(fencepost._half_key(given, 'lower'), given.token::bit(32)::int);
  PERFORM pg_advisory_xact_lock(fencepost._key(given.name));
  IF NOT fencepost._has_entered(given, NULL) THEN
    INSERT INTO fencepost._marks VALUES (given.name, given.issuer, given.token, given.grant_id)
      ON CONFLICT (name) DO UPDATE SET token = excluded.token, grant_id = excluded.grant_id;
    unused := fencepost._record_store(given.issuer);
    unused := fencepost._note(encode(given.name, 'hex'), '');
  END IF;
  RETURN true;
EXCEPTION
  WHEN lock_not_available OR deadlock_detected THEN
    RETURN false;
  WHEN SQLSTATE 'ZF001' THEN
    -- The same refusal, with the advice for an entry.
    PERFORM fencepost._refuse_stale(given, token, NULL, true) FROM fencepost._marks
      WHERE name = given.name AND token >= given.token;
    RAISE;
END $$;

CREATE OR REPLACE FUNCTION fencepost._end_older_holders(given fencepost._sequencer) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  older int[] := ARRAY(
    SELECT pid FROM fencepost._holders(given.name) GROUP BY pid
    HAVING bool_and(mode = 'ShareLock') OR fencepost._is_entering_below(pid, given));
  backend int;
BEGIN
  -- The mark is read after the list, so no one on the list holds a newer mark than this one.
  IF cardinality(older) = 0 OR fencepost._has_entered(given, NULL) THEN
    RETURN;
  END IF;
  FOREACH backend IN ARRAY older LOOP
    BEGIN
      PERFORM pg_terminate_backend(backend);
    EXCEPTION WHEN insufficient_privilege THEN
      NULL; -- If the backend stays, enter's error names it.
    END;
  END LOOP;
END $$;

-- Runs with the caller's rights, so it ends only backends that the caller could end anyway.
CREATE OR REPLACE FUNCTION fencepost.enter(sequencer text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET lock_timeout = '1s' AS $$
DECLARE
  given fencepost._sequencer := fencepost._parse(sequencer);
  deadline timestamptz := clock_timestamp() + interval '5 seconds';
  -- NULL before Postgres 17.
  transaction_limit text := nullif(current_setting('transaction_timeout', true), '0');
  has_entered boolean;
  blockers int[];
  unused text;
BEGIN
  PERFORM fencepost._prepare_to_move();
  -- A short transaction_timeout would end this session before it could end a paused holder.
  PERFORM set_config('transaction_timeout', '0', true) WHERE transaction_limit IS NOT NULL;
  has_entered := fencepost._try_enter(sequencer, '3s');
  FOR round IN 1..4 LOOP
    EXIT WHEN has_entered OR (round > 1 AND clock_timestamp() > deadline);
    PERFORM fencepost._end_older_holders(given);
    has_entered := fencepost._try_enter(sequencer, '500ms');
  END LOOP;
  IF has_entered THEN
    PERFORM set_config('transaction_timeout', transaction_limit, true) WHERE transaction_limit IS NOT NULL;
    RETURN;
  END IF;
  blockers := ARRAY(SELECT pid FROM fencepost._holders(given.name));
  IF cardinality(blockers) = 0 THEN
    blockers := ARRAY(SELECT pid FROM fencepost._locks
      WHERE relation = 'fencepost._marks'::regclass AND mode <> 'AccessShareLock');
  END IF;
  unused := fencepost._blocked('the mark of lock ' || to_json(fencepost._text(given.name)), blockers);
END $$;
