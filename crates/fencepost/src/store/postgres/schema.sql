-- The lock store. It has a schema apart from the fence's, so that dropping or restoring it
-- leaves the marks alone.
--
-- Clients call the functions that return json, and need no more than USAGE on the schema.

DO $$
BEGIN
    -- IF NOT EXISTS would ask for the right to create schemas even when this one is there.
    IF to_regnamespace('fencepost_store') IS NULL THEN
        CREATE SCHEMA fencepost_store;
    END IF;
END $$;

SET LOCAL search_path = fencepost_store, pg_temp;

CREATE TABLE store (
    single       boolean PRIMARY KEY DEFAULT true CHECK (single),
    format       integer NOT NULL,
    issuer       uuid NOT NULL,
    -- A token is the sequence's number plus this. setval could race with nextval and go back.
    token_offset bigint NOT NULL DEFAULT 0,
    floor        bigint NOT NULL DEFAULT 0
);
INSERT INTO store (format, issuer) VALUES (1, gen_random_uuid());

CREATE SEQUENCE numbers CACHE 1 NO CYCLE;

CREATE TABLE leases (
    id       uuid PRIMARY KEY,
    ttl      interval NOT NULL,
    ends_at  timestamptz NOT NULL,
    -- Others go by this and not by the time: setting it takes the row lock that renewal takes,
    -- so a renewal that has yet to commit cannot bring back a lease that they counted out.
    ended    boolean NOT NULL DEFAULT false,
    -- The channel on which its waiters listen.
    doorbell text
);

-- Names are bytes, so that no encoding or collation has a say.
CREATE TABLE entries (
    name       bytea NOT NULL,
    token      bigint NOT NULL,
    id         uuid NOT NULL UNIQUE,
    -- No foreign key, whose check costs as much as the insert: sweep does its work.
    lease      uuid NOT NULL,
    mode       text NOT NULL,
    host       bytea NOT NULL,
    pid        bigint NOT NULL,
    added_at   timestamptz NOT NULL,
    -- With a lock-delay, the row stays for that long after it is revoked or its lease ends.
    delay      interval,
    revoked_at timestamptz,
    PRIMARY KEY (name, token)
) WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 1000);
CREATE INDEX ON entries (lease);
CREATE INDEX ON entries (name) WHERE delay IS NOT NULL;

CREATE TABLE records (
    name   bytea PRIMARY KEY,
    record bytea NOT NULL
);

CREATE FUNCTION millis(span interval) RETURNS bigint LANGUAGE sql IMMUTABLE AS $$
    SELECT CASE WHEN span < interval '0' THEN 0 ELSE ceil(date_part('epoch', span) * 1000)::bigint END
$$;

CREATE FUNCTION capacity(mode text) RETURNS integer LANGUAGE sql IMMUTABLE AS $$
    SELECT CASE WHEN mode LIKE 'p%' THEN substr(mode, 2)::integer ELSE 1 END
$$;

CREATE FUNCTION require_primary() RETURNS boolean LANGUAGE plpgsql AS $$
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

-- Sequence order is not commit order, so changes to one lock take turns. Clients give the names
-- in order, so that none deadlock.
--
-- Where speed counts, a result is assigned and not discarded with PERFORM, which starts an executor.
CREATE FUNCTION wait_for_turns(_names bytea[]) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    ready boolean := require_primary();
    _name bytea;
BEGIN
    FOREACH _name IN ARRAY _names LOOP
        ready := pg_advisory_xact_lock(1178947139, hashtext(encode(_name, 'hex'))) IS NOT NULL;
    END LOOP;
    RETURN ready;
END $$;

CREATE FUNCTION take_turns(_names bytea[]) RETURNS json LANGUAGE plpgsql AS $$
BEGIN
    RETURN to_json(wait_for_turns(_names));
END $$;

CREATE FUNCTION is_live(_id uuid) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    RETURN EXISTS (
        SELECT FROM entries e JOIN leases l ON l.id = e.lease
        WHERE e.id = _id AND e.revoked_at IS NULL AND NOT l.ended AND l.ends_at > clock_timestamp());
