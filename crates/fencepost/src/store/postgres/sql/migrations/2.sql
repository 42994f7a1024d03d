-- Version 2: a lock can have many item records beside its own record, and an entry has a value.

CREATE TABLE items (
    name   bytea NOT NULL,
    id     uuid NOT NULL,
    record bytea NOT NULL,
    PRIMARY KEY (name, id)
);

-- Every client queues behind this change, so it soon gives way to a long reader such as pg_dump.
SET LOCAL lock_timeout = '500ms';
ALTER TABLE entries ADD value bytea, ADD waited_ms bigint, ADD backend integer;
-- The server process that added the entry. The waiter behind takes a grant from that process only.
ALTER TABLE entries ALTER backend SET DEFAULT pg_backend_pid();
SET LOCAL lock_timeout = '3s';
