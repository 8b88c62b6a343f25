import { DroverError } from "../../../base/errors.js";
import { allSlots, heldIn, markNicsOf } from "../../../plan/fleet/nics.js";
import { addressesIn, type Claim } from "../../../plan/state/world.js";
import type { ConvergeTask } from "../../../plan/task.js";
import type { Session } from "../../session.js";
import { type Executing, release } from "../writes.js";

/** A run that was cut off may have drawn this very address for the VM, under a claim that no mark came to name. */
async function releaseHolderOf(address: string, claims: readonly Claim[], session: Session): Promise<void> {
  for (const claim of claims) {
    const value = await session.runtime.registry.lookup(claim.pool, claim.key, { signal: session.signal });
    if (value === address) await release(session, [claim]);
  }
}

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
  const revertsTo = recipe.have?.mark?.pending?.before?.nics ?? [];
  const used = new Set([...held, ...addressesIn({ nics: [...wanted, ...revertsTo] })].map(({ claim }) => claim));
  const unwanted = member.record?.claims.filter(({ key }) => !used.has(key)) ?? [];
  for (const { pool, claim, address } of addressesIn({ nics: wanted })) {
    if (pool === undefined || claim === undefined || address === undefined || !runtime.pools.has(pool)) continue;
    if (held.some((it) => it.pool === pool && it.claim === claim && it.address === address)) continue;
    const earlier = unwanted.filter((it) => it.pool === pool);
    await releaseHolderOf(address, earlier, session);
    assertActive();
    await runtime.registry.reserve(pool, claim, address, { signal });
  }
  return allocated;
}
