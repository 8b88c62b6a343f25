import type { Duplex } from "node:stream";
import { systemClock } from "../../base/clock.js";
import { DroverError, throwIfAborted } from "../../base/errors.js";
import { formatDuration } from "../../base/units.js";
import { linkSignals, untilAborted } from "../../base/wait.js";
import { type Hop, resolveRoute } from "../config/route.js";
import { RefusedError, unreachable } from "../errors.js";
import type { Connect } from "../link.js";
import type { SshOptions } from "../options.js";
import { loadTrust } from "../trust/policy.js";
import { shakeHands } from "./handshake.js";
import { Login } from "./login.js";
import { Session } from "./session.js";
import { dialFirstHop } from "./socket.js";

async function dialThrough(previous: Session, hop: Hop, signal: AbortSignal): Promise<Duplex> {
  try {
    return await untilAborted(previous.open({ host: hop.settings.hostName, port: hop.settings.port }), signal);
  } catch (error) {
    if (!(error instanceof RefusedError)) throw error;
    const details = { host: hop.name, retryable: error.retryable, cause: error };
    throw new DroverError(error.code, `Cannot reach ${hop.label} over SSH. ${error.message}`, details);
  }
}

/** Logs in to one more hop. On failure it closes those before it too. */
async function extend(
  previous: Session | undefined,
  hop: Hop,
  options: SshOptions,
  outer: AbortSignal,
): Promise<Session> {
  const { signal, abort, release } = linkSignals(outer);
  let silent = "no answer";
  const cancel = systemClock.setTimer(hop.timeoutMs, () =>
    abort(unreachable(hop, `${silent} within ${formatDuration(hop.timeoutMs)}`)),
  );
  let session: Session | undefined;
  try {
    const trust = await untilAborted(loadTrust(hop, options), signal);
    silent = "your SSH agent gave no answer";
    const login = await untilAborted(Login.prepare(hop, options, signal), signal);
    silent = "no answer";
    throwIfAborted(signal);
    const socket = await (previous ? dialThrough(previous, hop, signal) : dialFirstHop(hop, signal));
    session = new Session(hop, socket, previous);
    await shakeHands({ client: session.client, socket, hop, trust, login }, signal);
    session.watch();
    return session;
  } catch (error) {
    await (session ?? previous)?.close();
    throw error;
  } finally {
    cancel();
    release();
    abort();
  }
}

export const connectSsh2: Connect = async (destination, options, signal) => {
  const [first, ...rest] = await resolveRoute(destination, options, signal);
  let session = await extend(undefined, first, options, signal);
  for (const hop of rest) session = await extend(session, hop, options, signal);
  return session;
};
