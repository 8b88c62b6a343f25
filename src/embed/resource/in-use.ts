import { DroverError, isDroverError, messageOf } from "../../base/errors.js";
import { observeWorld, readOtherRecords } from "../../cluster/observe/world.js";
import { withSession } from "../../cluster/session.js";
import { Holdings } from "../../plan/state/holdings.js";
import { guestsOf, silencesOf, type World } from "../../plan/state/world.js";
import type { ClusterConfig } from "./config.js";
import type { ResourceContext } from "./lifecycle.js";
import { withRuntime } from "./open.js";

function valuesOf(world: World): Set<string> {
  const holdings = new Holdings(world);
  const ids = [...world.platforms.keys()].flatMap((driver) => [...holdings.ids(driver)]);
  const macs = guestsOf(world).flatMap(({ nics }) => nics.map(({ mac }) => mac));
  return new Set([...ids, ...macs, ...holdings.addresses()]);
}

/** The ids, addresses and MACs that the cluster's guests have, whoever made them. */
export async function valuesInUse(
  cluster: ClusterConfig,
  pool: string,
  context: ResourceContext,
): Promise<Set<string>> {
  const { signal, warn } = context;
  let world: World;
  try {
    world = await withRuntime(cluster, context, (runtime) => {
      const needsAddresses = (): boolean => runtime.pools.get(pool)?.kind !== "range";
      return withSession(runtime, { fleets: [], readOnly: true, needsAddresses, signal }, async (session) => ({
        // A VM that is missing, or on a silent host, comes back with its id and addresses.
        otherRecords: await readOtherRecords(session),
        ...(await observeWorld(session)),
      }));
    });
  } catch (error) {
    // A stack that only allocates may share a configuration without having its drivers' secrets or packages.
    if (!isDroverError(error, "invalid-input") && !isDroverError(error, "missing-dependency")) throw error;
    warn?.(`The value was not checked against the cluster's guests. ${messageOf(error)}`);
    return new Set();
  }
  for (const { host, reason } of silencesOf(world)) {
    const advice = "Run it again when the cluster answers, or leave its drivers out to allocate without this check.";
    if (host === null) throw new DroverError("unreachable", `The values in use cannot be seen (${reason}). ${advice}`);
    warn?.(`The host ${host} does not answer, so one of its guests may have the value. ${reason}`);
  }
  return valuesOf(world);
}
