import { systemClock } from "../../../base/clock.js";
import { DroverError, isDroverError } from "../../../base/errors.js";
import { suggest } from "../../../base/text.js";
import { withDeadline } from "../../../base/wait.js";
import type { DriverContext } from "../../driver.js";
import type { Silence } from "../../observed.js";
import type { Settings } from "../options.js";
import { CALL } from "../rpc/procedures.js";
import type { Host } from "./host.js";
import { Session } from "./session.js";

/** What the hosts said, and which said nothing. */
export interface Answers<T> {
  answers: T[];
  silent: Silence[];
}

const BAD_CREDENTIALS = ["auth-failed", "permission-denied", "host-key", "invalid-input", "unsupported"];
// A daemon may answer pings while a hung domain or mount holds every call.
const TIMEOUTS_FOR_A_READ = 6;
const RETURN_GRACE_MS = 300;

const redialling = new WeakSet<Host>();

/** All hosts, for the length of one driver call. */
export class Site {
  readonly sessions: Session[];

  constructor(
    hosts: readonly Host[],
    readonly settings: Settings,
    readonly context: DriverContext,
  ) {
    this.sessions = hosts.map((host) => new Session(host, settings, context));
  }

  on(host: string | null): Session {
    const session = this.sessions.find(({ name }) => name === host);
    if (session) return session;
    const choices = suggest(
      host ?? "",
      this.sessions.map(({ name }) => name),
    );
    throw new DroverError("invalid-input", `The driver ${this.settings.name} has no host "${host}". ${choices}`);
  }

  /** Asks every host, also those that were silent. Wrong credentials throw. */
  survey<T>(ask: (session: Session) => Promise<T>): Promise<Answers<T>> {
    return this.#gather(async (session) => {
      const { host, name } = session;
      // An attempt that began while the host was away may time out although it is back.
      if (redialling.delete(host)) {
        await host.close(new DroverError("unreachable", host.silence ?? "", { host: name, retryable: true }));
      }
      return this.#ask(session, ask, BAD_CREDENTIALS);
    });
  }

  /** Asks the hosts that answered last time. The others are dialled in the background, and asked once they are back. */
  poll<T>(ask: (session: Session) => Promise<T>): Promise<Answers<T>> {
    return this.#gather(async (session) => {
      const { host } = session;
      if (host.silence !== undefined && !redialling.has(host)) await redial(host);
      return host.silence === undefined ? this.#ask(session, ask, []) : { host: host.name, reason: host.silence };
    });
  }

  async #gather<T>(ask: (session: Session) => Promise<{ answer: T } | Silence>): Promise<Answers<T>> {
    const results = await Promise.all(this.sessions.map(ask));
    return {
      answers: results.flatMap((result) => ("answer" in result ? [result.answer] : [])),
      silent: results.flatMap((result) => ("answer" in result ? [] : [result])),
    };
  }

  async #ask<T>(
    session: Session,
    ask: (session: Session) => Promise<T>,
    fatal: readonly string[],
  ): Promise<{ answer: T } | Silence> {
    const { host, name } = session;
    const { signal } = this.context;
    const timeoutMs = host.settings.timeoutMs * TIMEOUTS_FOR_A_READ;
    try {
      const deadline = { clock: systemClock, signal, timeoutMs, what: `libvirt on ${name} to answer` };
      const answer = await withDeadline(deadline, () => ask(session));
      host.silence = undefined;
      return { answer };
    } catch (error) {
      if (signal.aborted || !isDroverError(error) || error.code === "closed" || fatal.includes(error.code)) throw error;
      host.silence = error.message;
      return { host: name, reason: error.message };
    }
  }
}

async function redial(host: Host): Promise<void> {
  redialling.add(host);
  const attempt = (async () => {
    await (await host.channel("reads")).call(CALL.listDomains, 0, 0);
    host.silence = undefined;
  })().finally(() => redialling.delete(host));
  const grace = { clock: systemClock, timeoutMs: RETURN_GRACE_MS, what: host.name };
  await withDeadline(grace, () => attempt).catch(() => {});
}
