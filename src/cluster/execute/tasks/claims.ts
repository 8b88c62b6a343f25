import { DroverError } from "../../../base/errors.js";
import { allSlots, heldIn, markNicsOf } from "../../../plan/fleet/nics.js";
import { addressesIn } from "../../../plan/state/world.js";
import type { ConvergeTask } from "../../../plan/task.js";
import type { Executing } from "../writes.js";

/** Takes the task's addresses from their pools. It gives those that the pools chose, by claim. */
export async function claimAddresses(
  { session, usedAddresses }: Executing,
  { member, recipe }: ConvergeTask,
): Promise<Map<string, string>> {
  const { runtime, signal, assertActive } = session;
  const allocated = new Map<string, string>();
  const wanted = markNicsOf(recipe);
  for (const slot of allSlots(recipe.vm)) {
    const { pool, claim, address } = heldIn(wanted, slot) ?? {};
    if (pool === undefined || claim === undefined || address !== undefined) continue;
    const allocate = (): Promise<string> => {
      assertActive();
      return runtime.registry.allocate(pool, claim, { avoid: usedAddresses, signal });
    };
    const isUsable = (value: string): boolean =>
      runtime.pools.get(pool)?.isInSubnet?.(value) !== false && !recipe.holdings.addressHolder(value, member, slot.nic);
    let value = await allocate();
    // An earlier attempt took it, and since then another VM has, or the pool has moved.
    if (!isUsable(value)) {
      assertActive();
      await runtime.registry.release(pool, claim, { signal });
      value = await allocate();
    }
    if (slot.isIpv6 && !value.includes(":")) {
      throw new DroverError("invalid-input", `The pool "${pool}" gave ${value} for ${slot.path}. Name an IPv6 pool.`);
    }
    allocated.set(claim, value);
  }
  const held = addressesIn(recipe.have?.mark ?? { nics: [] });
  for (const { pool, claim, address } of addressesIn({ nics: wanted })) {
    if (pool === undefined || claim === undefined || address === undefined || !runtime.pools.has(pool)) continue;
    if (held.some((it) => it.pool === pool && it.claim === claim && it.address === address)) continue;
    assertActive();
    await runtime.registry.reserve(pool, claim, address, { signal });
  }
  return allocated;
}
