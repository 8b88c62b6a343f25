import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { systemClock } from "../base/clock.js";
import { DroverError, isDroverError } from "../base/errors.js";
import { parseSize, type Size } from "../base/units.js";
import { type Cluster, createCluster } from "../cluster/cluster.js";
import type { ClusterOptions } from "../cluster/options.js";
import type { Driver, DriverContext } from "../drivers/driver.js";
import type { Found } from "../drivers/observed.js";
import { memoryStore } from "../identity/stores/memory.js";
import type { Fleet, VmSpec, VmTemplate } from "../model/fleet.js";
import type { Vm } from "../model/vm.js";
import type { ConformanceCheck } from "./conformance-check.js";

/** A VM as the platform's own tools show it. */
export interface WitnessedVm {
  id: string;
  running: boolean;
  memoryMiB: number;
  host?: string | null;
}

/** The driver under test, and what its platform offers. */
export interface DriverConformanceOptions extends Pick<ClusterOptions, "pools" | "placement" | "clock"> {
  /** Makes a driver for the platform. Each one is closed after its check. */
  driver(): Driver | Promise<Driver>;
  /** The smallest VM that the platform can make. */
  vm: VmTemplate;
  /** Overrides that give it more memory. */
  larger: VmTemplate;
  /** A second image, for the checks of replacement. */
  otherImage?: string;
  /** The size of a data disk, for the checks of kept disks. Leave it out if the platform has none. */
  diskSize?: Size;
  /** Whether to check migration. */
  migrates?: boolean;
  /** Lists the platform's VMs without the driver, with one entry for each definition. By default the driver is believed. */
  witness?(): Promise<WitnessedVm[]>;
}

/** One check's fleet on the platform. */
class Trial {
  readonly name = `conform-${randomUUID().slice(0, 8)}`;
  readonly context: DriverContext;

  constructor(
    readonly options: DriverConformanceOptions,
    readonly driver: Driver,
  ) {
    const { signal } = new AbortController();
    this.context = {
      signal,
      clock: options.clock ?? systemClock,
      beforeWrite() {},
      progress() {},
      once: (_, read) => read(),
    };
    this.cluster = this.openCluster();
  }

  cluster: Cluster;

  /** With a store of its own. The driver stays open. */
  openCluster(driver = this.driver): Cluster {
    const { pools, placement, clock } = this.options;
    return createCluster({ drivers: [driver], store: memoryStore(), pools, placement, clock });
  }

  fleet(spec: Partial<VmSpec> = {}): Fleet {
    return { name: this.name, defaults: this.options.vm, vms: [{ name: this.name, ...spec }] };
  }

  /** Applies, and checks that the next plan is empty and that the platform agrees with the result. */
  async apply(spec?: Partial<VmSpec>, allowDataLoss = false): Promise<Vm> {
    const { vms } = await this.cluster.apply(this.fleet(spec), { allowDataLoss });
    const { steps, blocked } = await this.cluster.plan(this.fleet(spec));
    assert.deepEqual([...steps, ...blocked], [], "the plan after an apply is not empty");
    const [vm] = vms;
    assert.ok(vm && vms.length === 1, `the fleet has ${vms.length} VMs`);
    const seen = (await this.witness()).filter(({ id }) => id === vm.id);
    const facts = seen.map(({ running, memoryMiB, host }) => [running, memoryMiB, vm.host && (host ?? vm.host)]);
    assert.deepEqual(
      facts,
      [[vm.state === "running", vm.memoryMiB, vm.host]],
      "the platform disagrees with the result",
    );
    return vm;
  }

  async witness(): Promise<WitnessedVm[]> {
    if (this.options.witness) return this.options.witness();
    const { found } = await this.driver.observe(this.context);
    return found
      .filter(({ phase }) => phase !== "retained")
      .map((guest) => ({ ...guest, running: guest.state === "running" }));
  }

  async find({ id }: Vm): Promise<Found> {
    const found = (await this.driver.observe(this.context)).found.find((guest) => guest.id === id);
    assert.ok(found, `observe does not list ${id}`);
    return found;
  }

