// The driver for better-sqlite3 and node:sqlite. It uses only the caller's connection, since the
// library's own copy of SQLite must not open the same file. A sequencer's alphabet needs no quoting.

import { isAsyncFunction } from "node:util/types";

import { FencepostError, wrongType } from "../errors.js";
import { alreadyInTransaction, endedEarly, fromFence, noFence } from "./errors.js";
import type { Driver, Work } from "./index.js";

interface Connection {
  exec(sql: string): unknown;
}

export type SqliteDatabase<C> = C &
  Connection &
  ({ readonly inTransaction: boolean } | { createSession(): unknown });

const TRIGGER = "fencepost_transaction";

/** @internal */
export const sqlite: Driver = {
  isLocal: true,

  // The `sqlite3` package has `exec` too, but it returns before the statement has run.
  accepts: (database) =>
    "exec" in database && ("inTransaction" in database || "createSession" in database),

  async enter(database, sequencer) {
    fenced(database as Connection, [sequencer], () => {});
  },

  async transaction(database, sequencers, _, work) {
    if (isAsyncFunction(work)) throw notSynchronous();
    const db = database as Connection;
    let hasBegun = false;
    try {
      return fenced(db, sequencers, () => {
        hasBegun = true;
        return presenting(db, sequencers, work);
      });
    } catch (error) {
      // Work that committed by itself has made the trigger outlast the rollback.
      if (hasBegun) ignoringErrors(db, `DROP TRIGGER temp.${TRIGGER}`);
      throw error;
    }
  },
};

/** Runs `use` in a transaction in which no one else can move the marks, which are the sequencers'. */
function fenced<T>(db: Connection, sequencers: string[], use: () => T): T {
  try {
    db.exec("BEGIN IMMEDIATE");
  } catch (error) {
    throw explain(error);
  }
  try {
    db.exec(`INSERT INTO main.fencepost_enter VALUES ${rows(sequencers)}`);
    const value = use();
    db.exec("COMMIT");
    return value;
  } catch (error) {
    // A refusal has already rolled back.
    ignoringErrors(db, "ROLLBACK");
    throw explain(error);
  }
}

function presenting(db: Connection, sequencers: string[], work: Work): unknown {
  db.exec(`CREATE TEMP TRIGGER ${TRIGGER} INSTEAD OF INSERT ON main.fencepost_ask
    BEGIN INSERT INTO fencepost_presented VALUES ${rows(sequencers)}; END;
    SAVEPOINT ${TRIGGER}`);
  const value = work(db);
  if (typeof Object(value).then === "function") {
    // What it goes on to write is refused, and must not end the process as well.
    Promise.resolve(value).catch(() => {});
    throw notSynchronous();
  }
  // The savepoint is gone if the transaction has ended, even if another has begun.
  if (!ignoringErrors(db, `RELEASE ${TRIGGER}`)) throw endedEarly();
  db.exec(`DROP TRIGGER temp.${TRIGGER}`);
  return value;
}

function rows(sequencers: string[]): string {
  return sequencers.map((one) => `('${one}')`).join(", ");
}

/** Says whether it succeeded. */
function ignoringErrors(db: Connection, sql: string): boolean {
  try {
    db.exec(sql);
    return true;
  } catch {
    return false;
  }
}

function notSynchronous(): TypeError {
  return wrongType(
    "the function of a SQLite transaction must not be async\n" +
      "  during an await, other users of the connection would join the transaction",
  );
}

/** The two libraries share only SQLite's own messages. */
function explain(error: unknown): unknown {
  const message = String((Object(error) as Error).message);
  if (message === "cannot start a transaction within a transaction") return alreadyInTransaction();
  if (message === "no such table: main.fencepost_enter") return noFence(error);
  if (message === "database is locked") {
    const text = "the SQLite database is blocked by another transaction\n  nothing was written";
    return new FencepostError("UNREACHABLE", text, { cause: error });
  }
  const [, sqlState, cause = ""] = /^fencepost (ZF\d{3}): (.*)/s.exec(message) ?? [];
  return fromFence(sqlState, cause, error);
}
