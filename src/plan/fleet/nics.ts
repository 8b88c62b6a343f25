import type { WantedNic } from "../../drivers/driver.js";
import type { DesiredIpv6, DesiredNic, DesiredVm } from "../../model/desired.js";
import type { MarkAddress, MarkNic, NicSetting } from "../../model/mark.js";
import { sha256 } from "./digests.js";
import type { Pools, Recipe } from "./recipe.js";

/** The addresses that pools have handed out for one VM, by claim. */
export type Allocated = ReadonlyMap<string, string>;

/** One of the two addresses that an interface can have. */
export interface Slot {
  nic: DesiredNic;
  index: number;
  isIpv6: boolean;
  declared: DesiredNic | DesiredIpv6;
  /** Its place in the VM's spec. */
  path: string;
}

function slotsOf(nic: DesiredNic, index: number): [Slot, Slot] | [Slot] {
  const path = `networks[${index}]`;
  const first = { nic, index, isIpv6: false, declared: nic, path };
  return nic.ipv6 ? [first, { nic, index, isIpv6: true, declared: nic.ipv6, path: `${path}.ipv6` }] : [first];
}

// The members of a group mostly share one list.
const slotsIn = new WeakMap<readonly DesiredNic[], readonly Slot[]>();

/** Every address of the VM's declared interfaces. */
export function allSlots({ networks }: DesiredVm): readonly Slot[] {
  if (!networks) return [];
  if (!slotsIn.has(networks)) slotsIn.set(networks, networks.flatMap(slotsOf));
  return slotsIn.get(networks) ?? [];
}

export const heldIn = (nics: readonly MarkNic[] | undefined, { index, isIpv6 }: Slot): MarkAddress | undefined =>
  isIpv6 ? nics?.[index]?.ipv6 : nics?.[index];

/** 40 bits of the uid's hash, under the prefix for locally administered addresses. */
const deriveMac = (uid: string, index: number): string =>
  `02${sha256(`${uid}/${index}`).slice(0, 10).replace(/../g, ":$&")}`;

function macOf({ uid, previous, have }: Recipe, index: number): string {
  const seen = have?.nics[index]?.mac;
  // If an interface was removed by hand, the next one has slipped into its position.
  const hasSlipped = previous?.nics.some(({ mac }, position) => mac === seen && position !== index);
  return (hasSlipped ? undefined : seen) ?? previous?.nics[index]?.mac ?? deriveMac(uid, index);
}

function poolOf(address: string, pools: Pools): string | undefined {
  for (const [name, pool] of pools) if (pool.kind !== "range" && pool.contains(address)) return name;
  return undefined;
}

/** Whether an address goes with its VM into another pool, as it does when a pool is renamed or split. */
function followsInto(pool: string, { address, pool: earlier }: MarkAddress, recipe: Recipe, { nic }: Slot): boolean {
  const { pools, holdings, uid, have } = recipe;
  if (address === undefined) return false;
  const isRenamed = earlier !== undefined && !pools.has(earlier) && pools.get(pool)?.isInSubnet?.(address);
  const fits = isRenamed || pools.get(pool)?.contains(address);
  return fits === true && !holdings.addressHolder(address, { uid, guest: have }, nic);
}

function addressOf(recipe: Recipe, slot: Slot, allocated: Allocated | undefined): MarkAddress {
  const { uid, previous, have, pools } = recipe;
  const { declared, index, isIpv6 } = slot;
  const pool = declared.pool ?? (declared.address && poolOf(declared.address, pools));
  if (pool === undefined) return { address: declared.address };
  const prior = heldIn(previous?.nics, slot);
  // Without a VM the address may have been freed, so the pool is asked again. It gives the same one if it was not.
  if (!have && declared.address === undefined && prior?.pool === pool && prior.claim !== undefined) {
    return { address: allocated?.get(prior.claim), pool, claim: prior.claim };
  }
  if (prior?.address !== undefined) {
    const stays = declared.address
      ? declared.address === prior.address
      : prior.pool === pool || followsInto(pool, prior, recipe, slot);
    if (stays) return { address: prior.address, pool, claim: prior.claim ?? `${uid}/${prior.address}` };
  }
  const inUse = have?.mark ? undefined : have?.nics[index]?.addresses.find((it) => pools.get(pool)?.contains(it));
  const fixed = declared.address ?? inUse;
  const claim = `${uid}/${fixed ?? (isIpv6 ? `${index}/ipv6` : index)}`;
  return { address: fixed ?? allocated?.get(claim), pool, claim };
}

/** An adopted VM that declares no interfaces still holds the pool addresses that it uses. */
function inheritedNics({ uid, previous, have, pools }: Recipe): MarkNic[] {
  if (!have) return [];
  if (have.mark) return have.mark.nics;
  return have.nics.map(({ mac, addresses }, index) => {
    const prior = previous?.nics[index];
    if (prior?.address !== undefined) return prior;
    const address = addresses.find((it) => poolOf(it, pools));
    return address ? { mac, address, pool: poolOf(address, pools), claim: `${uid}/${address}` } : (prior ?? { mac });
  });
}

const NIC_SETTINGS: readonly NicSetting[] = ["vlan", "mtu", "ipv6"];

/** The interfaces' lasting values, as the mark holds them. An address that a pool has yet to hand out is missing. */
export function markNicsOf(recipe: Recipe, allocated?: Allocated): MarkNic[] {
  if (!recipe.vm.networks) return inheritedNics(recipe);
  return recipe.vm.networks.map((nic, index) => {
    const [first, second] = slotsOf(nic, index);
    return {
      mac: nic.mac ?? macOf(recipe, index),
      ...addressOf(recipe, first, allocated),
      ipv6: second && addressOf(recipe, second, allocated),
      applied: NIC_SETTINGS.filter((setting) => nic[setting] !== undefined),
    };
  });
}

function withdrawnSettings({ previous }: Recipe, nic: DesiredNic, index: number): NicSetting[] {
  const prior = previous?.nics[index];
  // The first release kept no list, and set the VLAN of every interface that was declared.
  const applied = prior?.applied ?? (prior && previous?.digests.addressing !== undefined ? ["vlan"] : []);
  return NIC_SETTINGS.filter((setting) => nic[setting] === undefined && applied.includes(setting));
}

function completeAddress(declared: DesiredIpv6, address: string | undefined, pools: Pools): DesiredIpv6 {
  const pool = declared.pool === undefined ? undefined : pools.get(declared.pool);
  const usualPrefix = address === undefined ? undefined : address.includes(":") ? 64 : 24;
  const prefixLength = declared.prefixLength ?? pool?.prefixLength ?? usualPrefix;
  return { pool: declared.pool, address, prefixLength, gateway: declared.gateway ?? pool?.gateway };
}

/** A declared interface with its values, and with what its pools say. */
export function completeNic(recipe: Recipe, nic: DesiredNic, index: number, values: MarkNic): WantedNic {
  const { have, pools } = recipe;
  const unset = withdrawnSettings(recipe, nic, index);
  const servers = [nic.pool, nic.ipv6?.pool].map((pool) => (pool === undefined ? undefined : pools.get(pool)?.dns));
  return {
    unset,
    ...nic,
    ...completeAddress(nic, values.address, pools),
    ipv6: nic.ipv6 && completeAddress(nic.ipv6, values.ipv6?.address, pools),
    mac: values.mac,
    vlan: nic.vlan ?? (unset.includes("vlan") ? undefined : have?.nics[index]?.vlan),
    dns: nic.dns ?? (servers.some(Boolean) ? servers.flatMap((it) => it ?? []) : undefined),
  };
}
