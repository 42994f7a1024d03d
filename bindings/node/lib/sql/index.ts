// Fenced transactions on the caller's own database client. Each client library has one `Driver`.

import * as check from "../check.js";
import { wrongType } from "../errors.js";
import { mysql, type MysqlDatabase } from "./mysql.js";
import { postgres, type PgDatabase } from "./postgres.js";
import { sqlite, type SqliteDatabase } from "./sqlite.js";

/**
 * A pool or connection of node-postgres or `mysql2/promise`, or a database of better-sqlite3 or
 * `node:sqlite`. `C` is the connection that a transaction gets.
 */
export type Database<C> = PgDatabase<C> | MysqlDatabase<C> | SqliteDatabase<C>;

/** What runs in a transaction. It must use `connection`, and must not commit or roll back. On SQLite it must not be async. */
export type Work<C = unknown, T = unknown> = (connection: C) => T;

/** The levels of standard SQL that a fence supports. */
export type IsolationLevel = "read committed" | "repeatable read" | "serializable";

/** The options of a fenced transaction. */
export interface TransactionOptions {
  /** By default the connection's. SQLite is always serializable. */
  isolation?: IsolationLevel | undefined;
}

/** @internal */
export interface Driver {
  /** Whether only this host can reach the database, so that a store on this host is enough. */
  isLocal: boolean;
  /** Goes by the object's shape, so that the package depends on no client library. */
  accepts(database: object): boolean;
  /** Moves the mark, and commits that. */
  enter(database: object, sequencer: string): Promise<void>;
  /** Runs `work` in one transaction that presents the sequencers, which have entered. */
  transaction(
    database: object,
    sequencers: string[],
    options: TransactionOptions,
    work: Work,
  ): Promise<unknown>;
}

const DRIVERS: Driver[] = [postgres, mysql, sqlite];

/** @internal */
export const OPTIONS = {
  isolation: check.oneOf("read committed", "repeatable read", "serializable"),
};

/** @internal */
export function driverOf(database: unknown): Driver {
  const driver = DRIVERS.find((one) => one.accepts(Object(database)));
  if (driver) return driver;
  if (typeof Object(database).promise === "function") {
    throw wrongType("this is mysql2's callback API: pass what its promise() gives");
  }
  if (typeof Object(database).then === "function") {
    throw wrongType("the database is a promise: await it first");
  }
  const known = "a pool or connection of pg, mysql2/promise, better-sqlite3 or node:sqlite";
  throw check.expected("the database", known, database);
}
