-- The triggers on a guarded table. They run with the fence's rights, so writers need no grant.
-- Their arguments are the whole definition, which therefore follows the table through renames,
-- new partitions, dumps and drops:
--   0 the guard's id   1 the template   2 a LIKE pattern for its locks
--   3 a format() string for a row's lock   4... the key columns
-- The id of a guard that only logs starts with "audit".

CREATE OR REPLACE FUNCTION fencepost._like(literal text) RETURNS text
LANGUAGE sql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
  SELECT regexp_replace(literal, E'[%_\\\\]', E'\\\\\\&', 'g')
$$;

-- The type under any domains, or NULL unless its text is the same under all settings.
CREATE OR REPLACE FUNCTION fencepost._key_type(declared regtype) RETURNS regtype
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
  WITH RECURSIVE layers AS (
    SELECT oid, typname, typtype, typbasetype FROM pg_type WHERE oid = declared
    UNION ALL
    SELECT t.oid, t.typname, t.typtype, t.typbasetype FROM pg_type t JOIN layers ON t.oid = layers.typbasetype)
  SELECT oid::regtype FROM layers WHERE typtype = 'e' OR (typtype = 'b' AND typname IN
    ('text', 'varchar', 'bpchar', 'name', 'citext', 'int2', 'int4', 'int8', 'numeric', 'uuid',
     'inet', 'cidr', 'macaddr'))
$$;

