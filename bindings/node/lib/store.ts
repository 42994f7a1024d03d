import * as acquire from "./acquire.js";
import * as check from "./check.js";
import * as decode from "./decode.js";
import type { Json } from "./decode.js";
import { Election, type ElectionOptions } from "./election.js";
import { FencepostError, wrongType } from "./errors.js";
import { Attempt, DetachedGrant, Grant, GrantSet } from "./grant.js";
import type { AttemptFields, GrantFields } from "./grant.js";
import { Hold } from "./hold.js";
import type { JobCheck, JobRecord, JobSummary, OnceOptions, Outcome, Period } from "./jobs.js";
import * as native from "./native.js";
import type { Contender, LockOptions, Purpose, SetMember } from "./types.js";
import { closedError, Waits } from "./waits.js";

interface Opened {
  name: string;
  isDefault: boolean;
}

interface Settled {
  reason: "done" | "skipped" | "superseded" | "exhausted";
  period: Json<Period>;
}

type Begun = { due: AttemptFields } | { settled: Settled };

const unreachableStores = new FinalizationRegistry<number>((id) => void native.call(id, "close"));

/**
 * Connects to a store, such as `postgres://HOST/DATABASE`, and sets it up at its first use.
 *
 * With no argument it is the store that the command would use: `FENCEPOST_STORE`, else the config
 * file's, else this user's own file. `undefined` is refused, since it is usually an unset variable.
 */
export async function open(...url: [] | [url: string | URL]): Promise<Store> {
  if (url.length > 1) throw wrongType("open takes only a URL; a store's options go in its query");
  // A worker thread's variables are a copy, which the library cannot see.
  const given = url.length
    ? check.pathOrUrl(url[0], "the store's URL")
    : process.env.FENCEPOST_STORE;
  const { id, reply } = native.start<Opened>(0, { open: given ?? null });
  return new Store(id, await reply);
}

/**
 * Where locks live. Open one and share it: all its locks use the same few connections. It keeps
 * the process alive only while a call is pending.
 */
export class Store {
  /** @internal */
  declare readonly isDefault: boolean;
  readonly #id: number;
  readonly #name: string;
  readonly #waits = new Waits();
  #closing?: Promise<void>;

  /** @internal */
  constructor(id: number, opened: Opened) {
    if (typeof id !== "number") throw wrongType("a store comes from `await open(url)`");
    this.#id = id;
    this.#name = opened.name;
    Object.defineProperty(this, "isDefault", { value: opened.isDefault });
    unreachableStores.register(this, id);
  }

  /**
   * Waits for a lock. It is not re-entrant: a caller that asks for a lock that it holds waits for itself.
   *
   * @example
   * await using grant = await store.lock("cert:shop", { wait: 5_000 });
   */
  async lock<P extends Purpose = "correctness">(
    name: string,
    options?: LockOptions<P>,
  ): Promise<Grant<P>> {
    check.noWork(arguments, "use withLock");
    const { id, value } = await this.#acquire<GrantFields>(acquire.one("one", name, options));
    return new Grant(this, value, new Hold(id));
  }

  /**
   * Holds a lock while `work` runs, and resolves to its result. If the lock was lost meanwhile, it
   * rejects with `LOST`. If `work` throws, that error comes back as it is.
   *
   * Nothing can stop `work` from outside, so pass `grant.signal` to what it waits for.
   */
  withLock<T>(name: string, work: (grant: Grant) => T): Promise<Awaited<T>>;
  withLock<T, P extends Purpose = "correctness">(
    name: string,
    options: LockOptions<P> | undefined,
    work: (grant: Grant<P>) => T,
  ): Promise<Awaited<T>>;
  async withLock(
    name: string,
    first: unknown,
    second?: (grant: Grant) => unknown,
  ): Promise<unknown> {
    const [options, work] = check.optionsAndWork(first, second);
    const { id, value } = await this.#acquire<GrantFields>(acquire.one("one", name, options));
    const hold = new Hold(id);
    return await hold.around(() => work(new Grant(this, value, hold)));
  }

