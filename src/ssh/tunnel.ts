import * as z from "zod/mini";
import { throwIfAborted } from "../base/errors.js";
import { fields, parse } from "../base/schema.js";
import { abortable, shared } from "../base/signals.js";
import { destinationSchema, targetSchema } from "./destination.js";
import { Forwarder } from "./forwarder.js";
import { sshOptionsSchema } from "./options.js";
import type { Tunnel, TunnelOptions } from "./tunnel-types.js";

const optionsSchema = fields({
  via: destinationSchema,
  to: targetSchema,
  localPort: z.optional(z.int().check(z.minimum(0), z.maximum(65_535))),
  ssh: z.optional(sshOptionsSchema),
  signal: z.optional(z.instanceof(AbortSignal, { error: "Expected an AbortSignal." })),
});

/**
 * Forwards a loopback port to `to`, as seen from `via`. It resolves only when the far end has accepted a connection.
 * Close it with `close()`, `await using` or `signal`.
 *
 * @example
 * ```ts
 * import { openTunnel } from "drover/ssh";
 *
 * await using tunnel = await openTunnel({ via: "bastion", to: "db.internal:5432" });
 * console.log(`The database is at ${tunnel.host}:${tunnel.port}.`);
 * ```
 */
export async function openTunnel(options: TunnelOptions): Promise<Tunnel> {
  const { via, to, localPort = 0, ssh = {}, signal } = parse(optionsSchema, options, "The tunnel");
  throwIfAborted(signal);
  return Forwarder.open({ via, to, localPort, ssh, signal: shared(signal) });
}

/**
 * Runs `work` with a tunnel, and closes it when `work` returns or throws, or when `signal` fires.
 *
 * @example
 * ```ts
 * import { withTunnel } from "drover/ssh";
 * declare function migrate(host: string, port: number): Promise<void>;
 *
 * await withTunnel({ via: "bastion", to: "db.internal:5432" }, ({ host, port }) => migrate(host, port));
 * ```
 */
export async function withTunnel<T>(options: TunnelOptions, work: (tunnel: Tunnel) => T | Promise<T>): Promise<T> {
  const tunnel = await openTunnel(options);
  try {
    return await abortable(Promise.resolve(work(tunnel)), options.signal);
  } finally {
    await tunnel.close();
  }
}
