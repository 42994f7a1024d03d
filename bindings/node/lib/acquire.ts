// From a caller's options to the library's request for a lock.

import * as check from "./check.js";
import { wrongType } from "./errors.js";
import type { ModeOptions } from "./types.js";

export const WAIT = { wait: check.limit, signal: check.signal };
export const LEASE = {
  purpose: check.oneOf("correctness", "efficiency"),
  ttl: check.millis,
  lockDelay: check.millis,
};
const MODE = { shared: check.flag, permits: check.count };
const HOLD = { ...LEASE, ...WAIT, value: check.text, maxHold: check.limit };
const LOCK = { ...HOLD, ...MODE };
const MEMBER = { name: check.text, ...MODE };
const ONCE = {
  every: (value: unknown, name: string): string | number =>
    typeof value === "number" ? check.millis(value, name) : check.text(value, name),
  cron: check.text,
  key: check.text,
  tz: check.text,
  keep: check.limit,
  onCrash: check.oneOf("retry", "skip"),
  attempts: check.count,
  force: check.flag,
  ...HOLD,
};

type HoldOptions = ReturnType<typeof check.options<typeof HOLD>>;

export interface Acquisition {
  request: unknown;
  signal: AbortSignal | undefined;
}

export function one(how: "one" | "detached", name: unknown, given: unknown): Acquisition {
  const options = check.options(given, LOCK);
  return acquisition({ [how]: named(name, options) }, options);
}

export function all(members: unknown, given: unknown): Acquisition {
  const options = check.options(given, LOCK);
  if (typeof members !== "object" || members === null || !(Symbol.iterator in members)) {
    throw check.expected("the locks", "an array of names", members);
  }
  const locks = Array.from(members as Iterable<unknown>, (member) => {
    if (typeof member !== "object" || member === null) return named(member, options);
    const own = check.options(member, MEMBER);
    return named(own.name, "shared" in own || "permits" in own ? own : options);
  });
  return acquisition({ all: locks }, options);
}

export function once(name: unknown, given: unknown): Acquisition {
  const options = check.options(given, ONCE);
  const { every, cron, key, tz, keep, attempts, onCrash, force = false } = options;
  if ([every, cron, key].filter((period) => period !== undefined).length !== 1) {
    throw wrongType("once needs exactly one of the options every, cron and key");
  }
  if (key === undefined && keep !== undefined) throw wrongType("keep goes only with key");
  if (key !== undefined && tz !== undefined) throw wrongType("tz goes only with every or cron");
  const when = typeof every === "number" ? { everyMillis: every } : { every, cron, key };
  const job = { when, tz, keep, attempts, force, skipOnCrash: onCrash === "skip" };
  return acquisition({ once: [named(name, {}), job] }, { purpose: "efficiency", ...options });
}

function named(name: unknown, { shared, permits }: ModeOptions): object {
  if (shared && permits !== undefined) throw wrongType("a lock is shared or has permits, not both");
  return { name: check.text(name, "the name"), shared, permits };
}

function acquisition(how: object, options: HoldOptions): Acquisition {
  const { purpose, wait, ttl, lockDelay, maxHold, value, signal } = options;
  const forEfficiency = purpose === "efficiency";
  const acquire = { how, forEfficiency, wait, ttl, lockDelay, maxHold, value };
  return { request: { acquire }, signal };
}
