import { Semaphore } from "async-mutex";
import { abortError, DroverError, throwIfAborted } from "../../../base/errors.js";
import { type LinkedController, linkSignals, untilAborted } from "../../../base/wait.js";
import type { HostSettings } from "../options.js";
import type { RpcClient } from "../rpc/client.js";
import { Dialer } from "./dialer.js";

// With the two standing channels, this stays under sshd's default MaxSessions of 10.
const SLOW_CHANNELS = 7;

/** `reads` carries every quick call; `agents` carries those that a guest may leave unanswered. */
type Standing = "reads" | "agents";

/**
 * The channels to one host. The daemon works on five calls of a channel at a time, so each call that may be slow
 * borrows a channel for itself. Whatever is lost is opened again by its next use.
 */
export class Host {
  readonly name: string;
  /** Why the host did not answer when it was last asked. */
  silence: string | undefined;
  readonly #dialer: Dialer;
  readonly #clients = new Set<RpcClient>();
  readonly #standing = new Map<Standing, RpcClient>();
  readonly #opening = new Map<Standing, Promise<RpcClient>>();
  readonly #slots = new Semaphore(SLOW_CHANNELS);
  #idle: RpcClient[] = [];
  #life: LinkedController = linkSignals();

  constructor(readonly settings: HostSettings) {
    this.name = settings.name;
    this.#dialer = new Dialer(settings);
  }

  /** A standing channel, at once if it is open. */
  channel(kind: Standing): RpcClient | Promise<RpcClient> {
    const client = this.#standing.get(kind);
    if (client?.isOpen) return client;
    const opening = this.#opening.get(kind) ?? this.#openStanding(kind);
    this.#opening.set(kind, opening);
    return opening;
  }

  /** Lends a channel that nothing else uses. It is closed if `signal` fires, which is how a call is given up. */
  async borrow<T>(signal: AbortSignal, use: (client: RpcClient) => Promise<T>): Promise<T> {
    throwIfAborted(signal);
    const life = this.#life.signal;
    const borrowing = this.#slots.runExclusive(async () => {
      throwIfAborted(signal);
      this.#idle = this.#idle.filter(({ isOpen }) => isOpen);
      const client = this.#idle.pop() ?? (await this.#dial(life));
      const giveUp = (): void => client.close(abortError(signal));
      signal.addEventListener("abort", giveUp, { once: true });
      try {
        throwIfAborted(signal);
        return await use(client);
      } catch (error) {
        // The daemon may still hold a stream or a migration for this channel.
        client.close();
        throw error;
      } finally {
        signal.removeEventListener("abort", giveUp);
        this.#idle.push(client);
      }
    });
    return untilAborted(borrowing, signal);
  }

  /** Ends every channel, and any attempt to open one. */
  async close(
    reason = new DroverError("closed", `The connection to libvirt on ${this.name} was closed.`),
  ): Promise<void> {
    this.#life.abort(reason);
    this.#life = linkSignals();
    this.#opening.clear();
    for (const client of this.#clients) client.close(reason);
    this.#clients.clear();
    await this.#dialer.close();
  }

  async #openStanding(kind: Standing): Promise<RpcClient> {
    const life = this.#life.signal;
    try {
      const client = await this.#dial(life);
      this.#standing.set(kind, client);
      return client;
    } finally {
      if (!life.aborted) this.#opening.delete(kind);
    }
  }

  async #dial(life: AbortSignal): Promise<RpcClient> {
    throwIfAborted(life);
    const client = await this.#dialer.dial(life);
    if (life.aborted) client.close();
    throwIfAborted(life);
    for (const known of this.#clients) if (!known.isOpen) this.#clients.delete(known);
    this.#clients.add(client);
    return client;
  }
}
