import type { Duplex } from "node:stream";
import * as z from "zod/mini";
import { fields, parse } from "../base/schema.js";
import { type SshConnection, shareConnection } from "./connection.js";
import { destinationSchema } from "./destination.js";
import { released } from "./errors.js";
import { type SshOptions, sshOptionsSchema } from "./options.js";

/** Opens TCP connections from a bastion. No local port is involved. */
export interface Dialer {
  /** A connected stream that can stand in for a `net.Socket`. `host` is resolved by the bastion. */
  dial(host: string, port: number, signal?: AbortSignal): Promise<Duplex>;
  /** Destroys the streams that are still open and lets go of the SSH connection. */
  close(): Promise<void>;
}

const routeSchema = fields({ via: destinationSchema, ssh: z.optional(sshOptionsSchema) });

/** Checks its input at once, and connects at the first `dial`. */
export function createDialer(route: { via: string; ssh?: SshOptions | undefined }): Dialer {
  const { via, ssh = {} } = parse(routeSchema, { via: route.via, ssh: route.ssh }, "The SSH route");
  let connection: SshConnection | undefined;
  let closed = false;
  return {
    async dial(host, port, signal) {
      if (closed) throw released(via.host);
      connection ??= shareConnection(via, ssh);
      // A URL keeps the brackets of an IPv6 address in its hostname.
      const stream = await connection.forwardTcp(host.replace(/^\[(.*)\]$/, "$1"), port, signal);
      // HTTP pools expect a socket to close by itself once the server has hung up.
      stream.allowHalfOpen = false;
      return stream;
    },
    async close() {
      closed = true;
      await connection?.release();
    },
  };
}
