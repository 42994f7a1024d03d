-- The end of every migration: how the functions that clients call run, and who may call them.
--
-- Any role that can use the schema may call them. Those that write also call require_writer.

DO $$
DECLARE
    callable regprocedure;
BEGIN
    FOR callable IN
        SELECT oid FROM pg_proc
        WHERE pronamespace = 'fencepost_store'::regnamespace AND prorettype = 'json'::regtype
            AND proname NOT IN ('ahead', 'standing', 'enqueue')
    LOOP
        -- The tables look tiny between vacuums, and a plan that scans them would be kept.
        EXECUTE format($sql$
            ALTER FUNCTION %s SECURITY DEFINER SET search_path = fencepost_store, pg_temp
            SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off SET jit = off
            SET plan_cache_mode = force_generic_plan SET lock_timeout = '1s'$sql$, callable);
        -- An administrator's own grants on a function that was there before are left as they are.
        IF callable::oid <> ALL (current_setting('fencepost.old_functions')::oid[]) THEN
            EXECUTE format('GRANT EXECUTE ON FUNCTION %s TO PUBLIC', callable);
        END IF;
    END LOOP;
END $$;

-- The view shows what `list` shows, and calls this function with its reader's rights.
GRANT SELECT ON locks TO PUBLIC;
GRANT EXECUTE ON FUNCTION capacity TO PUBLIC;
