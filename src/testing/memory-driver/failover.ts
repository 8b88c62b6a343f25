import { DroverError, type Problem } from "../../base/errors.js";
import type { FailoverCapability } from "../../drivers/capabilities.js";
import type { Refusal } from "../../drivers/driver.js";
import type { LostVm } from "../../drivers/observed.js";
import type { DesiredVm } from "../../model/desired.js";
import { accessTo } from "./access.js";
import { type Hardware, isStale, type Machine } from "./hardware.js";

const refuse = (message: string): Refusal => ({ refused: [{ path: "failover", message }] });

/** What speaks against `failover: true` for this VM. */
export function refuseFailover(hardware: Hardware, vm: DesiredVm, machine: Machine | undefined): Problem[] {
  if (!vm.failover) return [];
  const storage = machine ? machine.storage : vm.storage;
  const isLocal =
    [storage, ...(vm.disks ?? []).map((disk) => disk.storage ?? storage)].some((it) => !hardware.isShared(it)) ||
    machine?.disks.some(({ name }) => !hardware.hasShared(machine, name));
  const shared = hardware.sharedStorage.map((name) => `"${name}"`).join(" or ") || "shared storage";
  const reasons = [
    isLocal && `A disk would die with its host. Put every disk on ${shared}.`,
    (vm.autostart ?? machine?.autostart) && "A host that returns would start its stale copy. Set autostart: false.",
  ];
  return reasons.flatMap((message) => (message ? [{ path: "failover", message }] : []));
}

/** Nothing here checks that the host is off, so a failover without a fence shows in `truth()` as two running copies. */
export function createFailover(hardware: Hardware): FailoverCapability {
  const { reach, stamp, finish } = accessTo(hardware);
  const isReal = (machine: Machine): boolean => !machine.isHusk && !isStale(machine);
  const isOriginal = (machine: Machine): boolean =>
    isReal(machine) && (hardware.markOf(machine).mark?.id ?? machine.id) === machine.id;
  // Independent hosts tell nobody of a migration that someone else made.
  const lastHostOf = ({ host, writtenOn = host }: Machine): string => (hardware.hasUniqueIds ? host : writtenOn);
  const find = ({ id, mark }: LostVm): Machine | undefined =>
    hardware.with(mark.uid).findLast((machine) => machine.id === id && isReal(machine));

  function supersede(machine: Machine, to: string): Machine {
    const successor = structuredClone(machine);
    hardware.halt(Object.assign(successor, { isMigrating: false }));
    machine.isSuperseded = true;
    if (machine.state === "stopped") hardware.halt(machine);
    hardware.relocate(hardware.insert(successor), to);
    return successor;
  }

  return {
    placement: "drover",
    list: async () =>
      [...hardware.machines].filter(isReal).flatMap((machine) => {
        const { mark } = hardware.markOf(machine);
        const { id, name, build } = machine;
        // A VM that was built again while its host was gone has taken the place of the old one.
        if (!mark?.rules.failover || hardware.with(mark.uid).findLast(isOriginal) !== machine) return [];
        return [{ id, name, host: lastHostOf(machine), cpus: build.cpus, memoryMiB: build.memoryMiB, mark }];
      }),
    async assess(lost) {
      const machine = find(lost);
      if (!machine) return refuse("Its disks are gone.");
      if (!hardware.hasShared(machine)) return refuse(`Its disks are on ${lost.host} alone.`);
      if (typeof machine.mobility === "object") return refuse(`It cannot run elsewhere: ${machine.mobility.never}.`);
      return {};
    },
    async takeOver(lost, { to, mark, state }, context) {
      context.beforeWrite();
      reach(hardware.checkHost(to));
      const machine = find(lost);
      if (!machine) throw new DroverError("not-found", `The disks of ${lost.name} are gone.`);
      if (![to, lost.host].includes(machine.host) && lastHostOf(machine) !== lost.host)
        throw new DroverError("conflict", `${lost.name} is on ${machine.host}, not on ${lost.host}. Look again.`);
      const successor = machine.host === to ? machine : supersede(machine, to);
      stamp(successor, mark);
      return finish(successor, state, context);
    },
  };
}
