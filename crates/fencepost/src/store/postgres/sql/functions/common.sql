-- Helpers and checks, and the functions about the store as a whole.

-- Null counts as 0. It names its argument once, so that the planner can inline it.
CREATE OR REPLACE FUNCTION millis(span interval) RETURNS bigint LANGUAGE sql IMMUTABLE AS $$
    SELECT greatest(ceil(date_part('epoch', span) * 1000)::bigint, 0)
$$;

CREATE OR REPLACE FUNCTION capacity(mode text) RETURNS integer LANGUAGE sql IMMUTABLE AS $$
    SELECT CASE WHEN mode LIKE 'p%' THEN substr(mode, 2)::integer ELSE 1 END
$$;

CREATE OR REPLACE FUNCTION require_primary() RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    IF pg_is_in_recovery() THEN
        RAISE read_only_sql_transaction USING MESSAGE = 'this server is a read-only standby';
    END IF;
    -- Under an older snapshot, an entry ahead could go unseen.
    IF current_setting('transaction_isolation') <> 'read committed' THEN
        RAISE feature_not_supported USING MESSAGE = 'the lock store needs READ COMMITTED';
    END IF;
    IF current_setting('synchronous_commit') = 'off' THEN
        PERFORM set_config('synchronous_commit', 'on', true);
    END IF;
    RETURN true;
END $$;

-- pg_read_all_data gives USAGE on every schema, so this looks for a grant on this schema itself.
CREATE OR REPLACE FUNCTION require_writer() RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    -- current_user is the store's owner here.
    caller name := coalesce(nullif(current_setting('role'), 'none'), session_user);
BEGIN
    IF NOT pg_has_role(caller, current_user, 'USAGE') THEN
        PERFORM FROM pg_namespace, aclexplode(coalesce(nspacl, acldefault('n', nspowner)))
        WHERE nspname = 'fencepost_store' AND privilege_type = 'USAGE'
            AND (grantee = 0 OR pg_has_role(caller, grantee, 'USAGE'));
        IF NOT FOUND THEN
            RAISE insufficient_privilege USING MESSAGE = format('role %I may only read the store', caller);
        END IF;
    END IF;
    RETURN true;
END $$;

-- Tokens come from a sequence, whose order is not commit order. So changes to one lock take turns
-- on an advisory lock. Clients give the names in sorted order, so that none deadlock.
--
-- Where speed counts, a result is assigned and not discarded with PERFORM, which starts an executor.
CREATE OR REPLACE FUNCTION wait_for_turns(_names bytea[]) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    ready boolean := require_primary();
    _name bytea;
BEGIN
    FOREACH _name IN ARRAY _names LOOP
        ready := pg_advisory_xact_lock(1178947139, hashtext(encode(_name, 'hex'))) IS NOT NULL;
    END LOOP;
    RETURN ready;
END $$;

CREATE OR REPLACE FUNCTION take_turns(_names bytea[]) RETURNS json LANGUAGE plpgsql AS $$
BEGIN
    RETURN to_json(wait_for_turns(_names));
END $$;

CREATE OR REPLACE FUNCTION describe() RETURNS json LANGUAGE sql AS $$
    SELECT json_build_object('format', format, 'issuer', issuer, 'version', (SELECT max(version) FROM migrations))
    FROM store
$$;

CREATE OR REPLACE FUNCTION advance(_above bigint) RETURNS json LANGUAGE plpgsql AS $$
DECLARE
    allowed boolean := require_writer();
BEGIN
    PERFORM require_primary();
    -- Drawing a number logs the sequence, so it is not behind this one after a crash.
    UPDATE store SET token_offset = greatest(token_offset, _above - nextval('numbers')),
        floor = greatest(floor, _above);
    RETURN 'true';
END $$;
