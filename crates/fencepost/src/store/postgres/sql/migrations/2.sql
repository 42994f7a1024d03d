-- Version 2: a lock can have many item records beside its own record.

CREATE TABLE items (
    name   bytea NOT NULL,
    id     uuid NOT NULL,
    record bytea NOT NULL,
    PRIMARY KEY (name, id)
);
