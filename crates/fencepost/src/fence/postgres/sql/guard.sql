-- Putting the triggers on a table, and taking them off.

CREATE OR REPLACE FUNCTION fencepost._argument(arguments bytea, place int) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  nul bytea := decode('00', 'hex');
BEGIN
  FOR skipped IN 1..place LOOP
    arguments := substr(arguments, position(nul IN arguments) + 1);
  END LOOP;
  RETURN convert_from(substr(arguments, 1, position(nul IN arguments) - 1), getdatabaseencoding());
END $$;

CREATE OR REPLACE VIEW fencepost._guards AS
  SELECT DISTINCT tgrelid::regclass AS guarded, fencepost._argument(tgargs, 0) AS id,
    fencepost._argument(tgargs, 1) AS template, fencepost._argument(tgargs, 2) AS pattern
  FROM pg_catalog.pg_trigger
  WHERE tgfoid IN ('fencepost._before_statement'::regproc, 'fencepost._after_row'::regproc);

CREATE OR REPLACE VIEW fencepost.guards AS
  SELECT guarded, template,
    (SELECT issuer FROM fencepost._pins WHERE guard = id ORDER BY place LIMIT 1) AS issuer,
    (SELECT concat_ws(',', CASE WHEN tgtype & 4 > 0 THEN 'insert' END, CASE WHEN tgtype & 16 > 0 THEN 'update' END,
        CASE WHEN tgtype & 8 > 0 THEN 'delete' END)
      FROM pg_catalog.pg_trigger WHERE tgrelid = guarded
        AND tgfoid IN ('fencepost._before_statement'::regproc, 'fencepost._after_row'::regproc) LIMIT 1) AS statements,
    starts_with(id, 'audit') AS audit
  FROM fencepost._guards;

-- Only a superuser can hook DROP TABLE, so guard, unguard, reset and forget delete the pins
-- of dropped tables.
CREATE OR REPLACE FUNCTION fencepost._sweep_pins() RETURNS void
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
  SELECT fencepost._require_grant();
  DELETE FROM fencepost._pins WHERE guard NOT IN (SELECT id FROM fencepost._guards)
$$;

-- The table, its partitions and its children.
CREATE OR REPLACE FUNCTION fencepost._family(root regclass) RETURNS SETOF regclass
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
  WITH RECURSIVE family(member) AS (
    SELECT root::oid UNION SELECT inhrelid FROM pg_inherits JOIN family ON inhparent = member)
  SELECT member::regclass FROM family
$$;

CREATE OR REPLACE FUNCTION fencepost._require_owner(guarded regclass) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
  PERFORM FROM pg_class WHERE oid = guarded AND relkind IN ('r', 'p');
  IF NOT FOUND THEN
    RAISE '% is not a table', guarded USING ERRCODE = 'ZF003', HINT = 'guard the tables under a view';
  ELSIF NOT pg_has_role((SELECT relowner FROM pg_class WHERE oid = guarded), 'USAGE') THEN
    RAISE insufficient_privilege USING MESSAGE = format('must be owner of table %s', guarded);
  END IF;
END $$;

