-- Times are milliseconds since 1970, by the host's clock. `doorbell` names the socket on which a
-- lease's process listens for wake-ups.

CREATE TABLE store (
    issuer     TEXT NOT NULL,
    last_token INTEGER NOT NULL,
    floor      INTEGER NOT NULL
) STRICT;

CREATE TABLE leases (
    id       TEXT PRIMARY KEY,
    ttl_ms   INTEGER NOT NULL,
    ends_at  INTEGER NOT NULL,
    doorbell TEXT NOT NULL
) STRICT, WITHOUT ROWID;

CREATE TABLE entries (
    name     TEXT NOT NULL,
    token    INTEGER NOT NULL,
    id       TEXT NOT NULL,
    lease    TEXT NOT NULL,
    mode     TEXT NOT NULL,
    host     TEXT NOT NULL,
    pid      INTEGER NOT NULL,
    added_at INTEGER NOT NULL,
    delay_ms INTEGER NOT NULL DEFAULT 0,
    PRIMARY KEY (name, token)
) STRICT, WITHOUT ROWID;

-- Neither starts with the random id, which would have each entry of a batch write a page of its own.
CREATE UNIQUE INDEX entries_by_id ON entries (name, id);
CREATE INDEX entries_by_lease ON entries (lease, token, id);

-- Grants that ended without a release, while their lock-delay runs.
CREATE TABLE delays (
    name     TEXT NOT NULL,
    token    INTEGER NOT NULL,
    id       TEXT NOT NULL,
    mode     TEXT NOT NULL,
    host     TEXT NOT NULL,
    pid      INTEGER NOT NULL,
    added_at INTEGER NOT NULL,
    delay_ms INTEGER NOT NULL,
    ends_at  INTEGER NOT NULL,
    PRIMARY KEY (name, token)
) STRICT, WITHOUT ROWID;

CREATE TABLE records (
    name   TEXT PRIMARY KEY,
    record TEXT NOT NULL
) STRICT;
