/**
 * What a lock is for.
 *
 * - `correctness`: if the lock fails, data is damaged. Grants carry a token, for a fence to check.
 * - `efficiency`: if it fails, work is repeated. Grants carry none, so any store will do, Redis too.
 */
export type Purpose = "correctness" | "efficiency";

/** Ends a wait. */
export interface WaitOptions {
  /** Reject with `BUSY` after this many milliseconds. 0 does not wait. By default there is no limit. */
  wait?: number | undefined;
  /** Ends the wait, leaves the queue and rejects with the signal's reason. It never ends a grant. */
  signal?: AbortSignal | null | undefined;
}

/** How a lock is held. With neither option it is exclusive. Only exclusive grants enter a fence. */
export interface ModeOptions {
  /** Hold the lock beside other shared holders. */
  shared?: boolean | undefined;
  /** Hold one of this many permits, from 1 to 1,000. All contenders must give the same count. */
  permits?: number | undefined;
}

/** What all ways to hold a lock have in common. */
export interface LeaseOptions<P extends Purpose = Purpose> {
  /** By default `"correctness"`, and for `once` `"efficiency"`. */
  purpose?: P | undefined;
  /**
   * The lease: for how many milliseconds a holder that has died keeps the lock. From 100 ms to
   * 24 h; 30 s by default. It does not limit the work, since a native thread renews it.
   */
  ttl?: number | undefined;
  /** Keep everyone out for this many milliseconds, at most 60 s, if the grant ends without a release. */
  lockDelay?: number | undefined;
}

/** The options of `lock` and `withLock`. */
export interface LockOptions<P extends Purpose = Purpose>
  extends LeaseOptions<P>, ModeOptions, WaitOptions {
  /** End the grant after this many milliseconds, so that work that hangs does not keep the lock. */
  maxHold?: number | undefined;
  /** What this holder tells others, such as its address. Up to 1,024 bytes; `list` shows it. */
  value?: string | undefined;
}

/** One lock of a set: its name, or its name with a mode of its own. */
export type SetMember = string | ({ name: string } & ModeOptions);

/** A holder or waiter. Times are in milliseconds. What the store does not keep is `null`. */
export interface Contender {
  lock: string;
  /** `delaying` is a grant that ended without a release, whose `lockDelay` keeps everyone out. */
  state: "holding" | "waiting" | "delaying";
  mode: "exclusive" | "shared" | "permits";
  permits: number | null;
  /** The token that it has or will get. */
  token: bigint | null;
  /** What it tells others. */
  value: string | null;
  host: string | null;
  pid: number | null;
  /** The time since it asked for the lock. */
  age: number | null;
  /** The time since its grant. */
  heldFor: number | null;
  /** How long it stays if its lease is not renewed. */
  leaseLeft: number | null;
  /** What is left of its lock-delay. */
  delayLeft: number | null;
  /** Whether another tool made it, on a store that shares its keys with that tool. */
  foreign: boolean;
}
