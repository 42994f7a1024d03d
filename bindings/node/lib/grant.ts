import * as check from "./check.js";
import * as decode from "./decode.js";
import { wrongType } from "./errors.js";
import { Fence, type Entered } from "./fence.js";
import type { Hold } from "./hold.js";
import type { Period } from "./jobs.js";
import * as sql from "./sql/index.js";
import type { Database, TransactionOptions, Work } from "./sql/index.js";
import type { Store } from "./store.js";
import type { Purpose } from "./types.js";

/** @internal */
export interface GrantFields {
  lock: string;
  ttl: number;
  token: string | null;
  sequencer: string | null;
}

/** @internal */
export interface AttemptFields extends GrantFields {
  number: number;
  period: decode.Json<Period>;
  idempotencyKey: string;
  followsCrash: boolean;
}

/** One period of holding a lock, and what it can do at a fence. */
export class GrantBase<P extends Purpose = "correctness"> {
  /** The name of the lock. */
  readonly lock: string;
  /** Higher than that of every earlier exclusive grant. A lock for efficiency has none. */
  readonly token: P extends "correctness" ? bigint : undefined;
  /** What to show to a fence, or to pass to another process that does. */
  readonly sequencer: P extends "correctness" ? string : undefined;
  /** The lease in milliseconds, which a server may have made longer or shorter than asked. */
  readonly ttl: number;
  readonly #store: Store;
  #databases?: WeakSet<object>;

  /** @internal */
  constructor(store: Store, { lock, token, sequencer, ttl }: GrantFields) {
    this.lock = lock;
    this.token = (token === null ? undefined : BigInt(token)) as this["token"];
    this.sequencer = (sequencer ?? undefined) as this["sequencer"];
    this.ttl = ttl;
    this.#store = store;
  }

  /**
   * Enters the fence of a path or URL. From then on, no write of an earlier holder lands there, so
   * enter before reading. Rejects with `STALE` if a newer grant has entered.
   *
   * @example
   * const file = await grant.enter("cert.pem");
   * await file.write("the new certificate");
   */
  enter(this: GrantBase, target: string | URL): Promise<Entered>;
  /** Enters a database's fence through your own pool or client, to read outside a `transaction`. */
  enter<C>(this: GrantBase, database: Database<C>): Promise<void>;
  async enter(target: unknown): Promise<Entered | void> {
    const sequencer = this.#requireSequencer();
    if (typeof target !== "object" || target === null || target instanceof URL) {
      return new Fence(target).enterFrom(sequencer, this.#store.isDefault);
    }
    const driver = sql.driverOf(target);
    if (!driver.isLocal) this.#store.requireNamed("a fence on the network");
    await driver.enter(target, sequencer);
    (this.#databases ??= new WeakSet()).add(target);
  }

  /**
   * Runs `work` in a fenced transaction on your own pool or connection, having entered the
   * fence. It commits if `work` succeeds, and rolls back if not. Nothing stays on the connection.
   * On SQLite, `work` must not be async.
   *
   * Rejects with `STALE` if a newer grant has entered, and with `OUTCOME_UNKNOWN` if the
   * connection broke during the commit.
   *
   * @example
   * await grant.transaction(pool, (db) => db.query("UPDATE certs SET cert = $1", [cert]));
   */
  transaction<C, T>(this: GrantBase, database: Database<C>, work: Work<C, T>): Promise<Awaited<T>>;
  transaction<C, T>(
    this: GrantBase,
    database: Database<C>,
    options: TransactionOptions,
    work: Work<C, T>,
  ): Promise<Awaited<T>>;
  transaction(database: unknown, first: unknown, second?: Work): Promise<unknown> {
    return transaction([this as GrantBase], database, first, second);
  }

  /** @internal */
  hasEntered(database: object): boolean {
    return this.#databases?.has(database) ?? false;
  }

  /** JSON has no bigint, so the token is a string there. */
  toJSON(): object {
    return { ...this, token: this.token?.toString() };
  }

  #requireSequencer(): string {
    if (this.sequencer !== undefined) return this.sequencer;
    throw wrongType(
      'a lock for efficiency has no token to fence with: ask for { purpose: "correctness" }',
    );
  }
}

/** A grant whose lease this process renews. */
export class HeldGrant<P extends Purpose = "correctness"> extends GrantBase<P> {
  readonly #hold: Hold;

  /** @internal */
  constructor(store: Store, fields: GrantFields, hold: Hold) {
    super(store, fields);
    this.#hold = hold;
  }

