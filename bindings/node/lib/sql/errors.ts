// The errors that all drivers share.

import { FencepostError, fromNative, wrongType, type NativeError } from "../errors.js";

const CODES = new Map<string | undefined, NativeError["code"]>([
  ["ZF001", "STALE"],
  ["ZF002", "REFUSED"],
  ["ZF003", "INVALID_INPUT"],
  ["ZF004", "UNREACHABLE"],
  ["ZF005", "UNFIT"],
]);

/** This package's error if `sqlState` is one of the fence's own, and else `cause` as it is. */
export function fromFence(sqlState: string | undefined, message: string, cause: unknown): unknown {
  const code = CODES.get(sqlState);
  return code ? Object.assign(fromNative({ code, message }), { cause }) : cause;
}

export function noFence(cause: unknown): FencepostError {
  const message = "this database has no fence\n  check its name, or guard a table first";
  return new FencepostError("UNFIT", message, { cause });
}

export function alreadyInTransaction(): TypeError {
  return wrongType("this connection is already in a transaction\n  end that first");
}

export function unconfirmedCommit(cause: Error): FencepostError {
  const message = `the commit was not confirmed: ${cause.message}`;
  return new FencepostError("OUTCOME_UNKNOWN", message, { cause });
}

export function endedEarly(): FencepostError {
  return new FencepostError(
    "OUTCOME_UNKNOWN",
    "the transaction ended before its function did, so only some of its statements may have landed\n" +
      "  look for a COMMIT, a change of schema, or an error that was caught",
  );
}