CREATE OR REPLACE FUNCTION fencepost._take_table(root regclass, lock_mode text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET lock_timeout = '3s' AS $$
DECLARE
  parent regclass := (SELECT inhparent FROM pg_inherits JOIN fencepost._guards ON guarded = inhparent
    WHERE inhrelid = root LIMIT 1);
  unused text;
BEGIN
  PERFORM fencepost._require_grant(), fencepost._require_owner(root);
  IF parent IS NOT NULL THEN
    RAISE '% is part of the guarded table %', root, parent
      USING ERRCODE = 'ZF003', HINT = 'guard or unguard that table instead';
  END IF;
  EXECUTE format('LOCK TABLE %s IN %s MODE', root, lock_mode);
EXCEPTION WHEN lock_not_available THEN
  unused := fencepost._blocked('table ' || root::text, ARRAY(
    SELECT pid FROM fencepost._locks WHERE relation IN (SELECT fencepost._family(root))));
END $$;

CREATE OR REPLACE FUNCTION fencepost.guard(relation regclass, template text, statements text, audit boolean DEFAULT false)
RETURNS void LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET lock_timeout = '3s' AS $$
DECLARE
  listed text[] := ARRAY(SELECT DISTINCT word FROM regexp_split_to_table(upper(statements COLLATE "C"), '[, ]+') word WHERE word <> '');
  events text := array_to_string(listed, ' OR ');
  guard_id text;
  compiled text[];
  arguments text;
  condition text;
  member regclass;
BEGIN
  IF events = '' OR NOT listed <@ '{INSERT,UPDATE,DELETE}' THEN
    RAISE 'cannot guard the statements %', to_json(statements) USING ERRCODE = 'ZF003',
      HINT = 'give some of insert, update and delete, with commas';
  END IF;
  PERFORM fencepost._take_table(relation, 'SHARE ROW EXCLUSIVE');
  IF 'UPDATE' = ANY (listed) AND 'DELETE' <> ALL (listed) AND (SELECT relkind = 'p' FROM pg_class WHERE oid = relation) THEN
    RAISE 'an UPDATE that moves a row to another partition of % is a DELETE to triggers', relation
      USING ERRCODE = 'ZF003', HINT = 'guard update and delete together';
  END IF;
  -- Guarding again keeps the id, and with it the pinned issuer.
  SELECT id INTO guard_id FROM fencepost._guards WHERE guarded = relation;
  guard_id := concat(CASE WHEN audit THEN 'audit' END,
    right(coalesce(guard_id, replace(gen_random_uuid()::text, '-', '')), 32));
  compiled := guard_id || fencepost._compile(relation, template);
  SELECT string_agg(quote_literal(argument), ', ') INTO arguments FROM unnest(compiled) argument;
  -- With one lock for the table, the statement trigger's check covers every row, so the row trigger
  -- is skipped. Its "all" entry counts only while it is the newest, so any later entry cancels it.
  IF cardinality(compiled) = 4 THEN
    condition := format('WHEN (starts_with(current_setting(%L, true), %L) IS NOT TRUE)',
      'fencepost._held', ',all' || guard_id);
  END IF;
  -- Cancels an "all" entry that this transaction made under the old template.
  PERFORM fencepost._note('guarded', '');
  FOR member IN SELECT fencepost._family(relation) LOOP
    EXECUTE format('CREATE OR REPLACE TRIGGER fencepost_statement BEFORE %s'
      ' ON %s EXECUTE FUNCTION fencepost._before_statement(%s)',
      replace(events, 'DELETE', 'DELETE OR TRUNCATE'), member, arguments);
    -- Postgres copies a row trigger to each partition, now and later.
    CONTINUE WHEN member <> relation AND (SELECT relispartition FROM pg_class WHERE oid = member);
    EXECUTE format('CREATE OR REPLACE TRIGGER fencepost_row AFTER %s'
      ' ON %s FOR EACH ROW %s EXECUTE FUNCTION fencepost._after_row(%s)', events, member, condition, arguments);
  END LOOP;
  PERFORM fencepost._sweep_pins();
END $$;

CREATE OR REPLACE FUNCTION fencepost.guard(relation regclass, template text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  unused text := fencepost.guard(relation, template, 'insert,update,delete');
BEGIN
END $$;

CREATE OR REPLACE FUNCTION fencepost.unguard(relation regclass) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET lock_timeout = '3s' AS $$
DECLARE
  command text;
BEGIN
  PERFORM fencepost._take_table(relation, 'ACCESS EXCLUSIVE');
  FOR command IN SELECT format('DROP TRIGGER %I ON %s', tgname, tgrelid::regclass) FROM pg_trigger
    WHERE tgrelid IN (SELECT fencepost._family(relation)) AND tgparentid = 0
      AND tgfoid IN ('fencepost._before_statement'::regproc, 'fencepost._after_row'::regproc)
  LOOP
    EXECUTE command;
  END LOOP;
  PERFORM fencepost._sweep_pins();
END $$;

CREATE OR REPLACE FUNCTION fencepost.bypass(relation regclass) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
  PERFORM fencepost._require_owner(relation);
  PERFORM fencepost._note('bypass' || id, 'on') FROM fencepost._guards
    WHERE guarded IN (SELECT fencepost._family(relation));
END $$;
