-- Resetting and forgetting marks.

-- Waits for the transactions that hold one mark, or with NULL any mark. It terminates none.
CREATE OR REPLACE FUNCTION fencepost._take_marks(name bytea) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET lock_timeout = '3s' AS $$
DECLARE
  unused text;
BEGIN
  IF NOT has_table_privilege('fencepost._marks', 'UPDATE') THEN
    RAISE insufficient_privilege USING MESSAGE = 'only the role that installed the fence may reset or forget';
  ELSIF NOT fencepost._is_name(name) THEN
    RAISE 'bad lock name' USING ERRCODE = 'ZF003',
      HINT = 'a name is 1 to 512 bytes of UTF-8 with no control characters';
  END IF;
  PERFORM fencepost._prepare_to_move();
  IF name IS NULL THEN
    -- Whoever holds a mark has read this table, and keeps a lock on it.
    LOCK TABLE fencepost._marks IN ACCESS EXCLUSIVE MODE;
  ELSE
    PERFORM pg_advisory_xact_lock(fencepost._key(name));
  END IF;
  PERFORM set_config('fencepost._held', '', true), fencepost._sweep_pins();
EXCEPTION WHEN lock_not_available THEN
  unused := fencepost._blocked('the fence', ARRAY(
    SELECT pid FROM fencepost._holders(name) UNION
    SELECT pid FROM fencepost._locks WHERE name IS NULL AND relation = 'fencepost._marks'::regclass));
END $$;

-- A name arrives as bytes from the library, since the database's encoding may not hold it.
CREATE OR REPLACE FUNCTION fencepost._reset(heir text, only_name bytea) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET lock_timeout = '3s' AS $$
BEGIN
  IF fencepost._is_id(heir) IS NOT TRUE THEN
    RAISE 'bad issuer' USING ERRCODE = 'ZF003', HINT = 'an issuer is 32 lower-case hex digits';
  END IF;
  PERFORM fencepost._take_marks(only_name);
  -- A mark of its own must not make the heir an owner of the whole database.
  IF only_name IS NOT NULL AND NOT EXISTS (SELECT FROM fencepost._issuers WHERE is_owner) THEN
    INSERT INTO fencepost._issuers
      SELECT min(issuer), NULL, true FROM fencepost._marks WHERE name <> only_name
      HAVING min(issuer) = max(issuer)
      ON CONFLICT (issuer) DO UPDATE SET is_owner = true;
  END IF;
  UPDATE fencepost._marks SET issuer = heir, token = NULL, grant_id = NULL
    WHERE only_name IS NULL OR name = only_name;
  IF NOT FOUND AND only_name IS NOT NULL THEN
    INSERT INTO fencepost._marks VALUES (only_name, heir, NULL, NULL);
  END IF;
  UPDATE fencepost._pins SET issuer = heir WHERE only_name IS NULL OR guard IN
    (SELECT id FROM fencepost._guards WHERE only_name LIKE convert_to(pattern, 'UTF8'));
  IF only_name IS NULL THEN
    UPDATE fencepost._issuers SET is_owner = false WHERE is_owner;
  END IF;
  INSERT INTO fencepost._issuers AS known VALUES (heir, fencepost._sent_store(heir), only_name IS NULL)
    ON CONFLICT (issuer) DO UPDATE
    SET store = coalesce(excluded.store, known.store), is_owner = excluded.is_owner OR known.is_owner;
END $$;

CREATE OR REPLACE FUNCTION fencepost._forget(only_name bytea) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET lock_timeout = '3s' AS $$
BEGIN
  PERFORM fencepost._take_marks(only_name);
  DELETE FROM fencepost._marks WHERE name = only_name;
  DELETE FROM fencepost._issuers known
    WHERE NOT is_owner AND NOT EXISTS (SELECT FROM fencepost._marks WHERE issuer = known.issuer);
END $$;
