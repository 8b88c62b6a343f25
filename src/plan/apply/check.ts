import { suggest } from "../../base/text.js";
import type { Pools } from "../want.js";
import { appendTo, type Guest, guestsOf, type World } from "../world.js";
import type { Findings } from "./findings.js";
import type { Subject } from "./match.js";

/** The addresses that a guest holds or shows, each with its network if that is known. */
export function addressesOf({ mark, nics, phase }: Guest): { address: string; network: string | undefined }[] {
  if (phase === "retained") return [];
  const held = (mark?.nics ?? []).flatMap(({ address }, index) =>
    address ? [{ address, network: nics[index]?.network }] : [],
  );
  return [...held, ...nics.flatMap(({ addresses, network }) => addresses.map((address) => ({ address, network })))];
}

function checkPools({ vm }: Subject, pools: Pools, findings: Findings): void {
  vm.networks?.forEach(({ pool: name, prefixLength }, index) => {
    if (name === undefined) return;
    const pool = pools.get(name);
    const field = `networks[${index}].pool`;
    if (!pool) findings.refuse(vm, field, `There is no pool "${name}". ${suggest(name, [...pools.keys()])}`);
    else if (pool.kind === "range" || pool.kind === "mac")
      findings.refuse(vm, field, `"${name}" holds no addresses. Name a subnet.`);
    else if ((prefixLength ?? pool.prefixLength) === undefined) {
      findings.warnings.add(`The pool "${name}" has no cidr, so guests are given /24, or /64 for IPv6.`);
    }
  });
}

function checkPin({ vm, platform }: Subject, findings: Findings): void {
  const { host } = vm.placement;
  const known = [...platform.hosts.map(({ name }) => name), ...platform.silent.flatMap((it) => it.host ?? [])];
  if (host === undefined || known.includes(host) || platform.hosts.length === 0) return;
  findings.refuse(vm, "placement.host", `There is no host "${host}". ${suggest(host, known)}`);
}

function checkFailover({ vm, platform }: Subject, findings: Findings): void {
  if (!vm.failover) return;
  if (!platform.canFailOver) {
    const message = `The driver "${platform.name}" cannot start a VM on another host. Remove failover.`;
    findings.refuse(vm, "failover", message, "unsupported");
  } else if (vm.autostart) {
    const message = "A host that returns would start a second copy on the same disks. Remove autostart or failover.";
    findings.refuse(vm, "autostart", message);
  }
}

function checkLasting({ vm, have }: Subject, findings: Findings): void {
  if (have && vm.id !== undefined && vm.id !== have.id) {
    findings.refuse(vm, "id", `${vm.name} has the id ${have.id}, and an id never changes. Correct it or leave it out.`);
  }
  vm.disks?.forEach(({ name, storage }, index) => {
    const made = have?.mark?.disks.find((disk) => disk.name === name);
    if (!made || storage === undefined || made.storage === undefined || storage === made.storage) return;
    findings.refuse(
      vm,
      `disks[${index}].storage`,
      `The disk is on "${made.storage}" and cannot be moved. Add a new disk.`,
    );
  });
}

/** Checks what the fleet names against the cluster: pools, hosts, ids and static addresses. */
export function checkSubjects(subjects: readonly Subject[], world: World, pools: Pools, findings: Findings): void {
  const holders = new Map<string, Guest[]>();
  for (const guest of guestsOf(world)) {
    if (guest.phase !== "remnant") appendTo(holders, `${guest.driver}/${guest.id}`, guest);
    for (const { address, network } of addressesOf(guest)) appendTo(holders, `${address} ${network}`, guest);
  }
  const types = [...world.platforms.values()].map(({ type }) => type);

  for (const subject of subjects) {
    const { vm, have, platform, member, previous } = subject;
    const otherHolder = (what: string): Guest | undefined =>
      holders.get(what)?.find((guest) => guest.id !== member.guest?.id && guest.mark?.uid !== member.uid);
    checkPools(subject, pools, findings);
    checkPin(subject, findings);
    checkFailover(subject, findings);
    checkLasting(subject, findings);
    const taker = have || vm.id === undefined ? undefined : otherHolder(`${platform.name}/${vm.id}`);
    if (taker)
      findings.refuse(vm, "id", `The VM "${taker.name}" has this id. Adopt it, or choose another id.`, "conflict");
    vm.networks?.forEach(({ address, network }, index) => {
      const user = address && address !== previous?.nics[index]?.address && otherHolder(`${address} ${network}`);
      if (!user) return;
      const message = `The VM "${user.name}" has this address. Free it in an earlier apply, or choose another.`;
      findings.refuse(vm, `networks[${index}].address`, message, "conflict");
    });
    for (const type of Object.keys(vm.driverOptions)) {
      if (!types.includes(type))
        findings.warnings.add(`driverOptions.${type} has no effect: the cluster has no such driver.`);
    }
  }
}
