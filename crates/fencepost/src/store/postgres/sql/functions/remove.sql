-- Removing entries, and telling the waiters behind them.

-- Notifies the waiters that this entry may have been blocking, and no others. A notification has
-- the waiter's id. If the waiter is now first, and its client takes grants, it has the grant too.
CREATE OR REPLACE FUNCTION ring_behind(_name bytea, _token bigint, _mode text) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    waiter record;
    issued text;
    passed integer := 0;
BEGIN
    FOR waiter IN
        SELECT e.id, e.token, e.mode, l.doorbell, l.ends_at FROM entries e JOIN leases l ON l.id = e.lease
        WHERE e.name = _name AND e.token > _token AND e.revoked_at IS NULL AND NOT l.ended
        ORDER BY e.token
    LOOP
        EXIT WHEN passed >= capacity(waiter.mode) OR (waiter.mode = 's' AND _mode = 's');
        IF waiter.doorbell IS NOT NULL THEN
            SELECT concat_ws(' ', waiter.token, issuer, floor) INTO issued FROM store
            WHERE starts_with(waiter.doorbell, 'fencepost_grants_') AND waiter.ends_at > clock_timestamp()
                AND (SELECT true FROM entries WHERE name = _name AND token < waiter.token ORDER BY token DESC LIMIT 1) IS NULL
                AND (SELECT true FROM entries WHERE name = _name AND delay IS NOT NULL LIMIT 1) IS NULL;
            PERFORM pg_notify(waiter.doorbell, concat_ws(' ', replace(waiter.id::text, '-', ''), issued));
        END IF;
        passed := passed + (waiter.mode <> 's')::integer;
    END LOOP;
END $$;

-- If a crash undoes a removal, the entry stays until its lease ends. That is safe unless a waiter
-- was granted the lock meanwhile, and brief unless the lease is long or a lock-delay follows.
-- A later entry is no risk: its commit is synced, and so is all that came before.
CREATE OR REPLACE FUNCTION must_sync(awaited boolean, delay interval, ttl interval) RETURNS boolean LANGUAGE sql IMMUTABLE AS $$
    SELECT awaited IS TRUE OR delay IS NOT NULL OR ttl > interval '1 minute'
$$;

-- Returns the ids of those that were there. _alone says that the transaction does nothing else.
CREATE OR REPLACE FUNCTION delete_entries(_names bytea[], _ids uuid[], _alone boolean) RETURNS uuid[] LANGUAGE plpgsql AS $$
DECLARE
    allowed boolean := require_writer();
    ready boolean := wait_for_turns(_names);
    gone record;
    removed uuid[] := '{}';
    synced boolean := NOT _alone;
BEGIN
    FOR gone IN
        DELETE FROM entries e WHERE id = ANY (_ids) AND revoked_at IS NULL
            AND (SELECT NOT ended AND ends_at > clock_timestamp() FROM leases WHERE id = e.lease)
        RETURNING id, name, token, mode, delay, (SELECT ttl FROM leases WHERE id = e.lease),
            (SELECT true FROM entries WHERE name = e.name AND token > e.token ORDER BY token LIMIT 1) AS awaited
    LOOP
        removed := removed || gone.id;
        synced := synced OR must_sync(gone.awaited, gone.delay, gone.ttl);
        IF gone.awaited THEN
            PERFORM ring_behind(gone.name, gone.token, gone.mode);
        END IF;
    END LOOP;
    IF NOT synced THEN
        ready := set_config('synchronous_commit', 'off', true) IS NOT NULL;
    END IF;
    RETURN removed;
END $$;

CREATE OR REPLACE FUNCTION remove(_names bytea[], _ids uuid[]) RETURNS json LANGUAGE plpgsql AS $$
BEGIN
    RETURN to_json(delete_entries(_names, _ids, false));
END $$;

-- Like remove, for a transaction that does nothing else.
CREATE OR REPLACE FUNCTION remove_alone(_names bytea[], _ids uuid[]) RETURNS json LANGUAGE plpgsql AS $$
BEGIN
    RETURN to_json(delete_entries(_names, _ids, true));
END $$;

-- Like remove_alone, for one entry, which needs no arrays and no cursor.
CREATE OR REPLACE FUNCTION remove_one(_name bytea, _id uuid) RETURNS json LANGUAGE plpgsql AS $$
DECLARE
    allowed boolean := require_writer();
    ready boolean := wait_for_turns(ARRAY[_name]);
    gone record;
BEGIN
    DELETE FROM entries e WHERE id = _id AND revoked_at IS NULL
        AND (SELECT NOT ended AND ends_at > clock_timestamp() FROM leases WHERE id = e.lease)
    RETURNING token, mode, delay, (SELECT ttl FROM leases WHERE id = e.lease),
        (SELECT true FROM entries WHERE name = e.name AND token > e.token ORDER BY token LIMIT 1) AS awaited
    INTO gone;
    IF NOT FOUND THEN
        RETURN '[]';
    ELSIF NOT must_sync(gone.awaited, gone.delay, gone.ttl) THEN
        ready := set_config('synchronous_commit', 'off', true) IS NOT NULL;
    ELSIF gone.awaited THEN
        PERFORM ring_behind(_name, gone.token, gone.mode);
    END IF;
    RETURN to_json(ARRAY[_id]);
END $$;

CREATE OR REPLACE FUNCTION revoke_entry(_name bytea, _id uuid) RETURNS json LANGUAGE plpgsql AS $$
DECLARE
    allowed boolean := require_writer();
BEGIN
    PERFORM wait_for_turns(ARRAY[_name]);
    -- A paused waiter may have its grant unread. This comes after that, and makes it read instead.
    PERFORM pg_notify(l.doorbell, replace(e.id::text, '-', '')) FROM entries e JOIN leases l ON l.id = e.lease
    WHERE e.id = _id AND l.doorbell IS NOT NULL;
    UPDATE entries SET revoked_at = clock_timestamp() WHERE id = _id AND delay IS NOT NULL AND is_live(_id);
    IF NOT FOUND THEN
        RETURN CASE cardinality(delete_entries(ARRAY[_name], ARRAY[_id], false)) WHEN 0 THEN '"absent"' ELSE '"done"' END;
    END IF;
    PERFORM ring_behind(name, token, mode) FROM entries WHERE id = _id;
    RETURN '"done"';
END $$;
