import type { Problem } from "../base/errors.js";
import { suggest } from "../base/text.js";
import type { DesiredFleet, DesiredGroup, DesiredVm } from "./desired.js";

const quote = JSON.stringify;

/** Finds what two VMs of a fleet may not share. */
export function checkAcrossVms(fleet: DesiredFleet): Problem[] {
  const problems: Problem[] = [];
  const vms = fleet.groups.flatMap(({ members, spares }) => [...members, ...spares]);
  const holders = new Map<string, DesiredVm>();
  const [byKey, byName] = [new Map<string, DesiredVm>(), new Map<string, DesiredVm>()];
  const clash = (vm: DesiredVm, holder: DesiredVm, what: string, field: string, remedy: string): void => {
    const message = `Duplicate ${what}: ${fleet.pathOf(holder, "") || "another VM"} has it too. ${remedy}`;
    problems.push({ path: fleet.pathOf(vm, field), message });
  };
  const claim = (vm: DesiredVm, what: string, field: string, remedy: string): void => {
    const holder = holders.get(what);
    if (holder) clash(vm, holder, what, field, remedy);
    else holders.set(what, vm);
  };

  for (const vm of vms) {
    const [keyHolder, namesake] = [byKey.get(vm.key), byName.get(vm.name)];
    if (keyHolder)
      clash(vm, keyHolder, `key ${quote(vm.key)}`, vm.key === vm.name ? "name" : "key", "Keys are unique in a fleet.");
    else {
      byKey.set(vm.key, vm);
      if (namesake) clash(vm, namesake, `name ${quote(vm.name)}`, "name", "Rename one.");
      else byName.set(vm.name, vm);
    }
    const id = vm.adopt?.id ?? vm.id;
    if (id !== undefined) claim(vm, `id ${quote(vm.driver ? `${vm.driver}/${id}` : id)}`, "id", "Change one.");
    if (vm.id !== undefined && id !== vm.id) {
      problems.push({ path: fleet.pathOf(vm, "id"), message: 'This differs from the id under "adopt". Remove one.' });
    }
    vm.networks?.forEach(({ network, vlan, address, mac, ipv6 }, index) => {
      if (!(address ?? mac ?? ipv6)) return;
      const segment = `${quote(network)}${vlan ? ` VLAN ${vlan}` : ""}`;
      for (const [field, fixed] of [
        ["address", address],
        ["ipv6.address", ipv6?.address],
      ]) {
        if (fixed)
          claim(vm, `address ${fixed} on ${segment}`, `networks[${index}].${field}`, "Use a pool, or change one.");
      }
      if (mac) claim(vm, `MAC ${mac}`, `networks[${index}].mac`, "Leave it out, or change one.");
    });
  }
  for (const vm of vms) {
    vm.formerly.forEach((former, index) => {
      const field = `formerly[${index}]`;
      if (!byKey.has(former)) claim(vm, `former key ${quote(former)}`, field, "Remove one.");
      else {
        const message = `${quote(former)} is listed as both a current and a former key. Apply the rename first, then reuse it.`;
        problems.push({ path: fleet.pathOf(vm, field), message });
      }
    });
  }
  return [...problems, ...fleet.groups.flatMap(checkSurge)];
}

function checkSurge({ path, members, spares }: DesiredGroup): Problem[] {
  if (spares.length === 0) return [];
  const vms = [...members, ...spares];
  const kept = vms.find(({ disks }) => disks?.some(({ keep }) => keep));
  const fixed = vms.find(({ networks }) => networks?.some(({ address, mac, ipv6 }) => address ?? mac ?? ipv6?.address));
  const reason = kept ? `${kept.name} has a kept disk` : fixed && `${fixed.name} has a fixed address`;
  if (!reason) return [];
  const message = `A spare cannot stand in for a member, because ${reason}. Remove surge, and let the floor allow one down.`;
  return [{ path: `${path}.rollout.surge`, message }];
}

/** Checks that group names are unique, and that `after` names groups and has no cycle. */
export function checkGroupOrder({ groups }: DesiredFleet): Problem[] {
  const problems: Problem[] = [];
  const byName = new Map<string, DesiredGroup>();
  for (const group of groups) {
    if (group.name === null) continue;
    if (!byName.has(group.name)) byName.set(group.name, group);
    else
      problems.push({ path: `${group.path}.name`, message: `Two groups are named ${quote(group.name)}. Rename one.` });
  }
  const formerNames = new Set<string>();
  for (const { path, formerly } of groups) {
    for (const [index, former] of formerly.entries()) {
      const message = `Another group has or had the name ${quote(former)}. Apply the rename first, then reuse the name.`;
      if (byName.has(former) || formerNames.has(former)) problems.push({ path: `${path}.formerly[${index}]`, message });
      formerNames.add(former);
    }
  }
  const waiting = new Map(byName);
  for (let before = Number.POSITIVE_INFINITY; waiting.size < before; ) {
    before = waiting.size;
    for (const [name, { after }] of waiting) if (!after.some((other) => waiting.has(other))) waiting.delete(name);
  }
  for (const [name, { path, after }] of byName) {
    if (waiting.has(name))
      problems.push({ path: `${path}.after`, message: "This waits on a cycle of groups. Break it." });
    after.forEach((other, index) => {
      if (byName.has(other)) return;
      const message = `There is no group ${quote(other)}. ${suggest(other, [...byName.keys()])}`;
      problems.push({ path: `${path}.after[${index}]`, message });
    });
  }
  return problems;
}
