-- Sequencers and the fence rule. These mirror the library's, and tests compare the two.
--
-- Calls are often assigned to `unused`: PERFORM runs a query, and prints it with every refusal.

CREATE TYPE fencepost._sequencer AS (name bytea, mode text, token bigint, issuer text, grant_id text);

CREATE FUNCTION fencepost._is_id(id text) RETURNS boolean LANGUAGE sql IMMUTABLE AS $$
  SELECT pg_catalog.octet_length(id) OPERATOR(pg_catalog.=) 32
    AND id COLLATE "C" OPERATOR(pg_catalog.~) '^[0-9a-f]*$'
$$;

-- 1 to 512 bytes of UTF-8 with no control characters. It reads hex to work in any encoding.
CREATE FUNCTION fencepost._is_name(name bytea) RETURNS boolean LANGUAGE sql IMMUTABLE AS $$
  SELECT pg_catalog.octet_length(name) OPERATOR(pg_catalog.<=) 512
    AND pg_catalog.encode(name, 'hex') COLLATE "C" OPERATOR(pg_catalog.~) '(?x) ^(?:
      [2-6]. | 7[^f] | c2[ab]. | (?: c[3-9a-f] | d. ) [89ab].
      | (?: e0[ab]. | e[1-9abcef][89ab]. | ed[89]. ) [89ab].
      | (?: f0[9ab]. | f[1-3][89ab]. | f48. ) [89ab].[89ab]. )+$'
$$;

CREATE FUNCTION fencepost._decode(field text) RETURNS bytea LANGUAGE sql STABLE AS $$
  SELECT pg_catalog.decode(pg_catalog.concat(pg_catalog.translate(field, '-_', '+/'),
    pg_catalog.repeat('=', (OPERATOR(pg_catalog.-) pg_catalog.length(field)) OPERATOR(pg_catalog.&) 3)), 'base64')
$$;

-- The text is left out of the messages: what was passed by mistake may be a secret.
CREATE FUNCTION fencepost._malformed(sequencer text, fault text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  version int := substring(sequencer FROM '^fp([0-9]{1,9})(?:[.]|$)');
BEGIN
  IF version > 1 THEN
    RAISE 'the sequencer has format %, newer than 1', version USING ERRCODE = 'ZF003',
      HINT = 'upgrade Fencepost, and run `fencepost fence install` for this database';
  END IF;
  RAISE 'malformed sequencer: %', CASE
      WHEN sequencer = '' THEN 'it is empty'
      WHEN sequencer ~ '^[0-9]+$' THEN 'this is a bare token'
      WHEN split_part(sequencer, '.', 1) <> 'fp1' THEN 'it does not start with "fp1."'
      ELSE fault END
    USING ERRCODE = 'ZF003',
      HINT = 'pass it whole, as FENCEPOST_SEQUENCER gives it: fp1.NAME.MODE.TOKEN.ISSUER.GRANT';
END $$;

CREATE FUNCTION fencepost._parse(sequencer text) RETURNS fencepost._sequencer
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  trimmed text := btrim(coalesce(sequencer, ''), E' \t\n\x0b\f\r');
  field text[] COLLATE "C" := string_to_array(trimmed, '.');
  name bytea;
  fault text;
  unused text;
BEGIN
  -- The last character of the base64 may not carry spare bits: a name has one spelling.
  IF field[2] ~ '(?x) ^(?:[A-Za-z0-9_-]{4})*
      (?: [A-Za-z0-9_-][AQgw] | [A-Za-z0-9_-]{2}[AEIMQUYcgkosw048] )?$' THEN
    name := fencepost._decode(field[2]);
  END IF;
  fault := CASE
    WHEN cardinality(field) <> 6 OR field[1] <> 'fp1' THEN 'it does not have six fields'
    WHEN fencepost._is_name(name) IS NOT TRUE THEN 'bad lock name'
    WHEN field[3] <> 'x' AND field[3] !~ '^(?:s|p[1-9][0-9]{0,2}|p1000)$' THEN 'bad mode'
    WHEN field[4] !~ '^[1-9][0-9]*$' OR length(field[4]) > 19
      OR (length(field[4]) = 19 AND field[4] > '9223372036854775807') THEN 'bad token'
    WHEN NOT fencepost._is_id(field[5]) THEN 'bad issuer'
    WHEN NOT fencepost._is_id(field[6]) THEN 'bad grant id' END;
  IF fault IS NOT NULL THEN
    unused := fencepost._malformed(trimmed, fault);
  END IF;
  RETURN (name, field[3], field[4]::bigint, field[5], field[6])::fencepost._sequencer;
END $$;

-- `written` is the guarded table whose trigger refuses, if any.
CREATE FUNCTION fencepost._refuse(code text, written regclass, cause text, hint text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
  RAISE USING ERRCODE = code, HINT = hint,
    MESSAGE = concat('write to ' || written::text || ' refused: ', cause);
END $$;

CREATE FUNCTION fencepost._refuse_issuer(written regclass, what text, owner text, given text)
RETURNS void LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
  SELECT fencepost._refuse('ZF002', written,
    format('%s belongs to issuer %s, not %s', what, owner, given),
    E'this token is from another store: is --store or FENCEPOST_STORE missing here?\n'
    'to move it on purpose, use `fencepost fence reset TARGET --store URL`')
$$;

-- True if the mark is this grant, false if the grant may enter. Anything else is an error.
CREATE FUNCTION fencepost._has_entered(given fencepost._sequencer, written regclass) RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  mark fencepost._marks;
  lock text;
  unused text;
BEGIN
  IF given.mode <> 'x' THEN
    unused := fencepost._refuse('ZF002', written, format('the grant is not exclusive (%s)',
        CASE given.mode WHEN 's' THEN 'shared' WHEN 'p1' THEN '1 permit'
          ELSE substr(given.mode, 2) || ' permits' END),
      'only exclusive grants enter a fence');
  END IF;
  SELECT * INTO mark FROM fencepost._marks WHERE name = given.name;
  IF NOT FOUND THEN
    RETURN false;
  ELSIF (mark.issuer, mark.token, mark.grant_id) = (given.issuer, given.token, given.grant_id) THEN
    RETURN true;
  END IF;

  lock := to_json(fencepost._text(given.name));
  IF (fencepost._is_id(mark.issuer) AND (num_nulls(mark.token, mark.grant_id) = 2
      OR (mark.token > 0 AND fencepost._is_id(mark.grant_id)))) IS NOT TRUE THEN
    unused := fencepost._refuse('ZF005', written, format('the mark of lock %s is damaged', lock),
      'stop the holders of this lock, then replace the mark with `fencepost fence reset`');
  ELSIF mark.issuer <> given.issuer THEN
    unused := fencepost._refuse_issuer(written, 'lock ' || lock, mark.issuer, given.issuer);
  ELSIF given.token <= mark.token THEN
    unused := fencepost._refuse('ZF001', written, format('token %s is stale', given.token), format(
      E'%stoken %s entered this fence for lock %s; nothing was written\n'
      'if the store was restored or failed over, run `fencepost advance --above %2$s`',
      CASE WHEN given.token = mark.token THEN 'another grant with ' END, mark.token, lock));
  END IF;
  RETURN false;
END $$;
