import type { DroverError } from "../base/errors.js";
import type { Destination } from "./destination.js";
import type { Request } from "./errors.js";
import type { SshOptions } from "./options.js";
import type { SshStream } from "./stream.js";

/** One logged-in connection. It is never repaired: after a loss, `connection.ts` makes another. */
export interface Link {
  /** How long `open` may take. */
  readonly timeoutMs: number;
  /** Fires with a {@link DroverError} when the link is lost or closed, by which time its streams are destroyed. */
  readonly ended: AbortSignal;
  open(request: Request): Promise<SshStream>;
  /** Resolves when every socket, timer and process of the link has gone. */
  close(): Promise<void>;
}

/** A transport. When it rejects, it has left nothing open. */
export type Connect = (destination: Destination, options: SshOptions, signal: AbortSignal) => Promise<Link>;

/** How long a closing link waits for the server to pass on what was written and to say goodbye. */
export const FAREWELL_MS = 1000;

/** Resolves with `work`, or after `ms` if that is sooner. */
export function atMost(ms: number, work: Promise<unknown>): Promise<void> {
  return new Promise((resolve) => {
    const timer = setTimeout(resolve, ms);
    const finish = (): void => {
      clearTimeout(timer);
      resolve();
    };
    work.then(finish, finish);
  });
}

export const reasonOf = (ended: AbortSignal): DroverError => ended.reason as DroverError;