END $$;

-- This and sweep skip locked rows, so they never wait and never deadlock.
CREATE FUNCTION end_expired_leases() RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    UPDATE leases SET ended = true WHERE id = ANY (ARRAY(
        SELECT id FROM leases WHERE NOT ended AND ends_at <= clock_timestamp()
        FOR NO KEY UPDATE SKIP LOCKED));
END $$;

CREATE FUNCTION sweep() RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    gone uuid;
BEGIN
    PERFORM end_expired_leases();
    -- After the clock was set back, a dead holder must not keep its lock for that much longer.
    UPDATE leases SET ends_at = clock_timestamp() + ttl WHERE id = ANY (ARRAY(
        SELECT id FROM leases WHERE ends_at > clock_timestamp() + ttl
        FOR NO KEY UPDATE SKIP LOCKED));
    DELETE FROM entries WHERE id = ANY (ARRAY(
        SELECT e.id FROM leases l JOIN entries e ON e.lease = l.id
        WHERE l.ended AND (e.delay IS NULL OR l.ends_at + e.delay <= clock_timestamp())
        LIMIT 5000 FOR UPDATE OF e SKIP LOCKED));
    DELETE FROM entries WHERE id = ANY (ARRAY(
        SELECT id FROM entries WHERE delay IS NOT NULL AND revoked_at + delay <= clock_timestamp()
        FOR UPDATE SKIP LOCKED));
    FOR gone IN
        DELETE FROM leases WHERE id = ANY (ARRAY(
            SELECT id FROM leases l WHERE ended AND NOT EXISTS (SELECT FROM entries WHERE lease = l.id)
            FOR UPDATE SKIP LOCKED))
        RETURNING id
    LOOP
        -- What was added while that statement ran.
        DELETE FROM entries WHERE lease = gone;
    END LOOP;
END $$;

-- Counts by mode what an entry waits for. The answer must stay small: it is sent before the
-- commit, so a paused client that left it unread would keep its turn.
CREATE FUNCTION ahead(_name bytea, _token bigint, _mode text) RETURNS json LANGUAGE plpgsql AS $$
DECLARE
    groups json;
    first_end timestamptz;
BEGIN
    FOR pass IN 1..2 LOOP
        SELECT json_agg(json_build_array(mode, count, millis(ends_at - clock_timestamp()))), min(ends_at)
        INTO groups, first_end
        FROM (
            SELECT mode, count(*), min(ends_at) AS ends_at FROM (
                SELECT e.mode, l.ends_at FROM entries e JOIN leases l ON l.id = e.lease
                WHERE e.name = _name AND e.token < _token AND e.revoked_at IS NULL AND NOT l.ended
                    AND NOT (e.mode = 's' AND _mode = 's')
                ORDER BY e.token DESC LIMIT capacity(_mode)
            ) nearest GROUP BY mode
        ) by_mode;
        EXIT WHEN groups IS NULL OR first_end > clock_timestamp() OR pass = 2;
        PERFORM end_expired_leases();
    END LOOP;
    RETURN groups;
END $$;

CREATE FUNCTION standing(_name bytea, _token bigint, _mode text) RETURNS json LANGUAGE plpgsql AS $$
DECLARE
    -- Read before the delay, so that a lease that ends in between shows up in one of them.
    groups json := ahead(_name, _token, _mode);
BEGIN
    RETURN (
        SELECT json_build_object('queued', json_build_object(
            'mode', _mode, 'token', _token, 'issuer', issuer, 'floor', floor, 'ahead', groups,
            'delay_ms', nullif(millis((
                SELECT max(least(e.revoked_at, l.ends_at) + e.delay) - clock_timestamp()
                FROM entries e JOIN leases l ON l.id = e.lease
                WHERE e.name = _name AND e.delay IS NOT NULL
                    AND (e.revoked_at IS NOT NULL OR l.ended OR l.ends_at <= clock_timestamp())
            )), 0)))
        FROM store);