CREATE OR REPLACE FUNCTION fencepost._require_lock(lock text, written regclass, guard_id text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  key text := encode(convert_to(lock, 'UTF8'), 'hex');
  given text := fencepost._recall(key);
  owner text := fencepost._recall('pin' || guard_id);
  unused text;
BEGIN
  IF given = '' THEN
    unused := fencepost._hold_for_connection(convert_to(fencepost._like(lock), 'UTF8'), written);
    given := fencepost._recall(key);
  END IF;
  IF given = '' THEN
    unused := fencepost._refuse('ZF002', written,
      format('no sequencer was presented for lock %s', to_json(left(lock, 512))),
      CASE WHEN current_setting('fencepost.sequencer', true) <> ''
        OR current_setting('fencepost._held', true) ~ ',[0-9a-f]+:[0-9a-f]' THEN
        E'this connection presents other locks: check the name, and which rows the statement touches\n'
      ELSE
        E'run the writer under `fencepost run --fence URL LOCK`, which presents through PGOPTIONS\n'
        'if it already runs there, PGOPTIONS did not reach the server:\n'
        '- options= in the writer''s URL replaces PGOPTIONS: put those options in PGOPTIONS before `run` instead\n'
        '- asyncpg ignores PGOPTIONS and PgBouncer drops it: begin each transaction with '
        'SELECT fencepost.present($1), passing FENCEPOST_SEQUENCER\n'
      END || 'a migration may call fencepost.bypass(table) in its transaction');
  END IF;
  IF owner = '' THEN
    SELECT issuer INTO owner FROM fencepost._pins WHERE guard = guard_id ORDER BY place LIMIT 1;
    IF NOT FOUND THEN
      INSERT INTO fencepost._pins (guard, issuer) VALUES (guard_id, given) RETURNING issuer INTO owner;
    END IF;
    key := fencepost._note('pin' || guard_id, owner);
  END IF;
  IF owner <> given THEN
    unused := fencepost._refuse_issuer(written, 'the table', owner, given);
  END IF;
END $$;

-- A child that was added with INHERITS has no triggers, so a write through its parent would change
-- its rows unchecked. Partitions need no such check: Postgres copies the row trigger to them.
CREATE OR REPLACE FUNCTION fencepost._require_guarded_children(parent regclass, template text)
RETURNS void LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  child regclass := (SELECT member FROM fencepost._family(parent) member WHERE NOT EXISTS
    (SELECT FROM pg_trigger WHERE tgrelid = member AND tgfoid = 'fencepost._after_row'::regproc) LIMIT 1);
  unused text;
BEGIN
  IF child IS NOT NULL THEN
    unused := fencepost._refuse('ZF002', parent, format('its child table %s is not guarded', child),
      format(E'run `fencepost fence guard` again, with --lock %L\n'
        'once a superuser has run `fencepost fence install`, new children are guarded as they are added', template));
  END IF;
END $$;

-- One warning for each transaction is enough, so the rest of this one is not checked.
CREATE OR REPLACE FUNCTION fencepost._log_refusal(guard_id text, operation text, refusal text) RETURNS text
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
  RAISE WARNING 'fencepost audit: this % by % would fail: %', operation, session_user, refusal;
  RETURN fencepost._note('bypass' || guard_id, 'on');
END $$;

CREATE OR REPLACE FUNCTION fencepost._check_statement(written regclass, operation text, arguments text[]) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  unused text;
BEGIN
  IF EXISTS (SELECT FROM pg_class WHERE oid = written AND relkind = 'r' AND relhassubclass) THEN
    unused := fencepost._require_guarded_children(written, arguments[1]);
  END IF;
  IF operation <> 'TRUNCATE' THEN
    unused := fencepost._hold_for_connection(convert_to(arguments[2], 'UTF8'), written);
  ELSIF cardinality(arguments) = 4 THEN
    unused := fencepost._require_lock(format(arguments[3]), written, arguments[0]);
  ELSE
    unused := fencepost._refuse('ZF002', written, 'TRUNCATE cannot check a lock for each row',
      'use DELETE; a migration may call fencepost.bypass(table) in its transaction');
  END IF;
END $$;

-- Row triggers fire only when a statement ends. Holding the marks from its start lets enter
-- find a writer that is paused half-way, and keeps a stale one from locking any row.
CREATE OR REPLACE FUNCTION fencepost._before_statement() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  listed text := current_setting('fencepost.sequencer', true);
  wanted bytea;
  owner text;
  unused text;
BEGIN
  -- The fast path: one sequencer, which is the mark of the table's issuer, and no child tables.
  IF TG_OP <> 'TRUNCATE' AND current_setting('transaction_isolation') = 'read committed'
    AND listed ~ '^fp1[.](?:[A-Za-z0-9_-]{4})*(?:[A-Za-z0-9_-]{2,3})?[.][^,]*$' THEN
    wanted := fencepost._decode(split_part(listed, '.', 2));
    IF wanted LIKE convert_to(TG_ARGV[2], 'UTF8') AND fencepost._recall(encode(wanted, 'hex')) = '' THEN
      unused := pg_advisory_xact_lock_shared(fencepost._key(wanted));
      SELECT issuer INTO owner FROM fencepost._marks WHERE name = wanted AND sequencer = listed
        AND issuer = (SELECT issuer FROM fencepost._pins WHERE guard = TG_ARGV[0] ORDER BY place LIMIT 1)
        AND NOT EXISTS (SELECT FROM pg_class WHERE oid = TG_RELID AND relkind = 'r' AND relhassubclass);
      IF FOUND THEN
        -- One call adds three entries. With the "all" entry the row trigger is skipped: see guard.
        unused := fencepost._note(concat(CASE TG_NARGS WHEN 4 THEN 'all' || TG_ARGV[0] || ':,' END,
          'pin', TG_ARGV[0], ':', owner, ',', encode(wanted, 'hex')), owner);
        RETURN NULL;
      END IF;
    END IF;
  END IF;

  IF fencepost._recall('bypass' || TG_ARGV[0]) <> '' THEN
    RETURN NULL;
  END IF;
  IF NOT starts_with(TG_ARGV[0], 'audit') THEN
    unused := fencepost._check_statement(TG_RELID, TG_OP, TG_ARGV);
    RETURN NULL;
  END IF;
  BEGIN
    unused := fencepost._check_statement(TG_RELID, TG_OP, TG_ARGV);
  EXCEPTION WHEN SQLSTATE 'ZF000' THEN
    unused := fencepost._log_refusal(TG_ARGV[0], TG_OP, SQLERRM);
  END;
  RETURN NULL;
END $$;

-- It sets no search_path, which would cost time for each row. Its only caller has.
CREATE OR REPLACE FUNCTION fencepost._check_row(written regclass, old_row record, new_row record, arguments text[])
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
  old_keys text[];
  new_keys text[];
  old_key text;
  new_key text;
  nulls int;
  key_type regtype;
  unused text;
BEGIN
  FOR place IN 4..cardinality(arguments) - 1 LOOP
    BEGIN
      -- concat, unlike a cast, cannot run a function of the table's owner with the fence's rights.
      EXECUTE format('SELECT concat($1.%1$I), concat($2.%1$I), num_nulls($1.%1$I, $2.%1$I), pg_typeof($1.%1$I)', arguments[place])
        INTO old_key, new_key, nulls, key_type USING old_row, new_row;
    EXCEPTION WHEN undefined_column THEN
      key_type := NULL;
    END;
    IF (nulls = 0 AND key_type = ANY ('{text,varchar,int4,int8,uuid}'::regtype[])) IS NOT TRUE THEN
      key_type := fencepost._key_type(key_type);
      IF key_type IS NULL THEN
        unused := fencepost._refuse('ZF002', written,
          format('key column %I was renamed, dropped or given a type that cannot name a lock', arguments[place]),
          'run `fencepost fence guard` again, with a template that fits the table');
      ELSIF nulls > 0 THEN
        unused := fencepost._refuse('ZF002', written, format('key column %I is NULL', arguments[place]),
          'such a row has no lock; a migration may call fencepost.bypass(table) in its transaction');
      ELSIF key_type = 'bpchar'::regtype THEN
        old_key := rtrim(old_key);
        new_key := rtrim(new_key);
      END IF;
    END IF;
    old_keys := old_keys || old_key;
    new_keys := new_keys || new_key;
  END LOOP;
  -- The condition skips the call if this transaction has already checked this lock and issuer.
  IF (fencepost._recall(encode(convert_to(format(arguments[3], VARIADIC old_keys), 'UTF8'), 'hex'))
      = nullif(fencepost._recall('pin' || arguments[0]), '')) IS NOT TRUE THEN
    unused := fencepost._require_lock(format(arguments[3], VARIADIC old_keys), written, arguments[0]);
  END IF;
  IF new_keys <> old_keys THEN
    unused := fencepost._require_lock(format(arguments[3], VARIADIC new_keys), written, arguments[0]);
  END IF;
END $$;

CREATE OR REPLACE FUNCTION fencepost._after_row() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  unused text;
BEGIN
  IF fencepost._recall('bypass' || TG_ARGV[0]) <> '' THEN
    RETURN NULL;
  END IF;
  IF NOT starts_with(TG_ARGV[0], 'audit') THEN
    unused := fencepost._check_row(TG_RELID, coalesce(OLD, NEW), coalesce(NEW, OLD), TG_ARGV);
    RETURN NULL;
  END IF;
  BEGIN
    unused := fencepost._check_row(TG_RELID, coalesce(OLD, NEW), coalesce(NEW, OLD), TG_ARGV);
  EXCEPTION WHEN SQLSTATE 'ZF000' THEN
    unused := fencepost._log_refusal(TG_ARGV[0], TG_OP, SQLERRM);
  END;
  RETURN NULL;
END $$;
