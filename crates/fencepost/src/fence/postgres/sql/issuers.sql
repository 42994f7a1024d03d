-- Which issuer may take a lock name that has no mark, and what its store is called.

-- The library sends the name of the caller's store in the setting fencepost._store, as
-- "ISSUER:BASE64". A setting, unlike an argument, is ignored by a fence of format 1.
CREATE OR REPLACE FUNCTION fencepost._sent_store(issuer text) RETURNS bytea
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
  SELECT decode(split_part(sent, ':', 2), 'base64') FROM current_setting('fencepost._store', true) sent
  WHERE split_part(sent, ':', 1) = issuer AND sent <> ''
$$;

CREATE OR REPLACE FUNCTION fencepost._record_store(given text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
  IF current_setting('fencepost._store', true) <> ''
    AND NOT EXISTS (SELECT FROM fencepost._issuers WHERE issuer = given AND store IS NOT NULL) THEN
    INSERT INTO fencepost._issuers VALUES (given, fencepost._sent_store(given))
      ON CONFLICT (issuer) DO UPDATE SET store = excluded.store;
  END IF;
END $$;

CREATE OR REPLACE FUNCTION fencepost._describe_issuer(given text) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
  SELECT concat(given, ' (' || fencepost._text(coalesce(fencepost._sent_store(given),
    (SELECT store FROM fencepost._issuers WHERE issuer = given))) || ')')
$$;

CREATE OR REPLACE FUNCTION fencepost._refuse_issuer(written regclass, what text, owner text, given text)
RETURNS void LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
  SELECT fencepost._refuse('ZF002', written,
    format('%s belongs to issuer %s, not %s', what,
      fencepost._describe_issuer(owner), fencepost._describe_issuer(given)),
    E'this token is from another store: is --store or FENCEPOST_STORE missing here?\n'
    'to move it on purpose, use `fencepost fence reset TARGET --store URL`')
$$;

-- A lock with no mark belongs to the first of these that exists:
--   1. the issuers of the guarded tables whose templates fit its name;
--   2. the issuer that the whole database was handed to;
--   3. the issuers that have marks here, of which format 1 may have left several;
--   4. whoever enters first.
CREATE OR REPLACE FUNCTION fencepost._require_issuer(given fencepost._sequencer, written regclass)
RETURNS void LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  what text := 'this database';
  owner text := (SELECT issuer FROM fencepost._issuers WHERE is_owner);
  fitting record;
  unused text;
BEGIN
  IF owner IS NULL AND NOT EXISTS (SELECT FROM fencepost._marks WHERE issuer = given.issuer) THEN
    SELECT issuer INTO owner FROM fencepost._marks LIMIT 1;
  END IF;
  -- Listing the guards scans pg_trigger, so it is skipped when they cannot change the answer.
  IF owner <> given.issuer OR EXISTS (SELECT FROM fencepost._pins WHERE issuer <> given.issuer) THEN
    SELECT guarded, issuer INTO fitting
      FROM fencepost._guards,
        LATERAL (SELECT issuer FROM fencepost._pins WHERE guard = id ORDER BY place LIMIT 1) pin
      WHERE given.name LIKE convert_to(pattern, 'UTF8')
      ORDER BY issuer = given.issuer DESC, guarded LIMIT 1;
    IF FOUND THEN
      what := format('lock %s is for table %s, which', to_json(fencepost._text(given.name)), fitting.guarded);
      owner := fitting.issuer;
    END IF;
  END IF;
  IF owner <> given.issuer THEN
    unused := fencepost._refuse_issuer(written, what, owner, given.issuer);
  END IF;
END $$;
