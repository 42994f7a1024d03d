-- The tables and the version. An upgrade replaces the functions in place and keeps their
-- signatures, so that running transactions and older clients carry on.

IF installed = 0 THEN
  -- A name is kept as UTF-8 bytes, so that it is exact in every encoding and collation.
  -- After a reset, token and grant_id are NULL.
  CREATE TABLE fencepost._marks (
    name bytea PRIMARY KEY,
    issuer text NOT NULL,
    token bigint,
    grant_id text,
    sequencer text GENERATED ALWAYS AS ('fp1.' || translate(encode(name, 'base64'), E'+/=\n', '-_')
      || '.x.' || token::text || '.' || issuer || '.' || grant_id) STORED
  );

  -- A guarded table belongs to the issuer in its oldest row. There is no unique key on guard,
  -- since it would make a table's first writers wait for each other.
  CREATE TABLE fencepost._pins (
    guard text COLLATE "C",
    place bigint GENERATED ALWAYS AS IDENTITY,
    issuer text NOT NULL,
    PRIMARY KEY (guard, place)
  );

  CREATE TYPE fencepost._sequencer AS (name bytea, mode text, token bigint, issuer text, grant_id text);
END IF;

-- `store` is the name of the issuer's store, for messages. `is_owner` is true for the issuer that
-- the whole database was last handed to.
CREATE TABLE fencepost._issuers (
  issuer text PRIMARY KEY,
  store bytea,
  is_owner boolean NOT NULL DEFAULT false
);

CREATE OR REPLACE FUNCTION fencepost.version() RETURNS int LANGUAGE sql STABLE AS 'SELECT 2';

-- `known` is the newest format that the client knows. Format 2 also serves clients of format 1.
CREATE OR REPLACE FUNCTION fencepost._require_version(known int) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
  IF fencepost.version() > greatest(known, 2) THEN
    RAISE 'the fence in this database has format %, newer than %', fencepost.version(), known
      USING ERRCODE = 'ZF005', HINT = 'upgrade Fencepost here';
  END IF;
END $$;

CREATE OR REPLACE FUNCTION fencepost._text(name bytea) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
  RETURN convert_from(name, 'UTF8');
EXCEPTION WHEN untranslatable_character OR character_not_in_repertoire THEN
  RETURN encode(name, 'escape');
END $$;

CREATE OR REPLACE VIEW fencepost.marks AS
  SELECT fencepost._text(name) AS lock, issuer, token FROM fencepost._marks;

-- pg_read_all_data gives USAGE on every schema, so this looks for a grant on this schema itself.
-- It tests the session's role, since current_user is the fence's owner in a SECURITY DEFINER function.
CREATE OR REPLACE FUNCTION fencepost._require_grant() RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  caller name := coalesce(nullif(current_setting('role'), 'none'), session_user);
BEGIN
  PERFORM FROM pg_namespace WHERE nspname = 'fencepost' AND (pg_has_role(caller, nspowner, 'USAGE')
    OR EXISTS (SELECT FROM aclexplode(nspacl) WHERE privilege_type = 'USAGE'
      AND (grantee = 0 OR pg_has_role(caller, grantee, 'USAGE'))));
  IF NOT FOUND THEN
    RAISE insufficient_privilege USING
      MESSAGE = format('role %I may not change the fence', caller),
      HINT = format('that takes GRANT USAGE ON SCHEMA fencepost TO %I; pg_read_all_data only shows marks', caller);
  END IF;
END $$;
