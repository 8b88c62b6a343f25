import { suggest } from "../../base/text.js";
import type { Holder, Holdings } from "../state/holdings.js";
import type { Findings } from "./findings.js";
import type { Subject } from "./match.js";
import { allSlots, heldIn, type Slot } from "./nics.js";
import type { Pools, Recipe } from "./recipe.js";
import { wantVm } from "./want.js";

function checkPool({ vm }: Subject, slot: Slot, pools: Pools, findings: Findings): void {
  const { pool: name, prefixLength } = slot.declared;
  if (name === undefined) return;
  const pool = pools.get(name);
  const refuse = (message: string): void => findings.refuse(vm, `${slot.path}.pool`, message);
  if (!pool) refuse(`There is no pool "${name}". ${suggest(name, [...pools.keys()])}`);
  else if (pool.kind === "range" || pool.kind === "mac") refuse(`"${name}" holds no addresses. Name a subnet.`);
  else if (slot.isIpv6 && pool.kind === "ipv4") refuse(`"${name}" holds IPv4 addresses. Name an IPv6 subnet.`);
  else if (!slot.isIpv6 && slot.nic.ipv6 && pool.kind === "ipv6") {
    refuse(`"${name}" is IPv6, and the interface has ipv6 as well. Keep one of them.`);
  } else if ((prefixLength ?? pool.prefixLength) === undefined) {
    findings.warnings.add(`The pool "${name}" has no cidr, so guests are given /24, or /64 for IPv6.`);
  }
}

export interface Surroundings {
  pools: Pools;
  holdings: Holdings;
  /** Why the store cannot say what is on a silent host, if it cannot. */
  doubt: string | undefined;
}

/** Checks the VM's pools, and that no other VM has an address or a MAC that it is about to take. It says if it may go on. */
export function checkAddresses(
  subject: Subject,
  { pools, holdings, doubt }: Surroundings,
  findings: Findings,
): boolean {
  const { vm, have, member, previous, presence } = subject;
  let isBlocked = false;
  const block = (reason: string): void => {
    if (!isBlocked) findings.block(vm, reason);
    isBlocked = true;
  };
  const clash = (holder: Holder | undefined, path: string, what: string): void => {
    if (!holder && have && doubt !== undefined)
      block(`It needs a new ${what}, and a VM on a silent host may hold one that the store has lost.`);
    else if (holder?.source === "recorded") block(`${holder.who} may have its ${what}.`);
    else if (holder) {
      const message = `${holder.who} has this ${what}. Free it in an earlier apply, or choose another.`;
      findings.refuse(vm, path, message, "conflict");
    }
  };

  for (const slot of allSlots(vm)) {
    const { nic, index, declared, path } = slot;
    const present = have?.nics[index];
    const staysPut = present?.network === nic.network && (nic.vlan === undefined || nic.vlan === present.vlan);
    const prior = heldIn(previous?.nics, slot);
    checkPool(subject, slot, pools, findings);
    if (declared.address !== undefined && !(staysPut && declared.address === prior?.address)) {
      clash(holdings.addressHolder(declared.address, member, nic), `${path}.address`, "address");
    }
    const isMissing = !have && presence?.status === "absent" && presence.record?.created;
    if (isMissing && declared.address === undefined && prior?.address !== undefined && prior.pool === declared.pool) {
      const holder = declared.pool === undefined ? undefined : holdings.addressHolder(prior.address, member, nic);
      if (holder)
        findings.warnings.add(`${holder.who} has ${prior.address}, so ${vm.key} is created with a new address.`);
    }
    if (!slot.isIpv6 && nic.mac !== undefined && !(staysPut && nic.mac === present?.mac)) {
      const holder = holdings.macHolder(nic.mac, member, nic);
      clash(holder, `${path}.mac`, "MAC");
      const distant = holder ? undefined : holdings.macHolder(nic.mac, member);
      if (distant) findings.warnings.add(`${distant.who} has the MAC of ${vm.key}, on another network.`);
    }
  }
  return !isBlocked;
}

/** A pool whose subnet was changed would leave a VM with its old address and a gateway that it cannot reach. */
export function checkSubnets(recipe: Recipe, findings: Findings): void {
  const { vm, have, previous, pools } = recipe;
  for (const slot of allSlots(vm)) {
    const { pool, gateway, address: declared } = slot.declared;
    const prior = heldIn(previous?.nics, slot);
    const address = declared ?? (prior?.pool === pool ? prior?.address : undefined);
    if (pool === undefined || address === undefined || pools.get(pool)?.isInSubnet?.(address) !== false) continue;
    const fault = `${vm.key} has ${address}, which is outside the subnet of the pool "${pool}".`;
    if (!have && declared === undefined) {
      findings.warnings.add(`${fault} It is created with a new address.`);
    } else if (gateway === undefined) {
      const remedy = "Restore the pool's cidr. To renumber VMs, give the new subnet a pool of another name.";
      const applied = address === prior?.address ? have?.mark?.digests.addressing : undefined;
      if (applied === undefined || applied === wantVm(recipe).mark.digests.addressing)
        findings.warnings.add(`${fault} ${remedy}`);
      else findings.refuse(vm, `${slot.path}.pool`, `${fault} ${remedy}`);
    }
  }
}

/** An adopted VM keeps its address, so that has to be known. */
export function checkAdoptedAddresses(recipe: Recipe, findings: Findings): void {
  const { vm, have } = recipe;
  const { nics } = wantVm(recipe).mark;
  for (const slot of allSlots(vm)) {
    const { pool, address } = heldIn(nics, slot) ?? {};
    if (pool === undefined || address !== undefined || !have?.nics[slot.index]) continue;
    findings.refuse(vm, slot.path, `${vm.name} shows no address of this pool. Declare the address that it has.`);
  }
}
