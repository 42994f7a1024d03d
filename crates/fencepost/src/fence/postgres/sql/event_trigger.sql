-- Guards partitions and children as they are added, if this role may create an event trigger.
--
-- The function runs as a superuser in other roles' DDL. So it calls none of the fence's functions,
-- which the fence's owner could replace. It copies only the arguments of the parent's triggers, as
-- literals: parsing a WHEN clause that another role wrote could run that role's code.

IF NOT EXISTS (SELECT FROM pg_catalog.pg_event_trigger WHERE evtname = 'fencepost_guard_children') THEN
  BEGIN
    -- A dump of the schema alone has the function, and no event trigger.
    IF pg_catalog.to_regprocedure('fencepost._guard_children()') IS NOT NULL THEN
      DROP FUNCTION fencepost._guard_children();
    END IF;

    CREATE FUNCTION fencepost._guard_children() RETURNS event_trigger
    LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  changed oid[] := ARRAY(SELECT objid FROM pg_event_trigger_ddl_commands() WHERE classid = 'pg_class'::regclass);
  edge record;
  original record;
  rest bytea;
  arguments text[];
  condition text;
BEGIN
  -- ATTACH PARTITION reports the parent, and the other commands the child.
  FOR edge IN
    WITH RECURSIVE edges(parent, child, depth) AS (
      SELECT inhparent, inhrelid, 0 FROM pg_inherits
      WHERE (inhrelid = ANY (changed) OR inhparent = ANY (changed))
        AND EXISTS (SELECT FROM pg_trigger WHERE tgrelid = inhparent AND tgname = 'fencepost_statement')
      UNION SELECT inhparent, inhrelid, depth + 1 FROM pg_inherits JOIN edges ON inhparent = child)
    SELECT parent::regclass, child::regclass, relispartition FROM edges JOIN pg_class ON oid = child
    ORDER BY depth
  LOOP
    -- A child keeps a guard of its own. A partition that comes back may have an outdated one.
    FOR original IN
      SELECT head, level, callee, tgargs, tgqual IS NOT NULL AS is_conditional
      FROM pg_trigger parents JOIN (VALUES
        ('fencepost_row', ' AFTER ', 'ROW', 'fencepost._after_row'),
        ('fencepost_statement', ' BEFORE ', 'STATEMENT', 'fencepost._before_statement')) known(name, timing, level, callee)
        ON tgname = name AND tgfoid = to_regproc(callee),
        concat(name, timing, concat_ws(' OR ', CASE WHEN tgtype & 4 > 0 THEN 'INSERT' END,
          CASE WHEN tgtype & 16 > 0 THEN 'UPDATE' END, CASE WHEN tgtype & 8 > 0 THEN 'DELETE' END,
          CASE WHEN tgtype & 32 > 0 THEN 'TRUNCATE' END)) head
      WHERE tgrelid = edge.parent
        AND NOT EXISTS (SELECT FROM pg_trigger WHERE tgrelid = edge.child AND tgname = parents.tgname
          AND ((tgargs, tgtype) = (parents.tgargs, parents.tgtype) OR NOT edge.relispartition))
      ORDER BY head
    LOOP
      rest := original.tgargs;
      arguments := '{}';
      WHILE rest <> '' LOOP
        arguments := arguments
          || convert_from(substr(rest, 1, position(decode('00', 'hex') IN rest) - 1), getdatabaseencoding());
        rest := substr(rest, position(decode('00', 'hex') IN rest) + 1);
      END LOOP;
      -- The same clause as in guard.
      condition := CASE WHEN original.is_conditional THEN format(
        'WHEN (starts_with(current_setting(%L, true), %L) IS NOT TRUE)', 'fencepost._held', ',all' || arguments[1]) END;
      BEGIN
        EXECUTE format('CREATE OR REPLACE TRIGGER %s ON %s FOR EACH %s %s EXECUTE FUNCTION %s(%s)',
          original.head, edge.child, original.level, condition, original.callee,
          (SELECT string_agg(quote_literal(argument), ', ') FROM unnest(arguments) argument));
      EXCEPTION WHEN wrong_object_type THEN
        -- Before Postgres 16, a foreign table cannot have a TRUNCATE trigger.
        RAISE WARNING 'the fence does not fully cover %: %', edge.child, SQLERRM;
      END;
    END LOOP;
  END LOOP;
END $$;

    CREATE EVENT TRIGGER fencepost_guard_children ON ddl_command_end
      WHEN TAG IN ('CREATE TABLE', 'ALTER TABLE', 'CREATE FOREIGN TABLE', 'ALTER FOREIGN TABLE', 'CREATE SCHEMA')
      EXECUTE FUNCTION fencepost._guard_children();
  EXCEPTION WHEN insufficient_privilege OR read_only_sql_transaction THEN
    NULL;
  END;
END IF;
