/**
 * What went wrong, in the terms that a caller acts on.
 *
 * - `BUSY`: someone else holds the lock. Nothing is held.
 * - `LOST`: the grant ended early. Any part of the work may have been done.
 * - `STALE`: a newer grant has entered the fence. Nothing was written.
 * - `REFUSED`: the fence turned the grant down for another reason. Nothing was written.
 * - `UNREACHABLE`: the store or fence did not answer.
 * - `DENIED`: it rejected the credentials or their rights.
 * - `OUTCOME_UNKNOWN`: the request may or may not have taken effect.
 * - `UNFIT`: the store or fence cannot do this, or its data is damaged or too new.
 * - `IO`, `NOT_FOUND`: a file cannot be read or written, or no store is there.
 * - `EXHAUSTED`: a job has used up its `attempts` for this period.
 * - `CLOSED`: the store was closed.
 *
 * A wrong argument is a `TypeError` or `RangeError` whose `code` is `INVALID_INPUT`.
 */
export type ErrorCode =
  | "BUSY"
  | "LOST"
  | "STALE"
  | "REFUSED"
  | "UNREACHABLE"
  | "DENIED"
  | "OUTCOME_UNKNOWN"
  | "UNFIT"
  | "IO"
  | "NOT_FOUND"
  | "EXHAUSTED"
  | "CLOSED";

/** An error from a lock, a store or a fence. Test its `code`; the message is for people. */
export class FencepostError extends Error {
  readonly code: ErrorCode;

  constructor(code: ErrorCode, message: string, options?: { cause?: unknown }) {
    super(message, options);
    this.code = code;
  }

  static {
    this.prototype.name = "FencepostError";
  }
}

/** @internal */
export interface NativeError {
  code: ErrorCode | "INVALID_INPUT";
  message: string;
}

/** @internal */
export function wrongType(message: string): TypeError {
  return Object.assign(new TypeError(message), { code: "INVALID_INPUT" });
}

/** @internal */
export function outOfRange(message: string): RangeError {
  return Object.assign(new RangeError(message), { code: "INVALID_INPUT" });
}

/** @internal */
export function fromNative({ code, message }: NativeError): Error {
  const text = message.replace(
    "`--for efficiency`, or `for_efficiency()`",
    '{ purpose: "efficiency" }',
  );
  return code === "INVALID_INPUT" ? outOfRange(text) : new FencepostError(code, text);
}
