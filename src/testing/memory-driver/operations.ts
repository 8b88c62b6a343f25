import { DroverError } from "../../base/errors.js";
import { suggest } from "../../base/text.js";
import { parseDuration, parseSize } from "../../base/units.js";
import { compareVm, type Difference, diffVm, type Judgement } from "../../drivers/diff.js";
import type { Driver, DriverContext, Wanted } from "../../drivers/driver.js";
import type { Found, Sighting } from "../../drivers/observed.js";
import { describeLoss } from "../../model/loss.js";
import { accessTo, pass } from "./access.js";
import { blankMachine, buildOf, disksOf, IMAGE_SIZE_MIB } from "./build.js";
import { refuseFailover } from "./failover.js";
import { type Detail, type Hardware, isStale, type Machine } from "./hardware.js";
import { assertImageStored, type StoredImages } from "./images.js";
import { snapshotLosses } from "./snapshots.js";
import type { DriverCall } from "./types.js";

export type Operations = Required<Pick<Driver, Exclude<DriverCall["op"], "review">>>;

const DEFAULT_MEMORY_MIB = 1024;

function judge({ kind }: Difference): Judgement {
  if (["name", "tags", "description", "autostart", "state"].includes(kind)) return "none";
  if (kind === "storage") return { refuse: "Disks cannot move to another storage." };
  return kind === "disk-added" || kind === "disk-grown" || kind === "rootDisk" ? "live" : "restart";
}

export const diff: Driver["diff"] = (have, want) => {
  const plain = diffVm(have, want, judge);
  if ("refused" in plain || !plain.replaces) return plain;
  const losses = [...(plain.losses ?? []), ...snapshotLosses((have.detail as Detail)?.snapshots)];
  return { ...plain, losses, loses: losses.map(describeLoss) };
};

