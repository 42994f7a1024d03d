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

-- What `list` shows of an entry beside its own row. Older builds delete entries too, so a trigger
-- clears these away.
CREATE TABLE IF NOT EXISTS details (
    token     INTEGER PRIMARY KEY,
    value     TEXT,
    waited_ms INTEGER NOT NULL DEFAULT 0
) STRICT;

CREATE TRIGGER IF NOT EXISTS details_end_with_entry AFTER DELETE ON entries
BEGIN
    DELETE FROM details WHERE token = OLD.token;
END;