  /** Aborts when the lock is lost, with a `LOST` error as its reason. A release does not abort it. */
  get signal(): AbortSignal {
    return this.#hold.signal;
  }

  /**
   * Whether the lock is held, as far as this process knows. It reads the clock, so it is right
   * after a pause. But a pause can also come after it: only a fence makes a write safe.
   */
  isHeld(): boolean {
    return this.remaining() > 0;
  }

  /** For how many milliseconds the lock stays held if no further renewal gets through. */
  remaining(): number {
    return this.#hold.remaining();
  }
}

/** A held lock. It stays held until it is released or its thread ends, even if nothing refers to it. */
export class Grant<P extends Purpose = "correctness"> extends HeldGrant<P> {
  readonly #hold: Hold;

  /** @internal */
  constructor(store: Store, fields: GrantFields, hold: Hold) {
    super(store, fields, hold);
    this.#hold = hold;
  }

  /**
   * Releases the lock. Rejects with `LOST` if it was not held to the end, and with
   * `OUTCOME_UNKNOWN` if the store does not confirm that it was. A second call does nothing.
   */
  release(): Promise<void> {
    return this.#hold.end("succeeded");
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.release();
  }
}

/** Locks that are held together. To lose one is to lose the set. */
export class GrantSet<P extends Purpose = "correctness"> {
  /** One for each lock, in the order of their names. */
  readonly grants: readonly HeldGrant<P>[];
  readonly #hold: Hold;

  /** @internal */
  constructor(store: Store, fields: GrantFields[], hold: Hold) {
    this.grants = fields.map((one) => new HeldGrant(store, one, hold));
    this.#hold = hold;
  }

  /** The grant of the lock with this name. */
  get(lock: string): HeldGrant<P> | undefined {
    return this.grants.find((grant) => grant.lock === lock);
  }

  /** Aborts when any of the locks is lost. */
  get signal(): AbortSignal {
    return this.#hold.signal;
  }

  /** Whether all the locks are held, as far as this process knows. */
  isHeld(): boolean {
    return this.#hold.remaining() > 0;
  }

  /** Like a grant's `transaction`, fenced by all the locks, which must be exclusive. */
  transaction<C, T>(this: GrantSet, database: Database<C>, work: Work<C, T>): Promise<Awaited<T>>;
  transaction<C, T>(
    this: GrantSet,
    database: Database<C>,
    options: TransactionOptions,
    work: Work<C, T>,
  ): Promise<Awaited<T>>;
  transaction(database: unknown, first: unknown, second?: Work): Promise<unknown> {
    return transaction(this.grants as readonly GrantBase[], database, first, second);
  }

  /** Releases all the locks, and rejects as a grant's `release` does. */
  release(): Promise<void> {
    return this.#hold.end("succeeded");
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.release();
  }
}

/** One run of a job, which holds the lock of the job's name. */
export class Attempt<P extends Purpose = "efficiency"> extends HeldGrant<P> {
  /** What this is an attempt at. */
  readonly period: Period;
  /** Which attempt at this period it is, from 1. */
  readonly number: number;
  /** 32 hex digits, the same for every attempt at this job and period. Pass them to whatever can spot a repeat. */
  readonly idempotencyKey: string;
  /** Whether the attempt before this one crashed, so that some of its effects may have happened. */
  readonly followsCrash: boolean;

  /** @internal */
  constructor(store: Store, fields: AttemptFields, hold: Hold) {
    super(store, fields, hold);
    this.period = decode.period(fields.period);
    this.number = fields.number;
    this.idempotencyKey = fields.idempotencyKey;
    this.followsCrash = fields.followsCrash;
  }
}

/** A grant that no process renews. It ends after its `ttl`. */
export class DetachedGrant<P extends Purpose = "correctness"> extends GrantBase<P> {
  /** What a store's `renew` and `release` take, in any process, and the commands of those names. */
  readonly handle: string;

  /** @internal */
  constructor(store: Store, fields: GrantFields & { handle: string }) {
    super(store, fields);
    this.handle = fields.handle;
  }
}

async function transaction(
  grants: readonly GrantBase[],
  database: unknown,
  first: unknown,
  second: Work | undefined,
): Promise<unknown> {
  const driver = sql.driverOf(database);
  const [given, work] = check.optionsAndWork(first, second);
  const options = check.options(given, sql.OPTIONS);
  for (const grant of grants) {
    if (!grant.hasEntered(database as object)) await grant.enter(database as Database<unknown>);
  }
  const sequencers = grants.map((grant) => grant.sequencer);
  return driver.transaction(database as object, sequencers, options, work);
}
