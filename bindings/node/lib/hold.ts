// The life of one native guard, from its grant to its end.

import { FencepostError, fromNative, type NativeError } from "./errors.js";
import * as native from "./native.js";

/** How the work ended. Only a job's attempt records it. */
export type Ending = "succeeded" | "failed" | "notStarted";

export class Hold {
  readonly #id: number;
  #controller?: AbortController;
  /** The call that waits for the loss. It starts only if someone asks for the signal. */
  #watch?: number;
  #isInCallback = false;
  #loss?: Error;
  #ending?: Promise<void>;

  constructor(id: number) {
    this.#id = id;
  }

  get signal(): AbortSignal {
    this.remaining();
    if (!this.#controller) {
      this.#controller = new AbortController();
      if (this.#loss) this.#controller.abort(this.#loss);
      else if (!this.#ending) this.#startWatch();
    }
    return this.#controller.signal;
  }

  remaining(): number {
    if (this.#loss || this.#ending) return 0;
    const remaining = native.remaining(this.#id);
    if (typeof remaining === "number") return remaining;
    this.#lose(remaining);
    return 0;
  }

  /** Only the first call reports a failure, so that a release before a disposal reports it once. */
  end(ending: Ending): Promise<void> {
    if (this.#ending) return this.#ending.catch(() => {});
    if (this.#watch !== undefined) native.cancel(this.#watch);
    this.#ending = native.call<null>(this.#id, { end: ending }).then(
      () => {},
      (error: Error) => {
        if (error instanceof FencepostError && error.code === "LOST") this.#lose(error);
        throw error;
      },
    );
    return this.#ending;
  }

  /** Runs `work`, and then ends the hold. */
  async around<T>(work: () => T): Promise<Awaited<T>> {
    this.#isInCallback = true;
    let value: Awaited<T>;
    try {
      value = await work();
    } catch (error) {
      // Node's own functions wrap a signal's reason in an AbortError.
      const { name, cause } = Object(error) as Error;
      const isFromSignal = name === "AbortError" && cause !== undefined && cause === this.#loss;
      await this.end("failed").catch(() => {});
      throw isFromSignal ? cause : error;
    }
    await this.end("succeeded");
    return value;
  }

  #startWatch(): void {
    // An unfinished callback may be waiting for nothing but this signal.
    const keepAlive = this.#isInCallback;
    const { id, reply } = native.start<NativeError>(this.#id, "lost", { keepAlive });
    this.#watch = id;
    reply.then(
      (loss) => this.#lose(fromNative(loss)),
      (error: Error) => this.#ending || this.#lose(error),
    );
  }

  #lose(error: Error): void {
    this.#loss ??= error;
    this.#controller?.abort(this.#loss);
  }
}
