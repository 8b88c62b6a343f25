import crypto from "node:crypto";
import { canonicalJson } from "../base/json.js";
import type { Resolution, Wanted, WantedNic } from "../drivers/driver.js";
import type { Found } from "../drivers/observed.js";
import type { PoolDescription } from "../identity/pools/types.js";
import type { DesiredNic, DesiredVm } from "../model/desired.js";
import type { Mark, MarkNic, MarkRules, NicSetting } from "../model/mark.js";
import { withUnknownFields } from "../model/mark-format.js";
import { type Claimant, claim, isOwnedBy, type Ownership } from "../model/owners.js";
import { type Claim, claimsOf } from "./world.js";

export type Pools = ReadonlyMap<string, PoolDescription>;

/** All that decides what a VM should be, apart from the values that are allocated when the step runs. */
export interface Recipe {
  vm: DesiredVm;
  resolution: Resolution;
  driverType: string;
  uid: string;
  /** Its last mark, from the VM or else from the store. */
  previous: Mark | undefined;
  have: Found | undefined;
  id: string | undefined;
  host: string | null;
  owner: Claimant | undefined;
  storeId: string;
  groupRules: Pick<MarkRules, "floor" | "probed">;
  pools: Pools;
}

// The one-shot form, from Node 20.12, leaves no native object behind for the collector.
const sha256 = (text: string): string =>
  crypto.hash?.("sha256", text) ?? crypto.createHash("sha256").update(text).digest("hex");

/** 40 bits of the uid's hash, under the prefix for locally administered addresses. */
const deriveMac = (uid: string, index: number): string =>
  `02${sha256(`${uid}/${index}`).slice(0, 10).replace(/../g, ":$&")}`;

function poolOf(address: string, pools: Pools): string | undefined {
  for (const [name, pool] of pools) if (pool.kind !== "range" && pool.contains(address)) return name;
  return undefined;
}

export const isAdoption = ({ have }: Pick<Recipe, "have">): boolean => have !== undefined && !have.mark;

function macOf({ uid, previous, have }: Recipe, index: number): string {
  const seen = have?.nics[index]?.mac;
  // If an interface was removed by hand, the next one has slipped into its position.
  const hasSlipped = previous?.nics.some(({ mac }, position) => mac === seen && position !== index);
  return (hasSlipped ? undefined : seen) ?? previous?.nics[index]?.mac ?? deriveMac(uid, index);
}

function valuesOf(recipe: Recipe, nic: DesiredNic, index: number, allocated: string | undefined): MarkNic {
  const { uid, previous, have, pools } = recipe;
  const mac = nic.mac ?? macOf(recipe, index);
  const pool = nic.pool ?? (nic.address && poolOf(nic.address, pools));
  if (pool === undefined) return { mac, address: nic.address };
  const prior = previous?.nics[index];
  // Without a VM the address may have been freed, so the pool is asked again. It gives the same one if it was not.
  if (!have && nic.address === undefined && prior?.pool === pool) return { ...prior, mac, address: allocated };
  if (prior?.pool === pool && prior.address !== undefined && prior.address === (nic.address ?? prior.address)) {
    return { ...prior, mac };
  }
  const inUse = isAdoption(recipe)
    ? have?.nics[index]?.addresses.find((it) => pools.get(pool)?.contains(it))
    : undefined;
  const fixed = nic.address ?? inUse;
  return { mac, address: fixed ?? allocated, pool, claim: `${uid}/${fixed ?? index}` };
}

/** An adopted VM that declares no interfaces still holds the pool addresses that it uses. */
function inheritedNics(recipe: Recipe): MarkNic[] {
  const { uid, previous, have, pools } = recipe;
  if (!have) return [];
  if (previous) return previous.nics;
  return have.nics.map(({ mac, addresses }) => {
    const address = addresses.find((it) => poolOf(it, pools));
    return address ? { mac, address, pool: poolOf(address, pools), claim: `${uid}/${address}` } : { mac };
  });
}

const NIC_SETTINGS: readonly NicSetting[] = ["vlan", "mtu", "ipv6"];

function withSettings(values: MarkNic, nic: DesiredNic): MarkNic {
  const applied = NIC_SETTINGS.filter((setting) => nic[setting] !== undefined);
  return { ...values, ipv6: nic.ipv6 && { address: nic.ipv6.address }, applied };
}

function withdrawnSettings({ previous }: Recipe, nic: DesiredNic, index: number): NicSetting[] {
  const prior = previous?.nics[index];
  // The first release kept no list, and set the VLAN of every interface that was declared.
  const applied = prior?.applied ?? (prior && previous?.digests.addressing !== undefined ? ["vlan"] : []);
  return NIC_SETTINGS.filter((setting) => nic[setting] === undefined && applied.includes(setting));
}

