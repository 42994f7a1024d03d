import { isAbsolute } from "node:path";

import * as check from "./check.js";
import * as decode from "./decode.js";
import { outOfRange } from "./errors.js";
import * as native from "./native.js";
import { Store } from "./store.js";

/** The newest grant that entered a fence. */
export interface Mark {
  lock: string;
  /** The id of the store whose tokens the fence takes. */
  issuer: string;
  /** `null` after a reset. */
  token: bigint | null;
}

/** The options of a fenced write. */
export interface WriteOptions {
  /** A file's permissions, such as `0o644`. By default those of the file replaced, else `0o600`. */
  mode?: number | undefined;
  /** An object's media type. By default that of the object replaced, else the usual one for its name. */
  contentType?: string | undefined;
}

/** A `Buffer`, named so that a project without Node's own types compiles. */
type Bytes = typeof globalThis extends { Buffer: { alloc(size: number): infer B } }
  ? B
  : Uint8Array;

/** A statement that a guard checks. */
export type Statement = "insert" | "update" | "delete";

/** The options of `guard`, for a table that is in use. */
export interface GuardOptions {
  /** Check only these statements, and let the others through. By default all three. */
  on?: Statement | readonly Statement[] | undefined;
  /** Log the writes that would be refused, and refuse none. */
  audit?: boolean | undefined;
}

/** A guarded table. */
export interface TableGuard {
  table: string;
  /** The template of its locks. */
  lock: string;
  on: Statement[];
  audit: boolean;
}

/** The fence of a path or URL, as the command line reads it. Nothing is connected or created yet. */
export function fence(target: string | URL): Fence {
  return new Fence(target);
}

/**
 * The check at a resource that refuses a stale holder. A holder needs only its grant's `enter`.
 *
 * Every call on a SQLite file is refused while this process has that file open, since two copies
 * of SQLite in one process can corrupt it. Await such a call before you open the file.
 */
export class Fence {
  readonly #target: string;

  /** @internal */
  constructor(target: unknown) {
    this.#target = check.pathOrUrl(target, "the fence's target");
  }

  /** Rejects if no grant could enter, so that no one waits for the lock in vain. */
  async probe(): Promise<void> {
    await this.#call("probe");
  }

  /** Moves the mark to the grant with this sequencer, which may have come from another process. */
  async enter(sequencer: string): Promise<Entered> {
    return this.enterFrom(check.text(sequencer, "the sequencer"), false);
  }

  /** @internal */
  enterFrom(sequencer: string, localOnly: boolean): Promise<Entered> {
    return this.#admit({ enter: { sequencer, localOnly } }, sequencer);
  }

  /** Lets a grant that has already entered write, as under `fencepost run --fence`. The mark stays. */
  async resume(sequencer: string): Promise<Entered> {
    check.text(sequencer, "the sequencer");
    return this.#admit({ resume: { sequencer } }, sequencer);
  }

