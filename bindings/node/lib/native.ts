// Calls into the native library, whose requests are listed in src/request.rs.

import { MessageChannel } from "node:worker_threads";

import { fromNative, type NativeError } from "./errors.js";

interface Session {
  call(id: number, subject: number, request: string, bytes?: Uint8Array): void;
  cancel(id: number): void;
  remaining(grant: number): number | string;
}

type OnReply = (id: number, ok: boolean, json: string, content: Buffer | null) => void;

interface Addon {
  Session: new (onReply: OnReply) => Session;
}

/** A call in progress. Its id also names the store or grant that it opens. */
export interface Call<T> {
  id: number;
  reply: Promise<T>;
}

interface Pending {
  keepAlive: boolean;
  resolve(value: never): void;
  reject(error: NativeError): void;
}

const addon: Addon = require(`./fencepost.${process.platform}-${process.arch}.node`);
const pending = new Map<number, Pending>();
// A port keeps the process alive while it is referenced. Unlike a timer, tests do not fake it.
const { port1: keepAlivePort } = new MessageChannel();
let keptAlive = 0;
let lastId = 0;

const session = new addon.Session((id, ok, json, content) => {
  const call = pending.get(id);
  pending.delete(id);
  if (call?.keepAlive && --keptAlive === 0) keepAlivePort.unref();
  if (ok) call?.resolve((content ?? JSON.parse(json)) as never);
  else call?.reject(JSON.parse(json));
});

export function start<T>(
  subject: number,
  request: unknown,
  { bytes, keepAlive = true }: { bytes?: Uint8Array; keepAlive?: boolean } = {},
): Call<T> {
  const id = ++lastId;
  session.call(id, subject, JSON.stringify(request), bytes);
  if (keepAlive && keptAlive++ === 0) keepAlivePort.ref();
  const reply = new Promise<T>((resolve, reject) =>
    pending.set(id, { keepAlive, resolve, reject }),
  );
  // Made in a promise job, the error's stack shows the functions that await it.
  return { id, reply: reply.catch(raise) };
}

export function call<T = void>(subject: number, request: unknown, bytes?: Uint8Array): Promise<T> {
  return start<T>(subject, request, { bytes }).reply;
}

/** The call rejects soon, unless it has already succeeded. */
export function cancel(id: number): void {
  session.cancel(id);
}

/** For how long the grant is sure to be held, or why it is not. */
export function remaining(grant: number): number | Error {
  const answer = session.remaining(grant);
  return typeof answer === "number" ? answer : fromNative(JSON.parse(answer));
}

function raise(error: NativeError): never {
  throw fromNative(error);
}
