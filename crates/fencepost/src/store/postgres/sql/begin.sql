-- The start of every migration.
--
-- The store has a schema apart from the fence's, so that dropping or restoring it leaves the
-- marks alone.

SET LOCAL lock_timeout = '3s';
SET LOCAL search_path = fencepost_store, pg_temp;

DO $$
BEGIN
    IF pg_is_in_recovery() THEN
        RAISE read_only_sql_transaction USING MESSAGE = 'this server is a read-only standby';
    END IF;
    -- IF NOT EXISTS would ask for the right to create schemas even when this one is there.
    IF to_regnamespace('fencepost_store') IS NULL THEN
        CREATE SCHEMA fencepost_store;
    END IF;
    -- The functions run with their owner's rights, so everything must have the same owner, also
    -- when a superuser migrates.
    PERFORM set_config('role', pg_get_userbyid(relowner), true)
    FROM pg_class WHERE oid = to_regclass('fencepost_store.store');
    -- For rights.sql.
    PERFORM set_config('fencepost.old_functions',
        ARRAY(SELECT oid FROM pg_proc WHERE pronamespace = to_regnamespace('fencepost_store'))::text, true);
END $$;

-- Each migration first inserts its number. Of clients that race, all but one fail on the key.
CREATE TABLE IF NOT EXISTS migrations (version integer PRIMARY KEY);
