import type { FencepostError } from "./errors.js";
import type { LockOptions, Purpose } from "./types.js";

/** The options of `once`. Give exactly one of `every`, `cron` and `key`. */
export interface OnceOptions<P extends Purpose = Purpose> extends Omit<
  LockOptions<P>,
  "shared" | "permits"
> {
  /** `"minute"`, `"hour"`, `"day"`, `"week"`, `"month"`, a length such as `"15m"`, or milliseconds. */
  every?: string | number | undefined;
  /** A period runs from one firing of this cron expression to the next. */
  cron?: string | undefined;
  /** A name of your own for the period, such as a release's version. */
  key?: string | undefined;
  /** The time zone of `every` or `cron`. By default that of the job's last run, else the host's. */
  tz?: string | undefined;
  /** Forget the `key` after this many milliseconds. By default it stays until `clearJob`. */
  keep?: number | undefined;
  /** After a crash in mid-job, `"retry"` (the default) may repeat its effects, and `"skip"` may lose them. */
  onCrash?: "retry" | "skip" | undefined;
  /** After this many failures or crashes in a period, later starts reject with `EXHAUSTED`. */
  attempts?: number | undefined;
  /** Run even if the period is done. */
  force?: boolean | undefined;
}

/** A span of time in a zone, or a key. What does not apply is `null`. */
export interface Period {
  start: Date | null;
  end: Date | null;
  zone: string | null;
  key: string | null;
}

/**
 * What `once` did. If the work did not run, the period is `done`, or was `skipped` after a crash,
 * or the job has moved on to a later one, which has `superseded` it.
 */
export type Outcome<T> =
  | { ran: true; value: T; period: Period }
  | { ran: false; reason: "done" | "skipped" | "superseded"; period: Period };

/** One attempt at a job. Its times are by the clock of the host that ran it. */
export interface JobRecord {
  /** An attempt that is `started` and not `running` has crashed. */
  state: "started" | "done" | "failed" | "skipped";
  running: boolean;
  period: Period;
  /** Which attempt at this period it was, from 1. */
  number: number;
  host: string;
  pid: number;
  started: Date | null;
  updated: Date;
  /** In milliseconds. */
  duration: number | null;
  /** Of a command that `fencepost once` ran. */
  exitCode: number | null;
}

/** A job, from `jobs`. */
export interface JobSummary {
  job: string;
  /** `null` if the record is damaged or too new, which `error` then says. */
  latest: JobRecord | null;
  lastSuccess: JobRecord | null;
  error: FencepostError | null;
}

/** Whether a job's latest period that is due is done. */
export interface JobCheck {
  ok: boolean;
  health: "ok" | "unknown" | "missed" | "running" | "failed" | "crashed" | "skipped" | "ahead";
  /** One line that says why. */
  message: string;
}