END $$;

-- Wakes those who may have been waiting for this very entry, and no one else.
CREATE FUNCTION ring_behind(_name bytea, _token bigint, _mode text) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    waiter record;
    passed integer := 0;
BEGIN
    FOR waiter IN
        SELECT e.id, e.mode, l.doorbell FROM entries e JOIN leases l ON l.id = e.lease
        WHERE e.name = _name AND e.token > _token AND e.revoked_at IS NULL AND NOT l.ended
        ORDER BY e.token
    LOOP
        EXIT WHEN passed >= capacity(waiter.mode) OR (waiter.mode = 's' AND _mode = 's');
        IF waiter.doorbell IS NOT NULL THEN
            PERFORM pg_notify(waiter.doorbell, replace(waiter.id::text, '-', ''));
        END IF;
        passed := passed + (waiter.mode <> 's')::integer;
    END LOOP;
END $$;

CREATE FUNCTION describe() RETURNS json LANGUAGE sql AS $$
    SELECT json_build_object('format', format, 'issuer', issuer) FROM store
$$;

CREATE FUNCTION open_lease(_lease uuid, _ttl_ms bigint) RETURNS json LANGUAGE plpgsql AS $$
DECLARE
    _ttl interval := _ttl_ms * interval '1 ms';
BEGIN
    PERFORM require_primary();
    INSERT INTO leases (id, ttl, ends_at) VALUES (_lease, _ttl, clock_timestamp() + _ttl)
    ON CONFLICT DO NOTHING;
    PERFORM sweep();
    RETURN 'true';
END $$;

CREATE FUNCTION renew(_lease uuid) RETURNS json LANGUAGE plpgsql AS $$
BEGIN
    PERFORM require_primary();
    UPDATE leases SET ends_at = clock_timestamp() + ttl
    WHERE id = _lease AND NOT ended AND ends_at > clock_timestamp();
    IF NOT FOUND THEN
        RETURN 'false';
    END IF;
    PERFORM sweep();
    RETURN 'true';
END $$;

CREATE FUNCTION entries_on(_lease uuid) RETURNS json LANGUAGE sql AS $$
    SELECT coalesce(json_agg(json_build_array(encode(name, 'base64'), id)), '[]')
    FROM entries WHERE lease = _lease AND revoked_at IS NULL
$$;

CREATE FUNCTION set_doorbell(_lease uuid, _bell uuid) RETURNS json LANGUAGE sql AS $$
    UPDATE leases SET doorbell = 'fencepost_' || replace(_bell::text, '-', '') WHERE id = _lease;
    SELECT 'true'::json
$$;

CREATE FUNCTION close_lease(_lease uuid) RETURNS json LANGUAGE plpgsql AS $$
BEGIN
    PERFORM require_primary();
    UPDATE leases SET ended = true, ends_at = least(ends_at, clock_timestamp()) WHERE id = _lease;
    PERFORM sweep();
    RETURN 'true';
END $$;

-- It takes no turn: all entries ahead had committed when this one was added.
CREATE FUNCTION look(_name bytea, _id uuid) RETURNS json LANGUAGE plpgsql AS $$
DECLARE
    ready boolean := require_primary();
BEGIN
    RETURN coalesce((
        SELECT CASE
            WHEN (SELECT true FROM entries WHERE name = _name AND token < e.token ORDER BY token DESC LIMIT 1)
                OR (SELECT true FROM entries WHERE name = _name AND delay IS NOT NULL AND id <> _id LIMIT 1)
            THEN standing(_name, e.token, e.mode)
            ELSE json_build_object('queued', json_build_object(
                'mode', e.mode, 'token', e.token, 'issuer', issuer, 'floor', floor))
        END
        FROM entries e, store WHERE e.id = _id AND e.revoked_at IS NULL
            AND (SELECT e.name = _name AND NOT ended AND ends_at > clock_timestamp() FROM leases WHERE id = e.lease)
    ), '"absent"');