/** The driver's calls on the hardware. A write checks the lease at each of its stages, so a crash can fall between them. */
export function createOperations(hardware: Hardware, images: StoredImages): Operations {
  const { options, unreachable } = hardware;
  const { reach, own, stamp, finish } = accessTo(hardware);

  function sight(machines: Iterable<Machine>): Sighting {
    return {
      found: [...machines].filter(({ host }) => !unreachable.has(host)).map((machine) => hardware.describe(machine)),
      silent: [...unreachable].map((host) => ({ host, reason: "it is cut off" })),
    };
  }

  async function shutDown(have: Found, context: DriverContext): Promise<Machine> {
    const machine = own(have, context);
    if (machine.state === "stopped") return machine;
    hardware.stop(machine);
    await pass(options.stopTime, context);
    return own(have, context);
  }

  function label(machine: Machine, { vm, mark }: Wanted): void {
    const { name, tags = machine.tags, description = machine.description, autostart = machine.autostart } = vm;
    for (const { name: disk, storage } of vm.disks ?? [])
      if (storage !== undefined) machine.diskStorage = { [disk]: storage, ...machine.diskStorage };
    stamp(Object.assign(machine, { name, tags, description, autostart }), mark);
  }

  function create(have: Found | undefined, want: Wanted, context: DriverContext): Promise<Found> {
    const { id = hardware.freeIds().next().value, mark, vm } = want;
    const host = hardware.checkHost(have?.host ?? want.host ?? "");
    context.beforeWrite();
    reach(host);
    const holder = have
      ? own(have, context)
      : hardware.with(id).find((it) => it.id === id && (hardware.hasUniqueIds || it.host === host));
    // A VM on a host that is gone still has its id, and cannot be read.
    if (holder && (holder.uid !== mark.uid || unreachable.has(holder.host)))
      throw new DroverError("id-taken", `The id ${id} is taken.`);
    if (holder && !holder.isHusk) throw new DroverError("busy", `${vm.name} exists already.`, { retryable: true });
    assertImageStored(hardware, images, want, host);
    const machine = blankMachine({ id, name: vm.name, host, build: buildOf(hardware, want, undefined, true) });
    machine.storage = vm.storage;
    machine.disks = disksOf(hardware, want, holder?.disks ?? []);
    if (holder) hardware.erase(holder);
    label(hardware.insert(machine), want);
    return finish(machine, vm.state, context);
  }

  async function change(have: Found, want: Wanted, context: DriverContext): Promise<Found> {
    const differences = compareVm(have, want);
    const restarts = differences.some((difference) => judge(difference) === "restart");
    const isReimaged = differences.some(({ kind }) => kind === "image");
    const wasRunning = own(have, context).state === "running";
    if (isReimaged) assertImageStored(hardware, images, want, have.host);
    if (restarts && wasRunning && have.state === "stopped")
      throw new DroverError("busy", `${have.name} was started.`, { retryable: true });
    const machine = restarts || want.vm.state === "stopped" ? await shutDown(have, context) : own(have, context);
    const removed = differences.filter(({ kind }) => kind === "disk-removed").map(({ item }) => item);
    if (restarts) machine.earlier ??= machine.build;
    machine.build = buildOf(hardware, want, machine.build, isReimaged, have.mark?.nics.length);
    machine.disks = disksOf(hardware, want, machine.disks, removed);
    label(machine, want);
    return finish(machine, want.vm.state, context);
  }

  /** A stale copy names the same shared disks as the real VM, so deleting it destroys them. */
  function wipeSharedDisks(copy: Machine, keep: readonly string[]): void {
    for (const twin of hardware.with(copy.id)) {
      if (hardware.hasShared(twin) && twin.build.root.id === copy.build.root.id)
        twin.build.root.id = `root-${hardware.nextSerial()}`;
      twin.disks = twin.disks.filter(({ name }) => keep.includes(name) || !hardware.hasShared(twin, name));
    }
  }

  return {
    observe: async () => ({
      ...sight(hardware.machines),
      hosts: hardware.hosts.filter(({ name }) => !unreachable.has(name)),
    }),
    lookup: async (refs) =>
      sight(new Set(refs.flatMap(({ uid, id }) => [...hardware.with(uid), ...hardware.with(id)]))),
    async resolve({ vm, have }) {
      const { flavors = {} } = options;
      const flavor = vm.flavor === undefined ? undefined : flavors[vm.flavor];
      if (vm.flavor !== undefined && !flavor) {
        return {
          refused: [
            {
              path: "flavor",
              message: `There is no flavor "${vm.flavor}". ${suggest(vm.flavor, Object.keys(flavors))}`,
            },
          ],
        };
      }
      const machine = have && hardware.with(have.id).find(({ host }) => host === have.host);
      const refused = refuseFailover(hardware, vm, machine);
      if (refused.length > 0) return { refused };
      const onHost = ({
        sizeMiB,
        storage = vm.storage ?? machine?.storage,
      }: {
        sizeMiB: number;
        storage?: string;
      }): number => (hardware.isShared(storage) ? 0 : sizeMiB);
      const root = { sizeMiB: vm.rootDiskMiB ?? have?.rootDiskMiB ?? IMAGE_SIZE_MIB };
      return {
        cpus: flavor?.cpus ?? vm.cpus ?? have?.cpus ?? 1,
        memoryMiB: flavor ? parseSize(flavor.memory) : (vm.memoryMiB ?? have?.memoryMiB ?? DEFAULT_MEMORY_MIB),
        hostDiskMiB: [root, ...(vm.disks ?? have?.disks ?? [])].reduce((sum, disk) => sum + onHost(disk), 0),
        resolved: undefined,
      };
    },
    async proposeIds(uids, avoid) {
      const free = hardware.freeIds(avoid);
      return uids.map(() => free.next().value);
    },
    converge: async (have, want, context) =>
      have && have.phase !== "retained" ? change(have, want, context) : create(have, want, context),
    async settle(have, verdict, context) {
      const machine = verdict.action === "revert" ? await shutDown(have, context) : own(have, context);
      const { earlier = machine.build } = machine;
      machine.earlier = undefined;
      if (verdict.action === "confirm") return hardware.describe(machine);
      stamp(Object.assign(machine, { build: earlier }), verdict.mark);
      return finish(machine, "running", context);
    },
    async writeMark(have, mark, context) {
      const machine = own(have, context);
      stamp(machine, mark);
      hardware.changed();
      return hardware.describe(machine);
    },
    power: async (have, state, context) =>
      state === "stopped"
        ? hardware.describe(await shutDown(have, context))
        : finish(own(have, context), state, context),
    async assessMove(have) {
      const { mobility = "live" } = hardware.with(have.id).find(({ host }) => host === have.host) ?? {};
      return typeof mobility === "string" ? { how: mobility } : { how: "never", reason: mobility.never };
    },
    async migrate(have, to, context) {
      const { mobility, state } = own(have, context);
      if (typeof mobility === "object")
        throw new DroverError("unsupported", `${have.name} cannot migrate: ${mobility.never}.`);
      reach(hardware.checkHost(to));
      const machine = mobility === "cold" ? await shutDown(have, context) : own(have, context);
      const ms = parseDuration(options.migrationTime ?? "0s");
      const ends = [machine.host, to];
      const powerCuts = (): number => hardware.powerCuts.filter((host) => ends.includes(host)).length;
      const cutsBefore = powerCuts();
      // The platform finishes a migration even if its client dies, but not if either host lost power meanwhile.
      const arrival = new Promise<void>((resolve) => {
        const arrive = (): void => {
          machine.isMigrating = false;
          const isOff = [machine.host, to].some((host) => hardware.poweredOff.has(host));
          if (!isOff && powerCuts() === cutsBefore) hardware.relocate(machine, to);
          hardware.changed();
          resolve();
        };
        machine.isMigrating = true;
        if (ms > 0) hardware.clock.setTimer(ms, arrive);
        else arrive();
      });
      context.progress("migration", 0, have.memoryMiB);
      await arrival;
      if (machine.host !== to)
        throw new DroverError("unreachable", `A host lost power while ${have.name} migrated.`, { retryable: true });
      machine.writtenOn = to;
      context.progress("migration", have.memoryMiB, have.memoryMiB);
      return finish(machine, state, context);
    },
    async finishMigration(have, { from, to }, context) {
      for (const host of [from, to]) reach(host);
      const copies = (): Machine[] => hardware.with(have.id).filter((copy) => !isStale(copy));
      while (copies().some(({ isMigrating }) => isMigrating)) await pass("1s", context);
      const [machine] = copies();
      if (!machine) throw new DroverError("not-found", `${have.name} is on neither ${from} nor ${to}.`);
      machine.writtenOn = machine.host;
      return hardware.describe(machine);
    },
    async discard(copy, context) {
      hardware.erase(own(copy, context));
      hardware.changed();
    },
    async remove(have, keep, context) {
      const machine = await shutDown(have, context);
      if (isStale(machine)) wipeSharedDisks(machine, keep);
      machine.build.snapshots = undefined;
      Object.assign(machine, {
        isHusk: true,
        earlier: undefined,
        disks: machine.disks.filter(({ name }) => keep.includes(name)),
      });
      if (machine.disks.length === 0) hardware.erase(machine);
      hardware.changed();
    },
    probe: async (have) => hardware.with(have.id).some((machine) => hardware.truthOf(machine).healthy),
  };
}
