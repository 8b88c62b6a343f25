import { suggest } from "../../base/text.js";
import type { Holdings } from "../state/holdings.js";
import type { World } from "../state/world.js";
import { checkAddresses, type Surroundings } from "./check-addresses.js";
import type { Findings } from "./findings.js";
import type { Subject } from "./match.js";

function checkPin({ vm, platform }: Subject, findings: Findings): void {
  const { host } = vm.placement;
  if (host === undefined || platform.hosts.length === 0) return;
  const known = [...platform.hosts.map(({ name }) => name), ...platform.silent.flatMap((it) => it.host ?? [])];
  if (known.includes(host)) return;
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

function checkId({ vm, have, platform, member }: Subject, holdings: Holdings, findings: Findings): void {
  const holder = have || vm.id === undefined ? undefined : holdings.idHolder(platform.name, vm.id, member);
  if (holder) findings.refuse(vm, "id", `${holder.who} has this id. Adopt it, or choose another id.`, "conflict");
}

/** A VM that is made again gets the kept disks of the one before it, so it has to declare them. */
function checkKeptDisks({ vm, have, member, previous }: Subject, findings: Findings): void {
  if (have || !member.guest || !vm.disks) return;
  const { phase, disks } = member.guest;
  for (const { name, keep } of previous?.disks ?? []) {
    const mayBeLeft = keep && (phase === "remnant" || disks.some((disk) => disk.name === name));
    if (!mayBeLeft || vm.disks.some((disk) => disk.name === name)) continue;
    const remedy = "Declare it, give the VM another key, or delete it with deleteKeptDisks.";
    findings.refuse(vm, "disks", `The disk "${name}" of an earlier ${vm.key} is kept. ${remedy}`, "protected");
  }
}

/** Checks what the fleet names against the cluster, and gives the subjects that are not blocked. */
export function checkSubjects(
  subjects: readonly Subject[],
  surroundings: Surroundings & { world: World },
  findings: Findings,
): Subject[] {
  const { world, holdings } = surroundings;
  const types = [...world.platforms.values()].map(({ type }) => type);
  return subjects.filter((subject) => {
    checkPin(subject, findings);
    checkFailover(subject, findings);
    checkLasting(subject, findings);
    checkId(subject, holdings, findings);
    checkKeptDisks(subject, findings);
    for (const type of Object.keys(subject.vm.driverOptions)) {
      if (!types.includes(type))
        findings.warnings.add(`driverOptions.${type} has no effect: the cluster has no such driver.`);
    }
    return checkAddresses(subject, surroundings, findings);
  });
}
