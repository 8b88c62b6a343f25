import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { onTestFinished } from "vitest";
import { type Clock, defineClock } from "../../src/base/clock.js";
import type { Store } from "../../src/identity/index.js";

export function temporaryFolder(): string {
  const folder = mkdtempSync(join(tmpdir(), "drover-store-"));
  onTestFinished(() => rmSync(folder, { recursive: true, force: true }));
  return folder;
}

export const keys = (count: number, stem = "vm"): string[] =>
  Array.from({ length: count }, (_, index) => `${stem}-${index}`);

export const never = <T = never>(): Promise<T> => new Promise(() => undefined);

export interface StoreCall {
  op: "get" | "list" | "swap";
  key: string;
}

/** A store whose every call goes through `around`. */
export function intercepted(store: Store, around: <T>(call: StoreCall, next: () => Promise<T>) => Promise<T>): Store {
  return {
    get: (key, options) => around({ op: "get", key }, () => store.get(key, options)),
    list: (key, options) => around({ op: "list", key }, () => store.list(key, options)),
    compareAndSwap: (key, ...rest) => around({ op: "swap", key }, () => store.compareAndSwap(key, ...rest)),
  };
}

export const readOnly = (store: Store): Store =>
  intercepted(store, ({ op, key }, next) => (op === "swap" ? Promise.reject(new Error(`wrote ${key}`)) : next()));

/** One runner's view of a store and a clock. Once it is frozen, its calls never return and its timers never fire. */
export function freezable(
  store: Store,
  clock: Clock,
  skewMs = 0,
): { view: { store: Store; clock: Clock }; freeze(): void } {
  let isFrozen = false;
  return {
    view: {
      store: intercepted(store, (_, next) => (isFrozen ? never() : next())),
      clock: defineClock(
        () => clock.now() + skewMs,
        (ms, callback, options) => clock.setTimer(ms, () => isFrozen || callback(), options),
      ),
    },
    freeze: () => {
      isFrozen = true;
    },
  };
}
