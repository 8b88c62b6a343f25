import { DroverError } from "../../base/errors.js";
import type { Consistency, FoundSnapshot, SnapshotCapability } from "../../drivers/capabilities.js";
import type { FoundDisk } from "../../drivers/observed.js";
import type { Loss } from "../../model/loss.js";
import { accessTo, pass } from "./access.js";
import type { Hardware, Machine, Snapshot } from "./hardware.js";

export const snapshotLosses = (names: readonly string[] = []): Loss[] =>
  names.map((name) => ({ kind: "snapshot", name }));

const publish = ({ name, createdAt, consistency, mark }: Snapshot): FoundSnapshot => ({
  name,
  createdAt,
  consistency,
  mark,
});

const named = ({ build }: Machine, name: string): Snapshot | undefined =>
  build.snapshots?.find((snapshot) => snapshot.name === name);

function required(machine: Machine, name: string): Snapshot {
  const snapshot = named(machine, name);
  if (snapshot) return snapshot;
  throw new DroverError("not-found", `${machine.name} has no snapshot "${name}".`);
}

/** A disk that was added since stays as it is, and one that was removed stays removed. */
const disksToRestore = (machine: Machine, { disks }: Snapshot): FoundDisk[] =>
  disks.filter(({ id }) => machine.disks.some((disk) => disk.id === id));

export function takeSnapshot(hardware: Hardware, machine: Machine, name: string, consistency: Consistency): Snapshot {
  if (named(machine, name)) throw new DroverError("conflict", `${machine.name} has a snapshot "${name}" already.`);
  const { cpus, memoryMiB, flavor, root, snapshots = [] } = machine.build;
  const snapshot = {
    name,
    createdAt: new Date(hardware.clock.now()).toISOString(),
    consistency,
    mark: hardware.markOf(machine).mark,
    build: { cpus, memoryMiB, flavor, root: { ...root } },
    disks: machine.disks.map((disk) => ({ ...disk })),
    contents: Object.fromEntries([root, ...machine.disks].map(({ id }) => [id, hardware.contents.get(id) ?? ""])),
  };
  machine.build.snapshots = [...snapshots, snapshot];
  if (machine.earlier?.root.id === root.id) machine.earlier.snapshots = machine.build.snapshots;
  hardware.changed();
  return snapshot;
}

/** As on libvirt and Proxmox, a restore also takes back the VM's size and the sizes of its disks. */
export function createSnapshots(hardware: Hardware): SnapshotCapability {
  const { find, own, stamp, finish } = accessTo(hardware);

  function setFrozen(machine: Machine, isFrozen: boolean): void {
    if (isFrozen === Boolean(machine.isFrozen)) return;
    machine.isFrozen = isFrozen;
    hardware.changed();
  }

  return {
    async assess(have, { action, name }) {
      const machine = find(have);
      if (action === "take") return { downtime: "none", losses: [] };
      if (action === "delete") return { downtime: "none", losses: snapshotLosses([name]) };
      const disks = disksToRestore(machine, required(machine, name));
      const losses: Loss[] = [{ kind: "root-disk" }, ...disks.map((disk): Loss => ({ kind: "disk", name: disk.name }))];
      return { downtime: machine.state === "running" ? "restart" : "none", losses };
    },
    list: async (have) => find(have).build.snapshots?.map(publish) ?? [],
    async take(have, name, context) {
      const machine = own(have, context);
      const existing = named(machine, name);
      if (existing) return publish(existing);
      const freezes = machine.isBooted && !machine.lacksAgent;
      const consistency = machine.state === "stopped" ? "stopped" : freezes ? "quiesced" : "crash";
      try {
        setFrozen(machine, freezes);
        await pass(hardware.options.snapshotTime, context);
        return publish(takeSnapshot(hardware, own(have, context), name, consistency));
      } finally {
        // A crashed runner's clock never fires, so its guest stays frozen.
        await context.clock.sleep(0);
        setFrozen(machine, false);
      }
    },
    thaw: async (have, context) => setFrozen(own(have, context), false),
    async restore(have, name, mark, context) {
      const machine = own(have, context);
      if (machine.state === "running")
        throw new DroverError("busy", `${have.name} runs, so it cannot be restored.`, { retryable: true });
      const snapshot = required(machine, name);
      const disks = disksToRestore(machine, snapshot);
      machine.build = { ...machine.build, ...structuredClone(snapshot.build) };
      machine.disks = machine.disks.map((disk) => ({ ...(disks.find(({ id }) => id === disk.id) ?? disk) }));
      for (const { id } of [snapshot.build.root, ...disks]) hardware.contents.set(id, snapshot.contents[id] ?? "");
      stamp(machine, mark);
      return finish(machine, "stopped", context);
    },
    async remove(have, name, context) {
      const { build, earlier } = own(have, context);
      build.snapshots = build.snapshots?.filter((snapshot) => snapshot.name !== name);
      if (earlier?.root.id === build.root.id) earlier.snapshots = build.snapshots;
      hardware.changed();
    },
  };
}
