import { DroverError, isDroverError, messageOf } from "../../base/errors.js";
import { observeWorld } from "../../cluster/observe/world.js";
import { withSession } from "../../cluster/session.js";
import { guestsOf, type World } from "../../plan/world.js";
import type { ClusterConfig } from "./config.js";
import type { ResourceContext } from "./lifecycle.js";
import { withRuntime } from "./open.js";

function valuesOf(world: World): Set<string> {
  const ofGuests = guestsOf(world).flatMap(({ id, nics, mark }) => [
    id,
    ...nics.flatMap(({ mac, addresses }) => [mac, ...addresses]),
    ...(mark?.nics ?? []).flatMap(({ address, ipv6 }) => [address, ipv6?.address]),
  ]);
  return new Set([...ofGuests, ...world.reservations.map(({ id }) => id)].filter((value) => value !== undefined));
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
      return withSession(runtime, { fleets: [], readOnly: true, needsAddresses, signal }, observeWorld);
    });
  } catch (error) {
    // A stack that only allocates may share a configuration without having its drivers' secrets or packages.
    if (!isDroverError(error, "invalid-input") && !isDroverError(error, "missing-dependency")) throw error;
    warn?.(`The value was not checked against the cluster's guests. ${messageOf(error)}`);
    return new Set();
  }
  for (const { host, reason } of [...world.platforms.values()].flatMap(({ silent }) => silent)) {
    const advice = "Run it again when the cluster answers, or leave its drivers out to allocate without this check.";
    if (host === null) throw new DroverError("unreachable", `The values in use cannot be seen (${reason}). ${advice}`);
    warn?.(`The host ${host} does not answer, so one of its guests may have the value. ${reason}`);
  }
  return valuesOf(world);
}
