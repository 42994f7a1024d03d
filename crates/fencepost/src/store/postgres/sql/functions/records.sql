-- A lock's own record, and its item records.

CREATE OR REPLACE FUNCTION read_record(_name bytea) RETURNS json LANGUAGE plpgsql AS $$
BEGIN
    -- The last holder's write may be under way, though its lease has just ended.
    PERFORM wait_for_turns(ARRAY[_name]);
    RETURN json_build_object('record', (SELECT encode(record, 'base64') FROM records WHERE name = _name));
END $$;

CREATE OR REPLACE FUNCTION read_item(_name bytea, _item uuid) RETURNS json LANGUAGE plpgsql AS $$
BEGIN
    PERFORM wait_for_turns(ARRAY[_name]);
    RETURN json_build_object('record',
        (SELECT encode(record, 'base64') FROM items WHERE name = _name AND id = _item));
END $$;

-- Writes whatever the record was. Clients that know only version 1 call it directly.
-- An entry that a late add has made again has the same id, and another token.
CREATE OR REPLACE FUNCTION write_record(_name bytea, _id uuid, _token bigint, _record bytea) RETURNS json LANGUAGE plpgsql AS $$
DECLARE
    allowed boolean := require_writer();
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

-- Replaces the lock's own record, or that of _item, if it is still _previous. A null record is none.
CREATE OR REPLACE FUNCTION replace_record(
    _name bytea, _id uuid, _token bigint, _item uuid, _previous bytea, _record bytea
) RETURNS json LANGUAGE plpgsql AS $$
DECLARE
    allowed boolean := require_writer();
    ready boolean := wait_for_turns(ARRAY[_name]);
    stored bytea := CASE WHEN _item IS NULL
        THEN (SELECT record FROM records WHERE name = _name)
        ELSE (SELECT record FROM items WHERE name = _name AND id = _item) END;
BEGIN
    IF NOT is_live(_id) OR EXISTS (SELECT FROM entries WHERE id = _id AND token <> _token) THEN
        RETURN '"absent"';
    ELSIF stored IS DISTINCT FROM _previous AND stored IS DISTINCT FROM _record THEN
        RETURN json_build_object('record', encode(stored, 'base64'));
    ELSIF _item IS NULL THEN
        RETURN write_record(_name, _id, _token, _record);
    ELSIF _record IS NULL THEN
        DELETE FROM items WHERE name = _name AND id = _item;
    ELSE
        INSERT INTO items VALUES (_name, _item, _record) ON CONFLICT (name, id) DO UPDATE SET record = _record;
    END IF;
    RETURN '"done"';
END $$;

-- One page of the locks' own records, in the order of their names.
CREATE OR REPLACE FUNCTION list_records(_first bytea, _last bytea, _limit integer) RETURNS json LANGUAGE sql AS $$
    SELECT coalesce(json_agg(json_build_array(encode(name, 'base64'), encode(record, 'base64')) ORDER BY name), '[]')
    FROM (SELECT name, record FROM records WHERE name BETWEEN _first AND _last ORDER BY name LIMIT _limit) page
$$;

-- One page of a lock's items, in the order of their ids. _after is null for the first page.
CREATE OR REPLACE FUNCTION list_items(_name bytea, _after uuid, _limit integer) RETURNS json LANGUAGE sql AS $$
    SELECT coalesce(json_agg(json_build_array(id, encode(record, 'base64')) ORDER BY id), '[]') FROM (
        SELECT id, record FROM items
        WHERE name = _name AND id >= coalesce(_after, '00000000-0000-0000-0000-000000000000')
            AND id IS DISTINCT FROM _after
        ORDER BY id LIMIT _limit
    ) page
$$;

CREATE OR REPLACE FUNCTION delete_items(_name bytea, _items uuid[], _records bytea[]) RETURNS json LANGUAGE plpgsql AS $$
DECLARE
    allowed boolean := require_writer();
BEGIN
    PERFORM wait_for_turns(ARRAY[_name]);
    FOR at IN 1..cardinality(_items) LOOP
        DELETE FROM items WHERE name = _name AND id = _items[at] AND record = _records[at];
    END LOOP;
    RETURN 'true';
END $$;
