import type { DroverError } from "../base/errors.js";
import type { SshOptions } from "./options.js";

/** Where a tunnel leads. */
export interface TunnelOptions {
  /** The SSH server: an alias from `ssh_config`, or `[user@]host[:port]`. */
  via: string;
  /** The far end, as that server sees it: `host:port`, or the absolute path of a Unix socket. */
  to: string;
  /** The loopback port to listen on. By default, a free one. */
  localPort?: number;
  /** How to connect, where `ssh_config` does not say. */
  ssh?: SshOptions;
  /** Stops the opening, or closes the tunnel once it is open. */
  signal?: AbortSignal;
}

/** What a tunnel reports, and what each listener is given. */
export interface TunnelEvents {
  /** The link died, and the clients that were connected have been reset. The port stays. */
  disconnected: { error: DroverError };
  /** An attempt to make the link again failed. Unless `retrying`, the next attempt waits for the next client. */
  "reconnect-failed": { error: DroverError; retrying: boolean };
  /** The link is back, behind the same port. */
  reconnected: { downtimeMs: number };
  /** One client could not be put through, and was reset. */
  "forward-failed": { error: DroverError };
}

/** A loopback port that leads to the far end. */
export interface Tunnel extends AsyncDisposable {
  /** Always `127.0.0.1`. */
  readonly host: string;
  /** The same for the tunnel's whole life. */
  readonly port: number;
  /** Fires when the tunnel closes, for whatever reason. */
  readonly signal: AbortSignal;
  /** Listens for an event, and returns a function that stops listening. */
  on<Name extends keyof TunnelEvents>(name: Name, listener: (event: TunnelEvents[Name]) => void): () => void;
  /** Frees the port and hangs up on any client that is still connected. Safe to repeat. */
  close(): Promise<void>;
}
