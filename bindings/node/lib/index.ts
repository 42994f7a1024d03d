/// <reference lib="esnext.disposable" preserve="true" />

export { open, Store } from "./store.js";
export { FencepostError, type ErrorCode } from "./errors.js";
export { fence } from "./fence.js";
export type {
  Entered,
  Fence,
  GuardOptions,
  Mark,
  Statement,
  TableGuard,
  WriteOptions,
} from "./fence.js";
export type { Election, ElectionOptions } from "./election.js";
export type { Attempt, DetachedGrant, Grant, GrantSet, HeldGrant } from "./grant.js";
export type { Database, IsolationLevel, TransactionOptions, Work } from "./sql/index.js";
export type * from "./jobs.js";
export type * from "./types.js";
