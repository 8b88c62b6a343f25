import * as z from "zod/mini";
import { mapLimited } from "../../base/concurrency.js";
import { DroverError } from "../../base/errors.js";
import { checkResilience } from "../../placement/resilience.js";
import type { PlacementVm, Resilience, ResilienceVerdict } from "../../placement/types.js";
import { toleranceSchema } from "../../placement/validate.js";
import { snapshotOf } from "../../plan/state/capacity.js";
import { isKnownOff } from "../../plan/state/outage.js";
import { describeSilence } from "../../plan/state/presence.js";
import { resilienceOptions } from "../../plan/state/resilience.js";
import type { Guest, Platform, World } from "../../plan/state/world.js";
import { observeWorld } from "../observe/world.js";
import type { Runtime } from "../runtime.js";
import { type Session, withSession } from "../session.js";
import { checkOptions } from "./call-options.js";
import type { ClusterResilienceOptions } from "./host-types.js";

const READS_AT_ONCE = 16;
const WORST_FIRST: readonly ResilienceVerdict[] = ["unsafe", "undecided", "safe"];

/** Narrows the entry to what a failover would really be able to do with the guest. */
async function askDriver(session: Session, [guest, entry]: [Guest, PlacementVm]): Promise<void> {
  const { id, name, host, cpus, memoryMiB, mark, driver } = guest;
  if (!entry.failover || !mark || host === null) return;
  const takeover = await session.read(driver, `the check for the failover of ${mark.key}`, async (it, context) =>
    it.capabilities?.failover?.assess({ id, name, host, cpus, memoryMiB, mark }, context),
  );
  if (!takeover || "refused" in takeover) entry.failover = false;
  else entry.excluded = takeover.excluded;
}

async function checkPlatform(
  session: Session,
  platform: Platform,
  world: World,
  options: ClusterResilienceOptions,
): Promise<Resilience> {
  const snapshot = snapshotOf(platform, world);
  await mapLimited([...snapshot.entries], READS_AT_ONCE, (pair) => askDriver(session, pair));
  const { placement } = session.runtime.settings;
  const { tolerate = placement.tolerate, effort = placement.effort } = options;
  const { hosts, vms } = snapshot;
  const checked = checkResilience({ hosts, vms }, resilienceOptions(platform, { ...placement, tolerate, effort }));
  // The VMs of a silent host are missing from the proof, and may need the same room.
  const silent = platform.silent.filter(({ host }) => host === null || !isKnownOff(world, host));
  if (checked.verdict !== "safe" || silent.length === 0) return checked;
  return { ...checked, verdict: "undecided", reason: describeSilence(silent) };
}

/** Each platform stands alone, since no VM fails over from one to another. */
export async function resilience(runtime: Runtime, options: ClusterResilienceOptions = {}): Promise<Resilience> {
  const shape = { tolerate: z.optional(toleranceSchema()), effort: z.optional(z.enum(["quick", "thorough"])) };
  checkOptions("resilience", options, shape);
  const scope = { fleets: [], readOnly: true, needsAddresses: () => false, signal: options.signal };
  return withSession(runtime, scope, async (session) => {
    const world = await observeWorld(session);
    const shown = [...world.platforms.values()].filter(({ hosts, silent }) => hosts.length + silent.length > 0);
    const checks = await Promise.all(shown.map((platform) => checkPlatform(session, platform, world, options)));
    const [worst] = checks.toSorted((a, b) => WORST_FIRST.indexOf(a.verdict) - WORST_FIRST.indexOf(b.verdict));
    if (worst) return { ...worst, scenarios: checks.flatMap(({ scenarios }) => scenarios) };
    throw new DroverError("unsupported", "No driver is shown any hosts, which may take an administrator's rights.");
  });
}