  /** The marks. A database has one for each lock, and other fences at most one. */
  async marks(): Promise<Mark[]> {
    return (await this.#call<decode.Json<Mark>[]>("marks")).map(decode.withToken);
  }

  /** What an operator should know about the fence's set-up, one line each. */
  async warnings(): Promise<string[]> {
    return this.#call("warnings");
  }

  /**
   * Hands the fence to `store`, with a mark that matches no grant. Stop the old holders first.
   * `lock` is a file's new lock, or the one mark to reset in a database.
   */
  async reset(store: Store, options?: { lock?: string | undefined }): Promise<void> {
    if (!(store instanceof Store)) throw check.expected("the store", "what open() gave", store);
    const reset = check.options(options, { lock: check.text });
    await store.call({ fence: [this.#target, { reset }] });
  }

  /** Creates or upgrades the fence's own tables and routines in a database. */
  async install(): Promise<void> {
    await this.#call("install");
  }

  /**
   * Makes a table refuse writes without the row's lock, and installs the fence if it is
   * missing. `lock` is a name, with columns in braces for a lock per row: `cert:{domain}`.
   */
  async guard(table: string, lock: string, options?: GuardOptions): Promise<void> {
    const names = { table: check.text(table, "the table"), lock: check.text(lock, "the lock") };
    const { on, audit = false } = check.options(options, { on: statements, audit: check.flag });
    await this.#call({ guard: { ...names, on, audit } });
  }

  /** The guarded tables, by name. */
  async guards(): Promise<TableGuard[]> {
    return this.#call("guards");
  }

  /** Undoes `guard`. The marks stay. */
  async unguard(table: string): Promise<void> {
    await this.#call({ unguard: { table: check.text(table, "the table") } });
  }

  async #admit(action: object, sequencer: string): Promise<Entered> {
    const isFile = (await this.#call<string>(action)) === "file";
    // So that a later change of directory does not change the file.
    const folder = isFile && !isAbsolute(this.#target) ? `${process.cwd()}/` : "";
    return new Entered(folder + this.#target, sequencer);
  }

  #call<T>(action: unknown): Promise<T> {
    return native.call(0, { fence: [this.#target, action] });
  }
}

/**
 * A grant that has entered a fence. Each write replaces the whole target in one step, or rejects
 * with `STALE` once a newer grant has entered.
 *
 * A database or a service is written with its own client instead, which presents `sequencer`.
 */
export class Entered {
  /** The grant that entered. */
  readonly sequencer: string;
  readonly #target: string;

  /** @internal */
  constructor(target: string, sequencer: string) {
    this.#target = target;
    this.sequencer = sequencer;
  }

  /** The content, or `null` if there is none yet. It must be under 2 GiB. It can be `STALE` too. */
  read(): Promise<Bytes | null>;
  read(
    encoding: "utf8" | "utf-8" | "utf16le" | "latin1" | "base64" | "hex",
  ): Promise<string | null>;
  async read(encoding?: BufferEncoding): Promise<Uint8Array | string | null> {
    if (encoding !== undefined && !Buffer.isEncoding(check.text(encoding, "the encoding"))) {
      throw outOfRange('the encoding must be one that Buffer knows, such as "utf8"');
    }
    const read = { sequencer: this.sequencer };
    const content = await native.call<Buffer | null>(0, { fence: [this.#target, { read }] });
    return content && encoding ? content.toString(encoding) : content;
  }

  /** Replaces the target. A stream takes constant memory, and if it fails nothing is published. */
  async write(
    content: string | Uint8Array | AsyncIterable<string | Uint8Array>,
    options?: WriteOptions,
  ): Promise<void> {
    const writer = this.#writer(options);
    if (Symbol.asyncIterator in Object(content)) {
      return this.#writeStream(content as AsyncIterable<unknown>, writer);
    }
    await native.call(0, { fence: [this.#target, { write: writer }] }, bytes(content));
  }

  /** Replaces the target with a copy of a file or directory. */
  async copyFrom(source: string | URL, options?: WriteOptions): Promise<void> {
    const copy = [this.#writer(options), check.pathOrUrl(source, "the source")];
    await native.call(0, { fence: [this.#target, { copy }] });
  }

  #writer(options: unknown): object {
    const shape = { mode: check.count, contentType: check.text };
    return { sequencer: this.sequencer, ...check.options(options, shape) };
  }

  async #writeStream(content: AsyncIterable<unknown>, writeStream: object): Promise<void> {
    const { id, reply } = native.start(0, { fence: [this.#target, { writeStream }] });
    const feed = async (): Promise<void> => {
      for await (const chunk of content) {
        if (!(await native.call<boolean>(id, "chunk", bytes(chunk)))) return;
      }
      await native.call(id, "lastChunk");
    };
    try {
      // A refusal must not wait for a stream that has stalled.
      await Promise.all([reply, feed()]);
    } finally {
      native.cancel(id);
      await Promise.allSettled([reply, native.call(id, "close")]);
    }
  }
}

function statements(value: unknown, name: string): string {
  return Array.from([value].flat(), (one) => check.text(one, name)).join();
}

function bytes(content: unknown): Buffer {
  if (typeof content === "string") return Buffer.from(content);
  if (!ArrayBuffer.isView(content)) {
    throw check.expected("the content", "a string, a Uint8Array or a stream of them", content);
  }
  return Buffer.from(content.buffer, content.byteOffset, content.byteLength);
}