END $$;

CREATE FUNCTION enqueue(
    _name bytea, _id uuid, _lease uuid, _mode text, _host bytea, _pid bigint, _only_if_empty boolean
) RETURNS json LANGUAGE plpgsql AS $$
DECLARE
    _token bigint;
BEGIN
    IF _only_if_empty THEN
        IF NOT EXISTS (SELECT FROM entries WHERE id = _id)
            AND ahead(_name, 9223372036854775807, _mode) IS NOT NULL
        THEN
            RETURN '"occupied"';
        END IF;
    END IF;
    INSERT INTO entries (name, token, id, lease, mode, host, pid, added_at)
    SELECT _name, drawn, _id, _lease, _mode, _host, _pid, clock_timestamp()
    FROM (SELECT nextval('numbers')::numeric + token_offset AS drawn FROM store) number
    WHERE drawn <= 9223372036854775807 AND NOT EXISTS (SELECT FROM entries WHERE id = _id)
    RETURNING token INTO _token;
    IF FOUND THEN
        RETURN standing(_name, _token, _mode);
    ELSIF EXISTS (SELECT FROM entries WHERE id = _id) THEN
        RETURN look(_name, _id);
    END IF;
    RETURN '"exhausted"';
END $$;

-- Entries of free locks are added by one statement, and come back as their tokens. The others are
-- enqueued one by one. Null means that the lease has ended.
CREATE FUNCTION add(
    _names bytea[], _ids uuid[], _lease uuid, _mode text, _host bytea, _pid bigint, _only_if_empty boolean
) RETURNS json LANGUAGE plpgsql AS $$
DECLARE
    ready boolean := wait_for_turns(_names);
    own store;
    added_ids uuid[];
    tokens bigint[];
    others json[] := '{}';
    place integer;
BEGIN
    SELECT store.* INTO own FROM store, leases
    WHERE id = _lease AND NOT ended AND ends_at > clock_timestamp() FOR KEY SHARE OF leases;
    IF NOT FOUND THEN
        RETURN 'null';
    END IF;
    WITH added AS (
        INSERT INTO entries (name, token, id, lease, mode, host, pid, added_at)
        SELECT new.name, nextval('numbers') + own.token_offset, new.id, _lease, _mode, _host, _pid, clock_timestamp()
        FROM (SELECT unnest(_names) AS name, unnest(_ids) AS id) new
        -- Past the limit of advance, the sum could overflow.
        WHERE own.token_offset <= 9000000000000000000
            AND (SELECT true FROM entries WHERE name = new.name ORDER BY token DESC LIMIT 1) IS NULL
        RETURNING id, token)
    SELECT array_agg(id), array_agg(token) INTO added_ids, tokens FROM added;
    IF added_ids IS DISTINCT FROM _ids THEN
        FOR at IN 1..cardinality(_ids) LOOP
            place := array_position(added_ids, _ids[at]);
            others[at] := coalesce(to_json(tokens[place]),
                enqueue(_names[at], _ids[at], _lease, _mode, _host, _pid, _only_if_empty));
        END LOOP;
        RETURN json_build_array(own.issuer, own.floor, others);
    END IF;
    RETURN json_build_array(own.issuer, own.floor, tokens);
END $$;

CREATE FUNCTION arm(_name bytea, _id uuid, _delay_ms bigint) RETURNS json LANGUAGE plpgsql AS $$
BEGIN
    PERFORM wait_for_turns(ARRAY[_name]);
    UPDATE entries SET delay = _delay_ms * interval '1 ms' WHERE id = _id AND is_live(_id);
    RETURN CASE WHEN FOUND THEN '"done"' ELSE '"absent"' END;
END $$;

-- Returns the ids of those that were there.
CREATE FUNCTION remove(_names bytea[], _ids uuid[]) RETURNS json LANGUAGE plpgsql AS $$
DECLARE
    ready boolean := wait_for_turns(_names);
    gone record;
    removed uuid[] := '{}';
