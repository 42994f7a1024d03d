// Fenced transactions on the caller's own database client. Each client library has one `Driver`.

import * as check from "../check.js";
import { postgres, type PgDatabase } from "./postgres.js";

/** A `Pool` or `Client` of node-postgres. `C` is the connection that a transaction gets. */
export type Database<C> = PgDatabase<C>;

/** What runs in a transaction. It must use `connection`, and must not commit or roll back. */
export type Work<C = unknown, T = unknown> = (connection: C) => T;

/** The levels of standard SQL that a fence supports. */
export type IsolationLevel = "read committed" | "repeatable read" | "serializable";

/** The options of a fenced transaction. */
export interface TransactionOptions {
  /** By default the connection's. */
  isolation?: IsolationLevel | undefined;
}

/** @internal */
export interface Driver {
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

const DRIVERS: Driver[] = [postgres];

/** @internal */
export const OPTIONS = {
  isolation: check.oneOf("read committed", "repeatable read", "serializable"),
};

/** @internal */
export function driverOf(database: unknown): Driver {
  const driver = DRIVERS.find((one) => one.accepts(Object(database)));
  if (!driver) throw check.expected("the database", "a Pool or Client of node-postgres", database);
  return driver;
}
