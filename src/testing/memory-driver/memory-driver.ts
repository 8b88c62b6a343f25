import * as z from "zod/mini";
import { systemClock } from "../../base/clock.js";
import { DroverError } from "../../base/errors.js";
import { callback, durationSchema, fields, parse, sizeSchema } from "../../base/schema.js";
import { parseSize } from "../../base/units.js";
import { blankMachine, IMAGE_SIZE_MIB, newMac, nicOf } from "./build.js";
import { Hardware, type Machine } from "./hardware.js";
import { createOperations, diff, type Operations } from "./operations.js";
import type { DriverCall, Interceptor, MemoryDriver, MemoryDriverOptions } from "./types.js";

const WRITES = new Set(["converge", "settle", "writeMark", "power", "migrate", "finishMigration", "discard", "remove"]);

function checkOptions(options: MemoryDriverOptions): void {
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
  const schema = fields({
    hosts: z.array(host).check(z.minLength(1), z.refine(areDistinct, { error: "Give each host its own name." })),
    name: z.optional(name),
    clock: z.optional(z.unknown()),
    bootTime: z.optional(typeof options?.bootTime === "function" ? callback() : durationSchema),
    stopTime: z.optional(durationSchema),
    migrationTime: z.optional(durationSchema),
    healthy: z.optional(callback()),
    flavors: z.optional(z.record(name, fields({ cpus, memory: sizeSchema }))),
    uniqueIds: z.optional(z.boolean()),
  });
  parse(schema, options, "The memory driver's configuration");
}

function nameIn(args: unknown[]): string | undefined {
  const [first, second] = args.map(Object) as { name?: string; vm?: { name: string } }[];
  return second?.vm?.name ?? first?.vm?.name ?? first?.name;
}

function interceptAll(operations: Operations, interceptors: ReadonlySet<Interceptor>): Operations {
  const wrapped = Object.entries(operations).map(([op, run]: [string, (...args: never[]) => Promise<unknown>]) => [
    op,
    async (...args: never[]): Promise<unknown> => {
      const call: DriverCall = { op: op as DriverCall["op"], writes: WRITES.has(op), vm: nameIn(args) };
      let answer: unknown;
      const innermost = async (): Promise<unknown> => {
        answer = await run(...args);
        return answer;
      };
      const chain = [...interceptors].reduceRight<() => Promise<unknown>>(
        (next, interceptor) => async () => interceptor(call, next),
        innermost,
      );
      // An interceptor that only awaits `next` need not pass its answer on.
      return (await chain()) ?? answer;
    },
  ]);
  return Object.fromEntries(wrapped) as Operations;
}

function subscribe<T>(set: Set<T>, entry: T): () => void {
  set.add(entry);
  return () => set.delete(entry);
}

/** A cluster in memory for tests. It accepts any image and network, answers probes itself, and opens no socket. */
export function memoryDriver(options: MemoryDriverOptions): MemoryDriver {
  checkOptions(options);
  const hardware = new Hardware(options, options.clock ?? systemClock);
  const interceptors = new Set<Interceptor>();
  const edit = (vm: string, facts: Partial<Machine>): void => {
    Object.assign(hardware.named(vm), facts);
    hardware.changed();
  };
  const setState = (machine: Machine, state: "running" | "stopped"): void => {
    if (machine.state !== state) hardware[state === "running" ? "start" : "stop"](machine);
  };

  return {
    type: "memory",
    name: options.name ?? "memory",
    traits: { placement: "drover", uniqueIds: hardware.hasUniqueIds, concurrency: 256 },
    ...interceptAll(createOperations(hardware), interceptors),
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
      for (const twin of hardware.with(machine.id))
        if (twin.host === host && twin.id === machine.id) hardware.erase(twin);
      if (leaveCopy)
        hardware.insert({ ...structuredClone(machine), state: "stopped", isMigrating: false, migratedAway: true });
      machine.host = host;
      hardware.changed();
    },
    setState: (vm, state) => setState(hardware.named(vm), state),
    setHealthy: (vm, healthy) => edit(vm, { isSick: !healthy }),
    setMobility: (vm, mobility) => edit(vm, { mobility }),
    rename: (vm, name) => edit(vm, { name }),
    setReachable(host, reachable) {
      hardware.unreachable[reachable ? "delete" : "add"](hardware.checkHost(host));
      hardware.changed();
    },
    add({
      name,
      host,
      id = hardware.freeIds().next().value,
      cpus = 1,
      memory = "1GiB",
      state = "running",
      networks = [],
      immovable,
    }) {
      if (hardware.with(id).length > 0) throw new DroverError("id-taken", `The id ${id} is taken. Choose another.`);
      const nics = networks.map((nic) => nicOf(hardware, { ...nic, mac: newMac(hardware) }));
      const root = { id: `root-${hardware.nextSerial()}`, sizeMiB: IMAGE_SIZE_MIB };
      const build = { cpus, memoryMiB: parseSize(memory, "memory"), flavor: undefined, image: null, root, nics };
      const machine = hardware.insert(blankMachine({ id, name, host: hardware.checkHost(host), build }));
      if (immovable !== undefined) machine.mobility = { never: immovable };
      hardware.changed();
      setState(machine, state);
      return id;
    },
    clone(vm, name) {
      const copy = { ...structuredClone(hardware.named(vm)), name, id: hardware.freeIds().next().value };
      copy.build.root.id = `root-${hardware.nextSerial()}`;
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
