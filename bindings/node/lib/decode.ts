// Gives the fields of the library's replies the types that JSON lacks.

import { fromNative, type FencepostError, type NativeError } from "./errors.js";
import type { JobRecord, JobSummary, Period } from "./jobs.js";

type JsonField<T> = T extends bigint
  ? string
  : T extends Date
    ? number
    : T extends FencepostError
      ? NativeError
      : T extends object
        ? Json<T>
        : T;

/** `T` as src/view.rs writes it. */
export type Json<T> = { [K in keyof T]: JsonField<T[K]> };

export function withToken<T extends { token: string | null }>(
  json: T,
): Omit<T, "token"> & { token: bigint | null } {
  return { ...json, token: json.token === null ? null : BigInt(json.token) };
}

export function period(json: Json<Period>): Period {
  return { ...json, start: date(json.start), end: date(json.end) };
}

export function jobRecord(json: Json<JobRecord>): JobRecord {
  const [started, updated] = [date(json.started), new Date(json.updated)];
  return { ...json, period: period(json.period), started, updated };
}

export function jobSummary({ job, latest, lastSuccess, error }: Json<JobSummary>): JobSummary {
  return {
    job,
    latest: latest && jobRecord(latest),
    lastSuccess: lastSuccess && jobRecord(lastSuccess),
    error: error && (fromNative(error) as FencepostError),
  };
}

function date(millis: number | null): Date | null {
  return millis === null ? null : new Date(millis);
}
