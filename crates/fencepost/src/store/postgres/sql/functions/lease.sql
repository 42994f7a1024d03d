-- Leases, and clearing up after those that have ended.

CREATE OR REPLACE FUNCTION is_live(_id uuid) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    RETURN EXISTS (
        SELECT FROM entries e JOIN leases l ON l.id = e.lease
        WHERE e.id = _id AND e.revoked_at IS NULL AND NOT l.ended AND l.ends_at > clock_timestamp());
END $$;

-- This and sweep skip locked rows, so they never wait and never deadlock.
CREATE OR REPLACE FUNCTION end_expired_leases() RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    UPDATE leases SET ended = true WHERE id = ANY (ARRAY(
        SELECT id FROM leases WHERE NOT ended AND ends_at <= clock_timestamp()
        FOR NO KEY UPDATE SKIP LOCKED));
END $$;

-- Deletes ended leases, their entries, and lock-delays that have run out.
CREATE OR REPLACE FUNCTION sweep() RETURNS void LANGUAGE plpgsql AS $$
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

CREATE OR REPLACE FUNCTION open_lease(_lease uuid, _ttl_ms bigint) RETURNS json LANGUAGE plpgsql AS $$
DECLARE
    allowed boolean := require_writer();
    _ttl interval := _ttl_ms * interval '1 ms';
BEGIN
    PERFORM require_primary();
    INSERT INTO leases (id, ttl, ends_at) VALUES (_lease, _ttl, clock_timestamp() + _ttl)
    ON CONFLICT DO NOTHING;
    PERFORM sweep();
    RETURN 'true';
END $$;

CREATE OR REPLACE FUNCTION renew(_lease uuid) RETURNS json LANGUAGE plpgsql AS $$
DECLARE
    allowed boolean := require_writer();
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

CREATE OR REPLACE FUNCTION entries_on(_lease uuid) RETURNS json LANGUAGE sql AS $$
    SELECT coalesce(json_agg(json_build_array(encode(name, 'base64'), id)), '[]')
    FROM entries WHERE lease = _lease AND revoked_at IS NULL
$$;

-- Subscribes a lease's waiters to a notification channel.
CREATE OR REPLACE FUNCTION set_doorbell(_lease uuid, _bell uuid) RETURNS json LANGUAGE sql AS $$
    SELECT require_writer();
    UPDATE leases SET doorbell = 'fencepost_' || replace(_bell::text, '-', '') WHERE id = _lease;
    SELECT 'true'::json
$$;

-- Like set_doorbell, for a client that takes grants from notifications. The channel's name says so.
CREATE OR REPLACE FUNCTION subscribe(_lease uuid, _channel uuid) RETURNS json LANGUAGE sql AS $$
    SELECT require_writer();
    UPDATE leases SET doorbell = 'fencepost_grants_' || replace(_channel::text, '-', '') WHERE id = _lease;
    SELECT 'true'::json
$$;

CREATE OR REPLACE FUNCTION close_lease(_lease uuid) RETURNS json LANGUAGE plpgsql AS $$
DECLARE
    allowed boolean := require_writer();
BEGIN
    PERFORM require_primary();
    UPDATE leases SET ended = true, ends_at = least(ends_at, clock_timestamp()) WHERE id = _lease;
    PERFORM sweep();
    RETURN 'true';
END $$;
