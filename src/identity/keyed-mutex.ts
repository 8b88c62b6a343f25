import { Mutex } from "async-mutex";
import { throwIfAborted } from "../base/errors.js";
import { abortable } from "../base/signals.js";

/** Runs `work` after all earlier work under `name`. `signal` ends the wait, but not work that has begun. */
export type KeyedMutex = <T>(name: string, signal: AbortSignal | undefined, work: () => Promise<T>) => Promise<T>;

export function keyedMutex(): KeyedMutex {
  const mutexes = new Map<string, Mutex>();
  return async (name, signal, work) => {
    throwIfAborted(signal);
    const mutex = mutexes.get(name) ?? new Mutex();
    mutexes.set(name, mutex);
    const isFree = !mutex.isLocked();
    const turn = mutex.acquire();
    const leave = (release: () => void): void => {
      release();
      if (!mutex.isLocked()) mutexes.delete(name);
    };
    const release = await abortable(turn, isFree ? undefined : signal).catch((error: unknown) => {
      void turn.then(leave);
      throw error;
    });
    try {
      return await work();
    } finally {
      leave(release);
    }
  };
}
