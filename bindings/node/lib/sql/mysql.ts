// The driver for mysql2's promise API. A sequencer comes from the library, and its alphabet needs no quoting.

import {
  alreadyInTransaction,
  endedEarly,
  fromFence,
  noFence,
  unconfirmedCommit,
} from "./errors.js";
import type { Driver } from "./index.js";

interface Connection {
  /** The connection that the promise API wraps. */
  connection: NodeJS.EventEmitter;
  query(sql: string): Promise<[{ serverStatus: number }, unknown]>;
  release(): void;
  destroy(): void;
}

interface Pool<C> {
  getConnection(): Promise<C>;
}

export type MysqlDatabase<C> = Pool<C> | (C & { beginTransaction(): Promise<void> });

interface MysqlError extends Error {
  errno?: number;
  sqlState?: string;
}

const IN_TRANSACTION = 1;
const NO_SUCH_PROCEDURE = 1305;
/** After these, the server has certainly not committed: a lock wait's timeout, and a deadlock. */
const ROLLED_BACK = [1205, 1213];
const FORGET = "SET @fencepost_sequencer = NULL";

const inUse = new WeakSet<object>();
const broken = new WeakSet<object>();

/** @internal */
export const mysql: Driver = {
  isLocal: false,

  // Only the promise API's objects have `Promise`.
  accepts: (database) =>
    "Promise" in database && ("pool" in database || "beginTransaction" in database),

  async enter(database, sequencer) {
    await borrow(database, (db) => db.query(`CALL fencepost_enter('${sequencer}')`)).catch(
      (error: MysqlError) => {
        throw error.errno === NO_SUCH_PROCEDURE ? noFence(error) : explain(error);
      },
    );
  },

  async transaction(database, sequencers, { isolation }, work) {
    const begin = async (db: Connection): Promise<void> => {
      if (isolation) await db.query(`SET TRANSACTION ISOLATION LEVEL ${isolation}`);
      await db.query("START TRANSACTION");
      for (const one of sequencers) await db.query(`CALL fencepost_present('${one}')`);
    };
    let uncommitted: Connection | undefined;
    try {
      return await borrow(database, async (db) => {
        uncommitted = db;
        await begin(db);
        const value = await work(db);
        if (!(await isInTransactionAfter(db, FORGET))) throw endedEarly();
        uncommitted = undefined;
        await db.query("COMMIT").catch((cause: MysqlError) => {
          throw ROLLED_BACK.includes(cause.errno ?? 0) ? cause : unconfirmedCommit(cause);
        });
        return value;
      });
    } catch (error) {
      // A successor that enters ends the connection of a holder that is paused in a transaction.
      if (uncommitted && broken.has(uncommitted.connection) && isPool(database)) {
        await borrow(database, (db) => begin(db).then(() => reset(db))).catch(
          (cause: MysqlError) => {
            if (cause.sqlState === "ZF001") throw explain(cause);
          },
        );
      }
      throw explain(error);
    }
  },
};

function isPool(database: object): database is Pool<Connection> {
  return "getConnection" in database;
}

/** Lends `use` a connection that is outside any transaction, and resets it if `use` fails. */
async function borrow<T>(database: object, use: (db: Connection) => Promise<T>): Promise<T> {
  const pooled = isPool(database) ? await database.getConnection() : undefined;
  const db = pooled ?? (database as Connection);
  const { connection } = db;
  if (inUse.has(connection)) throw alreadyInTransaction();
  inUse.add(connection);
  // Without a listener, a connection that ends between two queries would end the process.
  const onError = (): void => void broken.add(connection);
  connection.on("error", onError);
  try {
    // START TRANSACTION would commit an open one.
    if (await isInTransactionAfter(db, "DO 0")) {
      // Someone gave it back to the pool like that, and it would fail every later borrower.
      if (pooled) onError();
      throw alreadyInTransaction();
    }
    return await use(db).catch(async (error: unknown) => {
      await reset(db).catch(onError);
      throw error;
    });
  } finally {
    inUse.delete(connection);
    if (broken.has(connection)) {
      // It may still present the sequencer.
      db.destroy();
    } else {
      connection.removeListener("error", onError);
      pooled?.release();
    }
  }
}

/** A rollback keeps the variable. */
async function reset(db: Connection): Promise<void> {
  await db.query("ROLLBACK");
  await db.query(FORGET);
}

async function isInTransactionAfter(db: Connection, sql: string): Promise<boolean> {
  const [{ serverStatus }] = await db.query(sql);
  return (serverStatus & IN_TRANSACTION) !== 0;
}

function explain(error: unknown): unknown {
  const { sqlState, message } = Object(error) as MysqlError;
  return fromFence(sqlState, message, error);
}
