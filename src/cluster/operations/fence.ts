import { DroverError, messageOf, throwIfAborted } from "../../base/errors.js";
import { withDeadline } from "../../base/wait.js";
import type { Outage, World } from "../../plan/state/world.js";
import { updateOutage } from "../execute/outages.js";
import type { Session } from "../session.js";

interface Fencing {
  /** The hosts that the caller named. Any other was fenced earlier. */
  hosts: readonly string[];
  /** A person says that those are off. */
  fenced?: boolean | undefined;
  world: World;
}

async function powerOff({ runtime, signal, assertActive }: Session, host: string): Promise<void> {
  const { clock, settings, events } = runtime;
  assertActive();
  events.emit("fence", { host, phase: "fencing" });
  const deadline = { clock, signal, timeoutMs: settings.fenceMs, what: "it to power off" };
  const answer = await withDeadline(deadline, async (signal) => settings.fence?.(host, { signal }));
  // Easily written in place of throwing, and must not pass for success.
  if (answer === false) throw new Error("The fence returned false.");
  events.emit("fence", { host, phase: "fenced" });
}

/**
 * Makes sure that the hosts are off, and notes that. It gives an error for each that may not be. A host that an earlier
 * run has fenced is fenced again, since someone may have powered it on.
 */
export async function fenceHosts(
  session: Session,
  toFence: readonly string[],
  fencing: Fencing,
): Promise<DroverError[]> {
  const { hosts, fenced, world } = fencing;
  const fenceOne = async (host: string): Promise<DroverError[]> => {
    const isNamed = hosts.includes(host);
    const isVouchedFor = world.gone.has(host) || world.outages.get(host)?.fencedBy === "word";
    if (!isNamed && (fenced || isVouchedFor || !session.runtime.settings.fence)) return [];
    const fencedBy: Outage["fencedBy"] = fenced ? "word" : "fence";
    try {
      if (!fenced) await powerOff(session, host);
    } catch (cause) {
      throwIfAborted(session.signal);
      const message =
        `${host} could not be fenced, so none of its VMs was started: ${messageOf(cause)} ` +
        "Repair the fence, or make sure that the host is off and call failover with fenced: true.";
      return [new DroverError("fence-failed", message, { host, cause })];
    }
    await updateOutage(session, host, (outage) => ({ ...outage, fencedBy }));
    return [];
  };
  return (await Promise.all(toFence.map(fenceOne))).flat();
}