BEGIN
    FOR gone IN
        DELETE FROM entries e WHERE id = ANY (_ids) AND revoked_at IS NULL
            AND (SELECT NOT ended AND ends_at > clock_timestamp() FROM leases WHERE id = e.lease)
        RETURNING id, name, token, mode,
            (SELECT true FROM entries WHERE name = e.name AND token > e.token ORDER BY token LIMIT 1) AS awaited
    LOOP
        removed := removed || gone.id;
        IF gone.awaited THEN
            PERFORM ring_behind(gone.name, gone.token, gone.mode);
        END IF;
    END LOOP;
    RETURN to_json(removed);
END $$;

CREATE FUNCTION revoke_entry(_name bytea, _id uuid) RETURNS json LANGUAGE plpgsql AS $$
BEGIN
    PERFORM wait_for_turns(ARRAY[_name]);
    UPDATE entries SET revoked_at = clock_timestamp() WHERE id = _id AND delay IS NOT NULL AND is_live(_id);
    IF NOT FOUND THEN
        RETURN CASE json_array_length(remove(ARRAY[_name], ARRAY[_id])) WHEN 0 THEN '"absent"' ELSE '"done"' END;
    END IF;
    PERFORM ring_behind(name, token, mode) FROM entries WHERE id = _id;
    RETURN '"done"';
END $$;

CREATE FUNCTION read_record(_name bytea) RETURNS json LANGUAGE plpgsql AS $$
BEGIN
    -- The last holder's write may be under way, though its lease has just ended.
    PERFORM wait_for_turns(ARRAY[_name]);
    RETURN json_build_object('record', (SELECT encode(record, 'base64') FROM records WHERE name = _name));
END $$;

-- An entry that a late add has made again has the same id, and another token.
CREATE FUNCTION write_record(_name bytea, _id uuid, _token bigint, _record bytea) RETURNS json LANGUAGE plpgsql AS $$
BEGIN
    PERFORM wait_for_turns(ARRAY[_name]);
    IF NOT is_live(_id) OR EXISTS (SELECT FROM entries WHERE id = _id AND token <> _token) THEN
        RETURN '"absent"';
    ELSIF _record IS NULL THEN
        DELETE FROM records WHERE name = _name;
    ELSE
        INSERT INTO records VALUES (_name, _record) ON CONFLICT (name) DO UPDATE SET record = _record;
    END IF;
    RETURN '"done"';
END $$;

CREATE FUNCTION list(_first bytea, _last bytea) RETURNS json LANGUAGE sql AS $$
    SELECT coalesce(json_agg(listed ORDER BY token), '[]') FROM (
        SELECT encode(e.name, 'base64') AS name, e.id, e.mode, e.token, encode(e.host, 'base64') AS host,
            e.pid, millis(clock_timestamp() - e.added_at) AS age_ms,
            CASE WHEN e.revoked_at IS NOT NULL OR l.ended OR l.ends_at <= clock_timestamp() THEN
                coalesce(millis(least(e.revoked_at, l.ends_at) + e.delay - clock_timestamp()), 0)
            END AS delay_ms
        FROM entries e JOIN leases l ON l.id = e.lease
        WHERE e.name BETWEEN _first AND _last
    ) listed WHERE delay_ms IS DISTINCT FROM 0
$$;

CREATE FUNCTION advance(_above bigint) RETURNS json LANGUAGE plpgsql AS $$
BEGIN
    PERFORM require_primary();
    -- Drawing a number logs the sequence, so it is not behind this one after a crash.
    UPDATE store SET token_offset = greatest(token_offset, _above - nextval('numbers')),
        floor = greatest(floor, _above);
    RETURN 'true';
END $$;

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
            SET plan_cache_mode = force_generic_plan SET lock_timeout = '3s'$sql$, callable);
        EXECUTE format('GRANT EXECUTE ON FUNCTION %s TO PUBLIC', callable);
    END LOOP;
END $$;
