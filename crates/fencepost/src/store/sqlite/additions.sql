-- Tables that are added to any file that lacks them. Builds that do not know them pass them over,
-- so they need no new format.

-- When a lease or a lock-delay was last set, and when it ends, in milliseconds since boot.
CREATE TABLE IF NOT EXISTS deadlines (
    id      TEXT PRIMARY KEY,
    boot_id TEXT NOT NULL,
    set_at  INTEGER NOT NULL,
    ends_at INTEGER NOT NULL
) STRICT, WITHOUT ROWID;

CREATE TABLE IF NOT EXISTS items (
    name   TEXT NOT NULL,
    item   TEXT NOT NULL,
    record TEXT NOT NULL,
    PRIMARY KEY (name, item)
) STRICT, WITHOUT ROWID;
