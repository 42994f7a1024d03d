-- Parsing sequencers. This mirrors the library's parser, and a test compares the two.

CREATE OR REPLACE FUNCTION fencepost._is_id(id text) RETURNS boolean LANGUAGE sql IMMUTABLE AS $$
  SELECT pg_catalog.octet_length(id) OPERATOR(pg_catalog.=) 32
    AND id COLLATE "C" OPERATOR(pg_catalog.~) '^[0-9a-f]*$'
$$;

-- 1 to 512 bytes of UTF-8 with no control characters. It reads hex to work in any encoding.
CREATE OR REPLACE FUNCTION fencepost._is_name(name bytea) RETURNS boolean LANGUAGE sql IMMUTABLE AS $$
  SELECT pg_catalog.octet_length(name) OPERATOR(pg_catalog.<=) 512
    AND pg_catalog.encode(name, 'hex') COLLATE "C" OPERATOR(pg_catalog.~) '(?x) ^(?:
      [2-6]. | 7[^f] | c2[ab]. | (?: c[3-9a-f] | d. ) [89ab].
      | (?: e0[ab]. | e[1-9abcef][89ab]. | ed[89]. ) [89ab].
      | (?: f0[9ab]. | f[1-3][89ab]. | f48. ) [89ab].[89ab]. )+$'
$$;

CREATE OR REPLACE FUNCTION fencepost._decode(field text) RETURNS bytea LANGUAGE sql STABLE AS $$
  SELECT pg_catalog.decode(pg_catalog.concat(pg_catalog.translate(field, '-_', '+/'),
    pg_catalog.repeat('=', (OPERATOR(pg_catalog.-) pg_catalog.length(field)) OPERATOR(pg_catalog.&) 3)), 'base64')
$$;

-- The text is left out of the messages: what was passed by mistake may be a secret.
CREATE OR REPLACE FUNCTION fencepost._malformed(sequencer text, fault text) RETURNS void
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

CREATE OR REPLACE FUNCTION fencepost._parse(sequencer text) RETURNS fencepost._sequencer
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  trimmed text := btrim(coalesce(sequencer, ''), E' \t\n\x0b\f\r');
  field text[] COLLATE "C" := string_to_array(trimmed, '.');
  name bytea;
  fault text;
  unused text;
BEGIN
  -- The last character of the base64 may not have spare bits set, so that a name has one encoding.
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