function completeNic(recipe: Recipe, nic: DesiredNic, index: number, { mac, address }: MarkNic): WantedNic {
  const { have, pools } = recipe;
  const unset = withdrawnSettings(recipe, nic, index);
  const pool = nic.pool === undefined ? undefined : pools.get(nic.pool);
  const usualPrefix = address === undefined ? undefined : address.includes(":") ? 64 : 24;
  return {
    ...nic,
    mac,
    address,
    vlan: nic.vlan ?? (unset.includes("vlan") ? undefined : have?.nics[index]?.vlan),
    unset,
    prefixLength: nic.prefixLength ?? pool?.prefixLength ?? usualPrefix,
    gateway: nic.gateway ?? pool?.gateway,
    dns: nic.dns ?? (pool?.dns && [...pool.dns]),
  };
}

function digestsOf({ vm, uid, driverType, previous }: Recipe, nics: WantedNic[] | undefined): Mark["digests"] {
  const { cloudInit, cpuModel, firmware, storage } = vm;
  const addressing = nics?.map(({ address, pool, prefixLength, gateway, dns, ipv6 }) => [
    address ?? pool,
    prefixLength,
    gateway,
    dns,
    ...(ipv6 ? [ipv6.address ?? ipv6.pool, ipv6.prefixLength, ipv6.gateway] : []),
  ]);
  const declared = { cloudInit, addressing, driverOptions: vm.driverOptions[driverType], cpuModel, firmware, storage };
  const digests = { ...previous?.digests };
  for (const [field, value] of Object.entries(declared)) {
    if (value !== undefined) digests[field] = sha256(`${uid}\0${field}\0${canonicalJson(value)}`).slice(0, 16);
  }
  return digests;
}

/** The allocations that the VM still needs. */
export function openClaims(recipe: Recipe): Claim[] {
  const nics = recipe.vm.networks?.map((nic, index) => valuesOf(recipe, nic, index, undefined)) ?? [];
  return claimsOf({ nics: nics.filter(({ address }) => address === undefined) });
}

export function rulesOf({ placement, group, protect, failover, state }: DesiredVm): MarkRules {
  const { host: pin, labels, together } = placement;
  return {
    pin,
    labels,
    together,
    spread: group?.spread,
    spreadOver: group?.spreadOver,
    protect: protect || undefined,
    failover: failover || undefined,
    stopped: state === "stopped" || undefined,
  };
}

/** A VM that is made anew owes nothing to the stacks that owned the one before it. */
function ownershipOf({ previous, have, owner }: Recipe): Ownership {
  return claim(have || !owner || isOwnedBy(previous, owner.owner) ? previous : undefined, owner);
}

/** The VM as it should be, with the mark that it has once the step is through. `allocated` goes by interface. */
export function wantVm(recipe: Recipe, allocated: readonly (string | undefined)[] = []): Wanted {
  const { vm, uid, previous, have } = recipe;
  const pairs = vm.networks?.map(
    (nic, index) => [nic, withSettings(valuesOf(recipe, nic, index, allocated[index]), nic)] as const,
  );
  const nics = pairs?.map(([nic, values], index) => completeNic(recipe, nic, index, values));
  const host = have?.host ?? recipe.host;
  const mark: Mark = {
    fleet: vm.fleet,
    key: vm.key,
    uid,
    generation: (previous?.generation ?? 0) + 1,
    id: recipe.id,
    ...ownershipOf(recipe),
    store: recipe.storeId,
    group: vm.group?.name,
    spare: vm.spare,
    image: vm.image ?? previous?.image,
    nics: pairs?.map(([, values]) => values) ?? inheritedNics(recipe),
    disks: vm.disks?.map(({ name, keep, storage }) => ({ name, keep, storage })) ?? previous?.disks ?? [],
    digests: digestsOf(recipe, nics),
    rules: { ...rulesOf(vm), ...recipe.groupRules },
    heldOn: vm.state === "stopped" ? (host ?? undefined) : undefined,
    notes: have?.mark?.notes,
  };
  const { cpus, memoryMiB, hostDiskMiB, excluded, warnings, resolved } = recipe.resolution;
  return {
    cpus,
    memoryMiB,
    hostDiskMiB,
    excluded,
    warnings,
    resolved,
    vm,
    id: recipe.id,
    host,
    nics,
    mark: withUnknownFields(mark, previous),
  };
}
