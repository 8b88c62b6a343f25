import * as z from "zod/mini";
import { systemClock } from "../../base/clock.js";
import { DroverError } from "../../base/errors.js";
import { callback, durationSchema, fields, parse, sizeSchema } from "../../base/schema.js";
import { parseSize } from "../../base/units.js";
import { blankMachine, IMAGE_SIZE_MIB, newMac, nicOf } from "./build.js";
import { createFailover } from "./failover.js";
import { createConsole, createExec } from "./guest.js";
import { Hardware, type Machine } from "./hardware.js";
import { createImages, type StoredImages } from "./images.js";
import { createDiscovery, createRemoval } from "./inspection.js";
import { interceptCapabilities, interceptOperations } from "./intercept.js";
import { createOperations, diff } from "./operations.js";
import { createSnapshots, takeSnapshot } from "./snapshots.js";
import type { Interceptor, MemoryDriverOptions, MemoryLab } from "./types.js";

function buildOptionsSchema(bootTime: z.ZodMiniType): z.ZodMiniType {
  const name = z.string().check(z.minLength(1));
  const cpus = z.int().check(z.positive());
  const host = fields({
    name,
    cpus,
    memory: sizeSchema,
    disk: z.optional(sizeSchema),
    labels: z.optional(z.record(name, z.string())),
  });
  const areDistinct = (hosts: { name: string }[]): boolean => new Set(hosts.map((it) => it.name)).size === hosts.length;
  return fields({
    hosts: z.array(host).check(z.minLength(1), z.refine(areDistinct, { error: "Give each host its own name." })),
    name: z.optional(name),
    clock: z.optional(z.unknown()),
    bootTime: z.optional(bootTime),
    stopTime: z.optional(durationSchema),
    migrationTime: z.optional(durationSchema),
    healthy: z.optional(callback()),
    flavors: z.optional(z.record(name, fields({ cpus, memory: sizeSchema }))),
    uniqueIds: z.optional(z.boolean()),
    sharedStorage: z.optional(z.array(name)),
    snapshotTime: z.optional(durationSchema),
    bootLog: z.optional(callback()),
    exec: z.optional(callback()),
    fetchImages: z.optional(z.boolean()),
  });
}

const withFixedBoot = z.lazy(() => buildOptionsSchema(durationSchema));
const withComputedBoot = z.lazy(() => buildOptionsSchema(callback()));

function subscribe<T>(set: Set<T>, entry: T): () => void {
  set.add(entry);
  return () => set.delete(entry);
}

/**
 * A cluster in memory for tests. It accepts any image and network, answers probes itself, and opens no socket.
 *
 * @example
 * ```ts
 * import { createCluster, memoryStore } from "drover";
 * import { memoryDriver } from "drover/testing";
 *
 * const lab = memoryDriver({ hosts: [{ name: "a", cpus: 16, memory: "64GiB" }] });
 * const cluster = createCluster({ drivers: [lab], store: memoryStore() });
 * await cluster.apply({ name: "shop", vms: [{ name: "db", image: "debian" }] });
 * console.log(lab.truth());
 * ```
 */
