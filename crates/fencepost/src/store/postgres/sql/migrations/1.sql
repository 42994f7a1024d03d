-- Version 1: leases, queues and records.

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
    -- Other clients test this flag and not the time. Setting it takes the row lock that a renewal
    -- takes, so a renewal that has yet to commit cannot revive a lease that they found expired.
    ended    boolean NOT NULL DEFAULT false,
    -- The channel on which its waiters listen.
    doorbell text
);

-- Names are bytes, so that the database's encoding and collation do not matter.
CREATE TABLE entries (
    name       bytea NOT NULL,
    token      bigint NOT NULL,
    id         uuid NOT NULL UNIQUE,
    -- No foreign key, whose check costs as much as the insert. sweep deletes the orphans.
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
