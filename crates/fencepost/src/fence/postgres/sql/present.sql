-- Holding a mark. Each mark has an advisory lock: a transaction that presents takes it shared,
-- and whatever moves the mark takes it exclusively. Unlike a row lock it queues fairly, so
-- overlapping transactions cannot starve a successor.
--
-- The transaction-local setting fencepost._held lists what has been checked, as ",KEY:VALUE".
-- A rollback to a savepoint undoes the entries and the advisory locks together.

CREATE OR REPLACE FUNCTION fencepost._key(name bytea) RETURNS bigint LANGUAGE sql IMMUTABLE AS $$
  SELECT pg_catalog.hashtextextended(pg_catalog.encode(name, 'hex'), 7378424965185301871)
$$;

CREATE OR REPLACE FUNCTION fencepost._recall(key text) RETURNS text LANGUAGE sql STABLE AS $$
  SELECT pg_catalog.split_part(pg_catalog.split_part(
    coalesce(pg_catalog.current_setting('fencepost._held', true), ''),
    pg_catalog.concat(',', key, ':'), 2), ',', 1)
$$;

-- The newest entry goes first, and so replaces an older one.
CREATE OR REPLACE FUNCTION fencepost._note(key text, value text) RETURNS text LANGUAGE sql AS $$
  SELECT pg_catalog.set_config('fencepost._held', pg_catalog.concat(
    ',', key, ':', value, pg_catalog.current_setting('fencepost._held', true)), true)
$$;

-- An old snapshot shows a mark that has since moved. Only locking the row reveals that.
CREATE OR REPLACE FUNCTION fencepost._check_snapshot(given fencepost._sequencer, written regclass) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  reason text;
  unused text;
BEGIN
  PERFORM FROM fencepost._marks WHERE name = given.name FOR SHARE;
EXCEPTION
  WHEN read_only_sql_transaction THEN
    RAISE 'a read-only transaction above READ COMMITTED cannot hold a mark'
      USING ERRCODE = 'ZF003', HINT = 'leave out READ ONLY, or do not present: reading needs only enter';
  WHEN serialization_failure THEN
    -- Only a conflict among serializable transactions comes with a reason.
    GET STACKED DIAGNOSTICS reason = PG_EXCEPTION_DETAIL;
    IF reason <> '' THEN
      RAISE;
    END IF;
    unused := fencepost._refuse('ZF001', written, format('token %s is stale', given.token),
      format(E'a newer holder took over, and nothing needs fixing\n'
        'the mark of lock %s moved after this transaction began; nothing was written',
        to_json(fencepost._text(given.name))));
END $$;

CREATE OR REPLACE FUNCTION fencepost._hold(given fencepost._sequencer, written regclass) RETURNS text
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  unused text := pg_advisory_xact_lock_shared(fencepost._key(given.name));
BEGIN
  IF NOT fencepost._has_entered(given, written) THEN
    unused := fencepost._refuse('ZF002', written,
      format('token %s has not entered this fence', given.token),
      E'enter before reading: `fencepost run --fence TARGET` or `fencepost fence enter`\n'
      'in SQL, commit SELECT fencepost.enter(sequencer) before this transaction begins');
  END IF;
  IF current_setting('transaction_isolation') IN ('repeatable read', 'serializable') THEN
    unused := fencepost._check_snapshot(given, written);
  END IF;
  RETURN fencepost._note(encode(given.name, 'hex'), given.issuer);
END $$;

CREATE OR REPLACE FUNCTION fencepost._require_primary() RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
  IF pg_catalog.pg_is_in_recovery() THEN
    RAISE 'a standby cannot hold a mark' USING ERRCODE = 'ZF005', HINT = 'connect to the primary';
  END IF;
END $$;

CREATE OR REPLACE FUNCTION fencepost.present(sequencer text) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  unused text;
BEGIN
  unused := fencepost._require_primary();
  unused := fencepost._hold(fencepost._parse(sequencer), NULL);
END $$;

-- Holds each mark that the connection's setting presents for a lock LIKE `pattern`.
-- If some sequencers fit and none of them is a mark, this raises the refusal of the last one.
CREATE OR REPLACE FUNCTION fencepost._hold_for_connection(pattern bytea, written regclass) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  listed text[] := string_to_array(current_setting('fencepost.sequencer', true), ',');
  sequencer text;
  given fencepost._sequencer;
  refused fencepost._sequencer;
  unused text;
BEGIN
  FOREACH sequencer IN ARRAY coalesce(listed, '{}') LOOP
    CONTINUE WHEN btrim(sequencer) = '';
    given := fencepost._parse(sequencer);
    CONTINUE WHEN given.name NOT LIKE pattern OR fencepost._recall(encode(given.name, 'hex')) <> '';
    BEGIN
      unused := fencepost._hold(given, written);
    EXCEPTION WHEN SQLSTATE 'ZF000' THEN
      refused := given;
    END;
  END LOOP;
  IF refused.name IS NULL THEN
    RETURN;
  END IF;
  PERFORM FROM regexp_matches(current_setting('fencepost._held', true), ',([0-9a-f]+):[0-9a-f]', 'g') held
    WHERE decode(held[1], 'hex') LIKE pattern;
  IF NOT FOUND THEN
    unused := fencepost._hold(refused, written);
  END IF;
END $$;