  async assertNothingLeft({ mark, id, host }: Found): Promise<void> {
    assert.deepEqual(await this.driver.lookup([{ uid: mark?.uid ?? "", id, host }], this.context), {
      found: [],
      silent: [],
    });
    assert.ok(!(await this.witness()).some((vm) => vm.id === id), "the platform still has the VM");
  }
}

const identity = ({ id, macs, addresses }: Vm): object => ({ id, macs, addresses });

type Check = [name: string, run: (trial: Trial) => Promise<void>, needs?: keyof DriverConformanceOptions];

const CHECKS: Check[] = [
  [
    "creates a VM that its mark finds without the store, and deletes all of it",
    async (trial) => {
      const ids = async (): Promise<string[]> => (await trial.witness()).map(({ id }) => id).sort();
      const before = await ids();
      assert.equal((await trial.cluster.plan(trial.fleet())).steps[0]?.action, "create");
      assert.deepEqual(await ids(), before, "planning changed the platform");
      const vm = await trial.apply();
      assert.equal(vm.state, "running");
      trial.cluster = trial.openCluster();
      assert.deepEqual(identity(await trial.apply()), identity(vm));
      const found = await trial.find(vm);
      await trial.cluster.destroy(trial.name);
      await trial.assertNothingLeft(found);
    },
  ],
  [
    "keeps the identity through a resize, a rename, a stop and a start",
    async (trial) => {
      const { larger } = trial.options;
      const vm = await trial.apply();
      const [resize] = (await trial.cluster.plan(trial.fleet(larger))).steps;
      assert.deepEqual([resize?.action, resize?.loses], ["update", []]);
      const resized = await trial.apply(larger);
      assert.ok(resized.memoryMiB > vm.memoryMiB, "the memory did not grow");
      const renamed = {
        ...larger,
        name: `${trial.name}-b`,
        formerly: [trial.name],
        description: `a "b" <&> $(c)\nd`,
        tags: ["z", "a"],
      };
      assert.deepEqual(
        (await trial.cluster.plan(trial.fleet(renamed))).steps.map(({ action, downtime }) => [action, downtime]),
        [["update", "none"]],
      );
      assert.deepEqual((await trial.apply(renamed)).name, renamed.name);
      assert.equal((await trial.apply({ ...renamed, state: "stopped" })).state, "stopped");
      assert.deepEqual(identity(await trial.apply(renamed)), identity(vm));
    },
  ],
  [
    "makes one VM although the reply to each write is lost",
    async (trial) => {
      const before = (await trial.witness()).length;
      const lost = new Set<string | symbol>();
      const lossy = new Proxy(trial.driver, {
        get(driver, name) {
          const member: unknown = Reflect.get(driver, name);
          if (typeof member !== "function") return member;
          if (lost.has(name) || !["converge", "writeMark", "remove"].includes(String(name))) return member.bind(driver);
          return async (...args: unknown[]) => {
            lost.add(name);
            await member.apply(driver, args);
            throw new DroverError("unreachable", "The reply was lost.", { outcomeUnknown: true });
          };
        },
      });
      trial.cluster = trial.openCluster(lossy);
      const found = await trial.find(await trial.apply());
      assert.equal((await trial.witness()).length, before + 1);
      await trial.cluster.destroy(trial.name);
      await trial.assertNothingLeft(found);
      assert.equal(lost.size, 3);
    },
  ],
  [
    "writes nothing without the lease, or to a VM whose mark has changed; and adopts in place",
    async (trial) => {
      const { driver, context } = trial;
      const vm = await trial.apply();
      const owned = await trial.find(vm);
      const fenced = {
        ...context,
        beforeWrite: () => assert.fail(new DroverError("lease-lost", "The lease is lost.")),
      };
      const writes = (given: DriverContext): (() => Promise<unknown>)[] => [
        () => driver.remove(owned, [], given),
        () => driver.power(owned, "stopped", given),
        () => driver.writeMark(owned, owned.mark && { ...owned.mark, key: "other" }, given),
      ];
      for (const write of writes(fenced)) await assert.rejects(write, (error) => isDroverError(error, "lease-lost"));
      await trial.cluster.disown(trial.name, trial.name);
      try {
        for (const write of writes(context)) await assert.rejects(write, (error) => isDroverError(error, "not-owned"));
        const stranger = await trial.find(vm);
        assert.deepEqual([stranger.mark, stranger.state], [undefined, "running"]);
        const { steps } = await trial.cluster.plan(trial.fleet({ adopt: { id: vm.id } }));
        assert.deepEqual(
          steps.map(({ action, impact }) => [action, impact]),
          [["adopt", "none"]],
        );
      } finally {
        assert.deepEqual(identity(await trial.apply({ adopt: { id: vm.id } })), identity(vm));
      }
    },
  ],
  [
    "labels a new image as data loss, and keeps the identity and kept disks through it",
    async (trial) => {
      const { otherImage: image, diskSize: size } = trial.options;
      const disks = size === undefined ? undefined : [{ name: "data", size, keep: true }];
      const vm = await trial.apply({ disks });
      const { steps } = await trial.cluster.plan(trial.fleet({ disks, image }));
      assert.deepEqual(
        steps.map(({ action, impact }) => [action, impact]),
        [["replace", "data-loss"]],
      );
      await assert.rejects(trial.apply({ disks, image }), (error) => isDroverError(error, "data-loss"));
      const replaced = await trial.apply({ disks, image }, true);
      assert.deepEqual([identity(replaced), replaced.disks, replaced.image], [identity(vm), vm.disks, image]);
    },
    "otherImage",
  ],
  [
    "grows a disk, refuses to shrink it, and keeps it through a deletion and a lost store",
    async (trial) => {
      const sizeMiB = parseSize(trial.options.diskSize);
      const sized = (times: number): Partial<VmSpec> => ({
        disks: [{ name: "data", size: `${sizeMiB * times}MiB`, keep: true }],
      });
      const [disk] = (await trial.apply(sized(1))).disks;
      const grown = [{ ...disk, sizeMiB: sizeMiB * 2 }];
      assert.deepEqual((await trial.apply(sized(2))).disks, grown);
      await assert.rejects(trial.cluster.plan(trial.fleet(sized(1))), /cannot shrink/);
      const { vms, keptDisks } = await trial.cluster.destroy(trial.name);
      assert.deepEqual([vms, keptDisks.map(({ id }) => id)], [[], [disk?.id]]);
      trial.cluster = trial.openCluster();
      const again = await trial.apply(sized(2));
      assert.deepEqual(again.disks, grown);
      const found = await trial.find(again);
      await trial.cluster.destroy(trial.name);
      await trial.cluster.destroy(trial.name, { deleteKeptDisks: true });
      await trial.assertNothingLeft(found);
    },
    "diskSize",
  ],
  [
    "migrates a VM to its pin, and does not take the move for drift",
    async (trial) => {
      const vm = await trial.apply();
      const host = (await trial.cluster.hosts()).find(({ name, state }) => state === "up" && name !== vm.host)?.name;
      const { steps } = await trial.cluster.plan(trial.fleet({ placement: { host } }));
      assert.deepEqual(
        steps.map((step) => [step.action, step.host, step.loses]),
        [["migrate", host, []]],
      );
      const moved = await trial.apply({ placement: { host } });
      assert.deepEqual([moved.host, moved.state, identity(moved)], [host, "running", identity(vm)]);
      assert.deepEqual((await trial.cluster.plan(trial.fleet())).steps, []);
    },
    "migrates",
  ],
];

/** The checks that every driver must pass, for any test runner. Each makes one VM in a fleet of its own, and deletes it. */
export function driverConformance(options: DriverConformanceOptions): ConformanceCheck[] {
  return CHECKS.filter(([, , needs]) => needs === undefined || options[needs]).map(([name, check]) => ({
    name,
    async run() {
      const trial = new Trial(options, await options.driver());
      const tidy = (): Promise<unknown> =>
        trial.cluster.destroy(trial.name, { deleteKeptDisks: true }).finally(() => trial.cluster.close());
      try {
        await check(trial);
      } catch (error) {
        await tidy().catch(() => {});
        throw error;
      }
      await tidy();
    },
  }));
}
