// Calls that can wait without limit, and so end with an AbortSignal or with their store.

import { FencepostError } from "./errors.js";
import * as native from "./native.js";

type Stop = (reason: unknown) => void;

// One listener for each signal: Node warns of a leak at eleven.
const stopsBySignal = new WeakMap<AbortSignal, Set<Stop>>();

function stopsOf(signal: AbortSignal): Set<Stop> {
  const known = stopsBySignal.get(signal);
  if (known) return known;
  const stops = new Set<Stop>();
  stopsBySignal.set(signal, stops);
  const stopAll = (): void => stops.forEach((stop) => stop(signal.reason));
  signal.addEventListener("abort", stopAll, { once: true });
  return stops;
}

export function closedError(): FencepostError {
  return new FencepostError("CLOSED", "the store is closed");
}

export class Waits {
  readonly #stops = new Set<Stop>();
  #drained?: () => void;

  /** `undo` gives back what the call got, if it succeeded just as it was stopped. */
  async run<T>(
    subject: number,
    request: unknown,
    signal: AbortSignal | undefined,
    undo?: (id: number, value: T) => Promise<unknown>,
  ): Promise<{ id: number; value: T }> {
    signal?.throwIfAborted();
    const { id, reply } = native.start<T>(subject, request);
    let stopped: { reason: unknown } | undefined;
    const stop: Stop = (reason) => {
      stopped ??= { reason };
      native.cancel(id);
    };
    const ofSignal = signal && stopsOf(signal).add(stop);
    this.#stops.add(stop);
    try {
      const value = await reply;
      if (!stopped) return { id, value };
      await undo?.(id, value);
    } catch (error) {
      if (!stopped) throw error;
    } finally {
      ofSignal?.delete(stop);
      this.#stops.delete(stop);
      if (this.#stops.size === 0) this.#drained?.();
    }
    throw stopped.reason;
  }

  async stopAll(): Promise<void> {
    if (this.#stops.size === 0) return;
    this.#stops.forEach((stop) => stop(closedError()));
    await new Promise<void>((resolve) => (this.#drained = resolve));
  }
}
