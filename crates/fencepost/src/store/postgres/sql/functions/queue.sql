-- Each lock's queue of entries.

-- Counts by mode what an entry waits for, with the nearest entry's mode first. The answer must stay
-- small: it is sent before the commit, so a paused client that left it unread would keep its
-- advisory lock.
CREATE OR REPLACE FUNCTION ahead(_name bytea, _token bigint, _mode text) RETURNS json LANGUAGE plpgsql AS $$
DECLARE
    groups json;
    first_end timestamptz;
BEGIN
    FOR pass IN 1..2 LOOP
        SELECT json_agg(json_build_array(mode, count, millis(ends_at - clock_timestamp())) ORDER BY token DESC),
            min(ends_at)
        INTO groups, first_end
        FROM (
            SELECT mode, count(*), min(ends_at) AS ends_at, max(token) AS token FROM (
                SELECT e.mode, e.token, l.ends_at FROM entries e JOIN leases l ON l.id = e.lease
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

-- An entry's position: its token, what is ahead of it, and what is left of a lock-delay.
CREATE OR REPLACE FUNCTION standing(_name bytea, _token bigint, _mode text) RETURNS json LANGUAGE plpgsql AS $$
DECLARE
    -- Read before the delay, so that a lease that ends in between shows up in one of them.
    groups json := ahead(_name, _token, _mode);
BEGIN
    RETURN (
        SELECT json_build_object('queued', json_build_object(
            'mode', _mode, 'token', _token, 'issuer', issuer, 'floor', floor, 'ahead', groups,
            'nearest_backend',
                (SELECT backend FROM entries WHERE name = _name AND token < _token ORDER BY token DESC LIMIT 1),
            'delay_ms', nullif(millis((
                SELECT max(least(e.revoked_at, l.ends_at) + e.delay) - clock_timestamp()
                FROM entries e JOIN leases l ON l.id = e.lease
                WHERE e.name = _name AND e.delay IS NOT NULL
                    AND (e.revoked_at IS NOT NULL OR l.ended OR l.ends_at <= clock_timestamp())
            )), 0)))
        FROM store);
END $$;

-- An entry's position. It needs no advisory lock: all entries ahead had committed when it was added.
CREATE OR REPLACE FUNCTION look(_name bytea, _id uuid) RETURNS json LANGUAGE plpgsql AS $$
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

-- Adds one entry to a lock that is in use, or finds the one that an earlier request added.
CREATE OR REPLACE FUNCTION enqueue(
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
CREATE OR REPLACE FUNCTION add(
    _names bytea[], _ids uuid[], _lease uuid, _mode text, _host bytea, _pid bigint, _only_if_empty boolean
) RETURNS json LANGUAGE plpgsql AS $$
DECLARE
    allowed boolean := require_writer();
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

-- Like add, for one entry, which needs no arrays and only simple plans.
CREATE OR REPLACE FUNCTION add_one(
    _name bytea, _id uuid, _lease uuid, _mode text, _host bytea, _pid bigint, _only_if_empty boolean
) RETURNS json LANGUAGE plpgsql AS $$
DECLARE
    allowed boolean := require_writer();
    ready boolean := wait_for_turns(ARRAY[_name]);
    own store;
    _token bigint;
BEGIN
    SELECT store.* INTO own FROM store, leases
    WHERE id = _lease AND NOT ended AND ends_at > clock_timestamp() FOR KEY SHARE OF leases;
    IF NOT FOUND THEN
        RETURN 'null';
    END IF;
    INSERT INTO entries (name, token, id, lease, mode, host, pid, added_at)
    SELECT _name, nextval('numbers') + own.token_offset, _id, _lease, _mode, _host, _pid, clock_timestamp()
    WHERE own.token_offset <= 9000000000000000000
        AND (SELECT true FROM entries WHERE name = _name ORDER BY token DESC LIMIT 1) IS NULL
    RETURNING token INTO _token;
    IF FOUND THEN
        RETURN json_build_array(own.issuer, own.floor, ARRAY[_token]);
    END IF;
    RETURN json_build_array(own.issuer, own.floor,
        ARRAY[enqueue(_name, _id, _lease, _mode, _host, _pid, _only_if_empty)]);
END $$;

-- Like add, and gives each entry its value in the same transaction.
CREATE OR REPLACE FUNCTION add_with_values(
    _names bytea[], _ids uuid[], _lease uuid, _mode text, _host bytea, _pid bigint, _only_if_empty boolean,
    _values bytea[]
) RETURNS json LANGUAGE plpgsql AS $$
DECLARE
    added json := add(_names, _ids, _lease, _mode, _host, _pid, _only_if_empty);
BEGIN
    UPDATE entries SET value = _values[array_position(_ids, id)] WHERE id = ANY (_ids) AND value IS NULL;
    RETURN added;
END $$;

CREATE OR REPLACE FUNCTION set_waited(_name bytea, _id uuid, _waited_ms bigint) RETURNS json LANGUAGE plpgsql AS $$
DECLARE
    allowed boolean := require_writer();
BEGIN
    PERFORM wait_for_turns(ARRAY[_name]);
    UPDATE entries SET waited_ms = _waited_ms WHERE id = _id AND is_live(_id);
    RETURN CASE WHEN FOUND THEN '"done"' ELSE '"absent"' END;
END $$;

-- Puts an entry on another lease.
CREATE OR REPLACE FUNCTION move_entry(_name bytea, _id uuid, _lease uuid) RETURNS json LANGUAGE plpgsql AS $$
DECLARE
    allowed boolean := require_writer();
BEGIN
    PERFORM wait_for_turns(ARRAY[_name]);
    PERFORM FROM leases WHERE id = _lease AND NOT ended AND ends_at > clock_timestamp() FOR KEY SHARE;
    IF NOT FOUND THEN
        RETURN '"lease_ended"';
    END IF;
    -- If the old lease ran out before this commits, a waiter could end it and take the lock too.
    -- The row lock makes that waiter wait.
    PERFORM FROM leases WHERE id = (SELECT lease FROM entries WHERE id = _id) FOR SHARE;
    UPDATE entries SET lease = _lease WHERE id = _id AND is_live(_id);
    RETURN CASE WHEN FOUND THEN '"done"' ELSE '"absent"' END;
END $$;

-- Sets the lock-delay that follows if the entry is revoked or its lease ends.
CREATE OR REPLACE FUNCTION arm(_name bytea, _id uuid, _delay_ms bigint) RETURNS json LANGUAGE plpgsql AS $$
DECLARE
    allowed boolean := require_writer();
BEGIN
    PERFORM wait_for_turns(ARRAY[_name]);
    UPDATE entries SET delay = _delay_ms * interval '1 ms' WHERE id = _id AND is_live(_id);
    RETURN CASE WHEN FOUND THEN '"done"' ELSE '"absent"' END;
END $$;
