import type { CallOptions } from "../../base/call.js";
import { DroverError, type Problem, ValidationError } from "../../base/errors.js";
import { parse } from "../../base/schema.js";
import { printable, suggest } from "../../base/text.js";
import { describeSilence } from "../../plan/state/presence.js";
import type { World } from "../../plan/state/world.js";
import { whilePlacing } from "../execute/reserve.js";
import { hostsOf } from "../observe/views.js";
import { observeWorld } from "../observe/world.js";
import type { Runtime } from "../runtime.js";
import { type Session, withSession } from "../session.js";
import { checkOptions, word } from "./call-options.js";

/** Refuses names that no driver has. A host that does not answer is known all the same. */
export function assertKnown(operation: string, hosts: readonly string[], world: World): void {
  const known = [...new Set([...hostsOf(world).map(({ name }) => name), ...world.gone])];
  const unknown = hosts.filter((host) => !known.includes(host));
  if (unknown.length === 0) return;
  const platforms = [...world.platforms.values()];
  const unasked = platforms.flatMap(({ silent }) => silent.filter(({ host }) => host === null));
  if (unasked.length > 0) {
    const message = `${unknown.join(", ")} cannot be found, because ${describeSilence(unasked)}. Run it again once it answers.`;
    throw new DroverError("unreachable", printable(message), { retryable: true });
  }
  const hiding = platforms.find((platform) => platform.hosts.length + platform.silent.length === 0);
  const note = hiding
    ? ` The driver "${hiding.name}" is shown no hosts, which may take an administrator's rights.`
    : "";
  const problems = unknown.map(
    (host): Problem => ({ path: "host", message: printable(`Unknown host "${host}". ${suggest(host, known)}${note}`) }),
  );
  throw new ValidationError(`The call to ${operation}`, problems);
}

export function assertAnswering(operation: string, hosts: readonly string[], world: World): void {
  assertKnown(operation, hosts, world);
  const seen = hostsOf(world);
  for (const host of hosts) {
    const entries = seen.filter(({ name }) => name === host);
    if (entries.length > 0 && entries.every(({ state }) => state === "up")) continue;
    const reason = entries.find((entry) => entry.reason)?.reason ?? "it is listed in goneHosts";
    const message = `${host} does not answer (${reason}), so its guests cannot be seen. Run it again once it does.`;
    throw new DroverError("unreachable", printable(message), { host, retryable: true });
  }
}

/** `by` names a maintenance run, which lifts its own cordon and so must not take over one that a person set. */
export async function setCordon(session: Session, host: string, by?: string): Promise<void> {
  await session.runtime.books.cordons.update(
    host,
    (current) => {
      session.assertActive();
      return by === undefined || (current && current.by === undefined) ? {} : { by };
    },
    { signal: session.signal },
  );
}

export async function cordon(runtime: Runtime, host: string, options: CallOptions = {}): Promise<void> {
  checkOptions("cordon", options);
  parse(word, host, "The host's name");
  await withSession(runtime, { fleets: [], signal: options.signal }, async (session) => {
    assertKnown("cordon", [host], await observeWorld(session));
    // Once this returns, no runner is still choosing hosts from a look that lacked the cordon.
    await whilePlacing(session, () => setCordon(session, host));
  });
}

export async function uncordon(runtime: Runtime, host: string, options: CallOptions = {}): Promise<void> {
  checkOptions("uncordon", options);
  parse(word, host, "The host's name");
  await withSession(runtime, { fleets: [], signal: options.signal }, async (session) => {
    const { signal } = session;
    // A host that has left the configuration can still be rid of its cordon.
    if (await runtime.books.cordons.get(host, { signal }))
      await runtime.books.cordons.update(host, () => undefined, { signal });
    else assertKnown("uncordon", [host], await observeWorld(session));
  });
}