  /** Waits for 1 to 1,000 locks, and holds all or none. Sets cannot deadlock with each other. */
  async lockAll<P extends Purpose = "correctness">(
    locks: readonly SetMember[] | ReadonlySet<SetMember>,
    options?: LockOptions<P>,
  ): Promise<GrantSet<P>> {
    check.noWork(arguments, "use withLocks");
    const { id, value } = await this.#acquire<GrantFields[]>(acquire.all(locks, options));
    return new GrantSet(this, value, new Hold(id));
  }

  /** Like `withLock`, for the locks of `lockAll`. */
  withLocks<T>(
    locks: readonly SetMember[] | ReadonlySet<SetMember>,
    work: (grants: GrantSet) => T,
  ): Promise<Awaited<T>>;
  withLocks<T, P extends Purpose = "correctness">(
    locks: readonly SetMember[] | ReadonlySet<SetMember>,
    options: LockOptions<P> | undefined,
    work: (grants: GrantSet<P>) => T,
  ): Promise<Awaited<T>>;
  async withLocks(
    locks: unknown,
    first: unknown,
    second?: (grants: GrantSet) => unknown,
  ): Promise<unknown> {
    const [options, work] = check.optionsAndWork(first, second);
    const { id, value } = await this.#acquire<GrantFields[]>(acquire.all(locks, options));
    const hold = new Hold(id);
    return await hold.around(() => work(new GrantSet(this, value, hold)));
  }

  /** Describes an election. Nothing is sent yet. */
  election<P extends Purpose = "correctness">(
    name: string,
    options?: ElectionOptions<P>,
  ): Election<P> {
    return new Election(this, name, options);
  }

