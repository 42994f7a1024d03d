// The driver for node-postgres. A sequencer comes from the library, and its alphabet needs no quoting.

import { FencepostError } from "../errors.js";
import { alreadyInTransaction, fromFence, noFence, unconfirmedCommit } from "./errors.js";
import type { Driver } from "./index.js";

interface PgClient {
  query(sql: string): Promise<{ command: string; rows: unknown[] }>;
  escapeLiteral(text: string): string;
  on(event: "error", listener: (error: Error) => void): unknown;
  removeListener(event: "error", listener: (error: Error) => void): unknown;
}

interface PgPool<C> {
  totalCount: number;
  connect(): Promise<C>;
  // Inference matches overloads from the last, so this one has to be here too.
  connect(callback: never): void;
}

export type PgDatabase<C> = PgPool<C> | (C & { escapeLiteral(text: string): string });

interface PgError extends Error {
  code?: string;
  severity?: string;
  detail?: string;
  hint?: string;
}

/** A connection for the length of one transaction. */
interface Session {
  client: PgClient;
  isBroken: boolean;
}

const NO_SUCH_SCHEMA = "3F000";

const clientsInUse = new WeakSet<object>();

/** @internal */
export const postgres: Driver = {
  isLocal: false,

  accepts: (database) => isPool(database) || "escapeLiteral" in database,

  async enter(database, sequencer) {
    const sql = `BEGIN ISOLATION LEVEL READ COMMITTED; SELECT fencepost.enter('${sequencer}'); COMMIT`;
    try {
      await borrow(database, ({ client }) => client.query(sql));
    } catch (error) {
      throw (error as PgError).code === NO_SUCH_SCHEMA ? noFence(error) : explain(error);
    }
  },

  async transaction(database, sequencers, { isolation }, work) {
    const present = sequencers.map((one) => `SELECT fencepost.present('${one}')`).join("; ");
    const begin = `BEGIN${isolation ? ` ISOLATION LEVEL ${isolation}` : ""}; ${present}`;
    let uncommitted: Session | undefined;
    try {
      return await borrow(database, async (session) => {
        uncommitted = session;
        await session.client.query(begin);
        const value = await work(session.client);
        if (!session.isBroken) uncommitted = undefined;
        await commit(session);
        return value;
      });
    } catch (error) {
      // A successor that enters ends the connection of a holder that is paused in a transaction.
      if (uncommitted?.isBroken && isPool(database)) await failIfStale(database, present);
      throw explain(error);
    }
  },
};

function isPool(database: object): database is PgPool<PgClient & { release(end: boolean): void }> {
  return "totalCount" in database && "connect" in database;
}

/** Lends `use` a connection, and leaves it outside any transaction. */
async function borrow<T>(database: object, use: (session: Session) => Promise<T>): Promise<T> {
  const pooled = isPool(database) ? await database.connect() : undefined;
  const client = pooled ?? (database as PgClient);
  if (clientsInUse.has(client)) throw alreadyInTransaction();
  clientsInUse.add(client);
  const session = { client, isBroken: false };
  // Without a listener, a connection that ends between two queries would end the process.
  const onError = (): void => void (session.isBroken = true);
  client.on("error", onError);
  try {
    if (!pooled) await requireIdle(client);
    return await use(session).catch(async (error: unknown) => {
      await client.query("ROLLBACK").catch(onError);
      throw error;
    });
  } finally {
    clientsInUse.delete(client);
    // A broken connection can report its end more than once.
    if (!session.isBroken) client.removeListener("error", onError);
    pooled?.release(session.isBroken);
  }
}

/** Our COMMIT would commit the caller's open transaction, whose earlier reads were not fenced. */
async function requireIdle(client: PgClient): Promise<void> {
  const { rows } = await client.query("SELECT WHERE now() <> statement_timestamp()");
  if (rows.length > 0) throw alreadyInTransaction();
}

async function commit(session: Session): Promise<void> {
  const wasBroken = session.isBroken;
  const { command } = await session.client.query("COMMIT").catch((cause: PgError) => {
    // Class 08 is a pooler's report of a lost server.
    const isRefusal = /^(?!08|57P)[0-9A-Z]{5}$/.test(cause.code ?? "") && "severity" in cause;
    throw wasBroken || isRefusal ? cause : unconfirmedCommit(cause);
  });
  if (command !== "COMMIT") {
    const message = "the transaction was rolled back, since one of its statements had failed";
    throw new FencepostError("REFUSED", `${message}\n  nothing was written`);
  }
}

async function failIfStale(pool: object, present: string): Promise<void> {
  await borrow(pool, ({ client }) => client.query(present)).catch((error: PgError) => {
    if (error.code === "ZF001") throw explain(error);
  });
}

function explain(error: unknown): unknown {
  const { code, message, detail, hint } = Object(error) as PgError;
  const lines = [message, detail, hint].filter((text) => typeof text === "string");
  return fromFence(code, lines.join("\n").replaceAll("\n", "\n  "), error);
}