export function memoryDriver(options: MemoryDriverOptions): MemoryLab {
  const schema = typeof options?.bootTime === "function" ? withComputedBoot : withFixedBoot;
  parse(schema, options, "The memory driver's configuration");
  const hardware = new Hardware(options, options.clock ?? systemClock);
  const interceptors = new Set<Interceptor>();
  const edit = (vm: string, facts: Partial<Machine>): void => {
    Object.assign(hardware.named(vm), facts);
    hardware.changed();
  };
  const setState = (machine: Machine, state: "running" | "stopped"): void => {
    if (machine.state !== state) hardware[state === "running" ? "start" : "stop"](machine);
  };

  const images: StoredImages = new Map();
  const capabilities = {
    removal: createRemoval(hardware),
    snapshots: createSnapshots(hardware),
    console: createConsole(hardware),
    exec: createExec(hardware),
    images: createImages(hardware, images),
    discovery: createDiscovery(hardware),
    failover: createFailover(hardware),
  };
  const machinesOn = (host: string): Machine[] => [...hardware.machines].filter((it) => it.host === host && !it.isHusk);
  const powerOff = (host: string): void => {
    hardware.setHost(host, "poweredOff", true);
    hardware.powerCuts.push(host);
    for (const machine of machinesOn(host)) hardware.halt(machine);
    hardware.changed();
  };
  const checkDisk = (disk: string): string => {
    const has = ({ build, disks }: Machine): boolean => build.root.id === disk || disks.some(({ id }) => id === disk);
    if ([...hardware.machines].some(has)) return disk;
    throw new DroverError("not-found", `There is no disk "${disk}". Give an id from truth() or keptDisks().`);
  };

  return {
    type: "memory",
    name: options.name ?? "memory",
    traits: { placement: "drover", uniqueIds: hardware.hasUniqueIds, concurrency: 256 },
    ...interceptOperations(createOperations(hardware, images), interceptors),
    capabilities: interceptCapabilities(capabilities, interceptors),
    diff,
    close: async () => {},

    truth: () => [...hardware.machines].filter(({ isHusk }) => !isHusk).map((machine) => hardware.truthOf(machine)),
    keptDisks: () =>
      [...hardware.machines].flatMap((machine) => (machine.isHusk ? hardware.truthOf(machine).disks : [])),
    watch: (listener) => subscribe(hardware.watchers, listener),
    intercept: (interceptor) => subscribe(interceptors, interceptor),
    move(vm, host, { leaveCopy = false } = {}) {
      const machine = hardware.named(vm);
      if (machine.host === hardware.checkHost(host)) return;
      if (leaveCopy && hardware.hasUniqueIds) throw new DroverError("unsupported", "leaveCopy needs uniqueIds: false.");
      if (hardware.poweredOff.has(host)) throw new DroverError("unreachable", `${host} is powered off.`);
      if (leaveCopy)
        hardware.insert({ ...structuredClone(machine), state: "stopped", isMigrating: false, migratedAway: true });
      hardware.relocate(machine, host);
      hardware.changed();
    },
    setState: (vm, state) => setState(hardware.named(vm), state),
    setHealthy: (vm, healthy) => edit(vm, { isSick: !healthy }),
    setMobility: (vm, mobility) => edit(vm, { mobility }),
    rename: (vm, name) => edit(vm, { name }),
    setReachable(host, reachable) {
      hardware.setHost(host, "cutOff", !reachable);
      hardware.changed();
    },
    powerOff,
    fence: async (host) => powerOff(host),
    powerOn(host) {
      if (!hardware.poweredOff.has(hardware.checkHost(host))) return;
      hardware.setHost(host, "poweredOff", false);
      hardware.changed();
      for (const machine of machinesOn(host)) if (machine.autostart) hardware.start(machine);
    },
    isPoweredOn: (host) => !hardware.poweredOff.has(hardware.checkHost(host)),
    setAgent: (vm, hasAgent) => edit(vm, { lacksAgent: !hasAgent }),
    writeDisk: (disk, text) => void hardware.contents.set(checkDisk(disk), text),
    readDisk: (disk) => hardware.contents.get(checkDisk(disk)) ?? "",
    snapshot: (vm, name) => void takeSnapshot(hardware, hardware.named(vm), name, "unknown"),
    add({
      name,
      host,
      id = hardware.freeIds().next().value,
      cpus = 1,
      memory = "1GiB",
      state = "running",
      networks = [],
      immovable,
      storage,
      disks = [],
      holds,
    }) {
      if (hardware.with(id).length > 0) throw new DroverError("id-taken", `The id ${id} is taken. Choose another.`);
      const nics = networks.map(({ ipv6, ...nic }) =>
        nicOf(hardware, { ...nic, ipv6: { address: ipv6 }, mac: newMac(hardware) }),
      );
      const root = { id: `root-${hardware.nextSerial()}`, sizeMiB: IMAGE_SIZE_MIB };
      const build = { cpus, memoryMiB: parseSize(memory, "memory"), flavor: undefined, image: null, root, nics };
      const machine = hardware.insert(blankMachine({ id, name, host: hardware.checkHost(host), build }));
      Object.assign(machine, { storage, holds });
      for (const disk of disks)
        machine.disks.push({ name: disk.name, id: `disk-${hardware.nextSerial()}`, sizeMiB: parseSize(disk.size) });
      if (immovable !== undefined) machine.mobility = { never: immovable };
      hardware.changed();
      setState(machine, state);
      return id;
    },
    clone(vm, name) {
      const copy = { ...structuredClone(hardware.named(vm)), name, id: hardware.freeIds().next().value };
      copy.build.root.id = `root-${hardware.nextSerial()}`;
      copy.build.snapshots = undefined;
      for (const disk of copy.disks) disk.id = `disk-${hardware.nextSerial()}`;
      for (const nic of copy.build.nics) Object.assign(nic, { mac: newMac(hardware), addresses: [] });
      hardware.insert(copy);
      hardware.changed();
      return copy.id;
    },
    delete(vm) {
      hardware.erase(hardware.named(vm));
      hardware.changed();
    },
  };
}