  /**
   * Runs `work` once for the current period, however many hosts start it. During another's attempt
   * it waits, and takes over if that one fails. If `work` throws, the period stays due.
   *
   * It is not exactly once: after a crash in mid-job, `onCrash` chooses between a repeat and a loss.
   *
   * @example
   * await store.once("report", { every: "week" }, (attempt) => send(attempt.idempotencyKey));
   */
  async once<T, P extends Purpose = "efficiency">(
    job: string,
    options: OnceOptions<P>,
    work: (attempt: Attempt<P>) => T,
  ): Promise<Outcome<Awaited<T>>> {
    const { request, signal } = acquire.once(job, options);
    check.callback(work, "the last argument");
    this.requireNamed("once");
    const undo = async (id: number, begun: Begun): Promise<unknown> =>
      "due" in begun && new Hold(id).end("notStarted");
    const { id, value: begun } = await this.waits.run(this.#id, request, signal, undo);
    if ("settled" in begun) return notRun(job, begun.settled);
    const hold = new Hold(id);
    const attempt = new Attempt<P>(this, begun.due, hold);
    return { ran: true, value: await hold.around(() => work(attempt)), period: attempt.period };
  }

  /** Acquires a lock for no process: nothing renews it, and an exit does not release it. */
  async acquireDetached<P extends Purpose = "correctness">(
    name: string,
    options?: Omit<LockOptions<P>, "maxHold">,
  ): Promise<DetachedGrant<P>> {
    check.noWork(arguments, "await the grant");
    const { request, signal } = acquire.one("detached", name, options);
    const undo = (_: number, { handle }: GrantFields & { handle: string }): Promise<unknown> =>
      native.call(this.#id, { release: handle });
    const { value } = await this.waits.run(this.#id, request, signal, undo);
    return new DetachedGrant(this, value);
  }

  /** Starts the lease of a detached grant afresh. Rejects with `LOST` if the grant had ended. */
  async renew(handle: string): Promise<void> {
    await this.call({ renew: check.text(handle, "the handle") });
  }

  /** Releases a detached grant. Rejects with `LOST` if it had ended, and never touches a newer one. */
  async release(handle: string): Promise<void> {
    await this.call({ release: check.text(handle, "the handle") });
  }

  /** The holders and waiters of the locks whose names start with `prefix`, in queue order. */
  async list(prefix = ""): Promise<Contender[]> {
    const list = check.text(prefix, "the prefix");
    return (await this.call<Json<Contender>[]>({ list })).map(decode.withToken);
  }

  /**
   * Ends the grants of a lock, or only the one with `token`, and returns them. The lock passes on
   * at once, while the old holder learns of it with its next renewal.
   */
  async revoke(name: string, options?: { token: bigint }): Promise<Contender[]> {
    const revoke = [check.text(name, "the name"), only(options, "token", check.token)];
    return (await this.call<Json<Contender>[]>({ revoke })).map(decode.withToken);
  }

  /** Asks whether the grant with this sequencer is still held. That is weaker than a fence. */
  async check(sequencer: string): Promise<boolean> {
    return this.call({ check: check.text(sequencer, "the sequencer") });
  }

  /** The latest attempt at a job, or at one of its keys. */
  async job(name: string, options?: { key: string }): Promise<JobRecord | null> {
    const job = [check.text(name, "the name"), only(options, "key", check.text)];
    const record = await this.call<Json<JobRecord> | null>({ job });
    return record && decode.jobRecord(record);
  }

  /** The jobs whose names start with `prefix`, by name. */
  async jobs(prefix = ""): Promise<JobSummary[]> {
    const jobs = check.text(prefix, "the prefix");
    return (await this.call<Json<JobSummary>[]>({ jobs })).map(decode.jobSummary);
  }

  /** A job's latest attempts, newest first. */
  async jobHistory(name: string): Promise<JobRecord[]> {
    const jobHistory = check.text(name, "the name");
    return (await this.call<Json<JobRecord>[]>({ jobHistory })).map(decode.jobRecord);
  }

  /** For monitoring: whether the latest period that began over `grace` milliseconds ago is done. */
  async checkJob(name: string, options?: { grace?: number | undefined }): Promise<JobCheck> {
    const { grace = 0 } = check.options(options, { grace: check.millis });
    return this.call({ checkJob: [check.text(name, "the name"), grace] });
  }

  /** Forgets a job, or one of its keys, so that it runs again. Says whether there was a record. */
  async clearJob(name: string, options?: { key: string }): Promise<boolean> {
    return this.call({
      clearJob: [check.text(name, "the name"), only(options, "key", check.text)],
    });
  }

  /**
   * Rejects pending waits and later calls with `CLOSED`. Held locks stay held, since their work
   * may be running, and the connections close after the last release. An exit needs no `close`.
   */
  close(): Promise<void> {
    return (this.#closing ??= this.#waits.stopAll().then(async () => {
      await native.call(this.#id, "close");
    }));
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  /** Names the store and its endpoint, without secrets. */
  toString(): string {
    return this.#name;
  }

  /** @internal */
  get waits(): Waits {
    if (this.#closing) throw closedError();
    return this.#waits;
  }

  /** @internal */
  start<T>(request: unknown): native.Call<T> {
    if (this.#closing) throw closedError();
    return native.start(this.#id, request);
  }

  /** @internal */
  call<T>(request: unknown): Promise<T> {
    return this.start<T>(request).reply;
  }

  /** @internal */
  requireNamed(what: string): void {
    if (!this.isDefault) return;
    throw wrongType(
      `${what} has no default store, since other hosts could not share this user's own file\n` +
        '  pass a URL to open(), or set FENCEPOST_STORE; for one user on one host, "embedded" will do',
    );
  }

  #acquire<T>({ request, signal }: acquire.Acquisition): Promise<{ id: number; value: T }> {
    return this.waits.run<T>(this.#id, request, signal, (id) => new Hold(id).end("notStarted"));
  }
}

/** An option that narrows a call. As `undefined` it would widen the call to everything, so that is refused. */
function only(options: unknown, name: string, checkValue: check.Check<string>): string | null {
  const value = check.options(options, { [name]: checkValue })[name];
  return name in Object(options) ? checkValue(value, name) : null;
}

function notRun(job: string, { reason, period }: Settled): Outcome<never> {
  if (reason !== "exhausted") return { ran: false, reason, period: decode.period(period) };
  throw new FencepostError(
    "EXHAUSTED",
    `job ${JSON.stringify(job)} has used up its attempts for this period\n` +
      "  nothing was run; { force: true } runs it again",
  );
}
