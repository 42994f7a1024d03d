import { LEASE, WAIT } from "./acquire.js";
import * as check from "./check.js";
import * as decode from "./decode.js";
import type { Grant } from "./grant.js";
import * as native from "./native.js";
import type { Store } from "./store.js";
import type { Contender, LeaseOptions, Purpose, WaitOptions } from "./types.js";

/** The options of `election`. */
export type ElectionOptions<P extends Purpose = Purpose> = LeaseOptions<P>;

type Leader = decode.Json<Contender> | null;

/**
 * An election. The leader is the exclusive holder of the lock with the same name, so
 * `fencepost run LOCK --value TEXT` is a candidate too.
 *
 * A leader can be paused and replaced without knowing it, so fence its writes.
 */
export class Election<P extends Purpose = "correctness"> {
  readonly name: string;
  readonly #store: Store;
  readonly #options: LeaseOptions<P>;

  /** @internal */
  constructor(store: Store, name: unknown, options: unknown) {
    this.name = check.text(name, "the name");
    this.#store = store;
    this.#options = check.options(options, LEASE) as LeaseOptions<P>;
  }

  /** Waits to become the leader, and then advertises `value`. Release the grant to resign. */
  async campaign(value: string, options?: WaitOptions): Promise<Grant<P>> {
    check.noWork(arguments, "await the grant");
    const own = { value: check.text(value, "the value"), ...check.options(options, WAIT) };
    return this.#store.lock(this.name, { ...this.#options, ...own });
  }

  /** Who leads now, or `null`. The answer can be out of date by the time it arrives. */
  async leader(): Promise<Contender | null> {
    const leader = await this.#store.call<Leader>({ leader: this.name });
    return leader && decode.withToken(leader);
  }

  /**
   * Yields who leads: at once, and then at each change. It never yields an older leader after a
   * newer one, and can miss a very short term. The signal ends it by throwing its reason.
   *
   * @example
   * for await (const leader of election.observe()) console.log(leader?.value ?? "no one leads");
   */
  async *observe(
    options?: Pick<WaitOptions, "signal">,
  ): AsyncGenerator<Contender | null, void, undefined> {
    const { signal } = check.options(options, { signal: check.signal });
    const { id, reply } = this.#store.start({ observe: this.name });
    await reply;
    try {
      for (;;) {
        const { value } = await this.#store.waits.run<Leader>(id, "nextLeader", signal);
        yield value && decode.withToken(value);
      }
    } finally {
      await native.call(id, "close");
    }
  }
}
