// Checks the types of arguments. The library checks their limits.
// No message repeats a value, since a URL in the wrong place may hold a password.

import { fileURLToPath } from "node:url";
import { isGeneratorFunction } from "node:util/types";

import { outOfRange, wrongType } from "./errors.js";

export type Check<T> = (value: unknown, name: string) => T;

type Checked<Shape> = { [K in keyof Shape]?: Shape[K] extends Check<infer T> ? T : never };

export function expected(name: string, what: string, value: unknown): TypeError {
  const kind = Array.isArray(value) ? "an array" : `of type ${typeof value}`;
  return wrongType(`${name} must be ${what}, but it is ${value == null ? value : kind}`);
}

export const text: Check<string> = (value, name) => {
  if (typeof value !== "string") throw expected(name, "a string", value);
  // In UTF-8, all halves of surrogate pairs would become one character.
  if (!value.isWellFormed()) throw outOfRange(`${name} has half of a surrogate pair`);
  return value;
};

export const pathOrUrl: Check<string> = (value, name) => {
  if (!(value instanceof URL)) return text(value, name);
  return value.protocol === "file:" ? fileURLToPath(value) : value.href;
};

export const flag: Check<boolean> = (value, name) => {
  if (typeof value !== "boolean") throw expected(name, "true or false", value);
  return value;
};

export const count: Check<number> = (value, name) => {
  if (typeof value !== "number") throw expected(name, "a number", value);
  if (value !== value >>> 0) throw outOfRange(`${name} must be a whole number from 0 to 2^32 - 1`);
  return value;
};

export const millis: Check<number> = (value, name) => {
  if (typeof value !== "number") throw expected(name, "a number of milliseconds", value);
  if (!(value >= 0 && value <= Number.MAX_SAFE_INTEGER)) {
    throw outOfRange(`${name} must be from 0 to 2^53 - 1 milliseconds`);
  }
  return Math.ceil(value);
};

/** `Infinity` is the same as no limit. */
export const limit: Check<number | undefined> = (value, name) =>
  value === Infinity ? undefined : millis(value, name);

export const token: Check<string> = (value, name) => {
  if (typeof value === "bigint" || Number.isSafeInteger(value)) return String(value);
  if (typeof value !== "string") throw expected(name, "a bigint", value);
  return text(value, name);
};

/** `null` is no signal, as in `fetch`. */
export const signal: Check<AbortSignal | undefined> = (value, name) => {
  if (value === null) return undefined;
  // Not `instanceof`: test runners give each test its own globals.
  if (typeof (value as AbortSignal).throwIfAborted !== "function") {
    throw expected(name, "an AbortSignal", value);
  }
  return value as AbortSignal;
};

export function callback<F>(value: F | undefined, name: string): F {
  if (typeof value !== "function") throw expected(name, "a function", value);
  // Its body would run after the release, and a job would count as done.
  if (isGeneratorFunction(value)) throw wrongType(`${name} must not be a generator function`);
  return value;
}

export function oneOf<const T extends string>(...choices: T[]): Check<T> {
  return (value, name) => {
    const given = text(value, name).trim().toLowerCase();
    const choice = choices.find((one) => one === given);
    if (choice === undefined) throw outOfRange(`${name} must be "${choices.join('" or "')}"`);
    return choice;
  };
}

/** An unknown option is refused: a mistyped `wait` would otherwise wait for ever. */
export function options<Shape extends Record<string, Check<unknown>>>(
  value: unknown,
  shape: Shape,
): Checked<Shape> {
  if (value === undefined) return {};
  if (Object.prototype.toString.call(value) !== "[object Object]") {
    throw expected("options", "a plain object", value);
  }
  const checked: Record<string, unknown> = {};
  for (const name in value) {
    const check = Object.hasOwn(shape, name) ? shape[name] : undefined;
    if (!check) {
      const known = Object.keys(shape).join(", ");
      throw wrongType(`unknown option ${JSON.stringify(name)}; the options here are ${known}`);
    }
    const given = (value as Record<string, unknown>)[name];
    if (given !== undefined) checked[name] = check(given, name);
  }
  return checked as Checked<Shape>;
}

/** A function that was ignored would never run, and its lock would never be released. */
export function noWork(given: IArguments, instead: string): void {
  if (Array.prototype.some.call(given, (one) => typeof one === "function")) {
    throw wrongType(`this call takes no function: ${instead}`);
  }
}

/** Sorts out `(work)` and `(options, work)`. */
export function optionsAndWork<F>(first: unknown, second: F | undefined): [unknown, F] {
  if (typeof first !== "function") return [first, callback(second, "the last argument")];
  if (second !== undefined) throw wrongType("the options must come before the function");
  return [undefined, callback(first as F, "the last argument")];
}
