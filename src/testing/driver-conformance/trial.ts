import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { systemClock } from "../../base/clock.js";
import { DroverError, isDroverError, ValidationError } from "../../base/errors.js";
import { parseSize } from "../../base/units.js";
import { type Cluster, createCluster } from "../../cluster/cluster.js";
import type { Driver, DriverContext, Refusal } from "../../drivers/driver.js";
import type { Found } from "../../drivers/observed.js";
import { memoryStore } from "../../identity/stores/memory.js";
import { isDisruptive } from "../../model/change.js";
import type { Fleet, VmSpec } from "../../model/fleet.js";
import type { Vm } from "../../model/vm.js";
import type { Plan } from "../../plan/plan.js";
import type { DriverConformanceOptions, WitnessedVm } from "./options.js";

/** A check that is left out unless the options say that the platform can do it. */
export interface Check {
  name: string;
  run(trial: Trial): Promise<void>;
  applies?: boolean;
}

export const STOPPED = { state: "stopped" } as const;

export const identity = ({ id, macs, addresses }: Vm): object => ({ id, macs, addresses });

export function accepted<Answer extends object>(answer: Answer | Refusal): Answer {
  if ("refused" in answer) assert.fail(`it was refused: ${answer.refused.map(({ message }) => message).join(" ")}`);
  return answer;
}

/** The plan, or `undefined` if it was refused or its VM is blocked. */
export async function unlessRefused<Planned extends Pick<Plan, "blocked">>(
  planning: Promise<Planned>,
): Promise<Planned | undefined> {
  try {
    const plan = await planning;
    return plan.blocked.length === 0 ? plan : undefined;
  } catch (error) {
    const codes = ["invalid-input", "unsupported", "no-capacity", "blocked"];
    if (error instanceof ValidationError || (isDroverError(error) && codes.includes(error.code))) return undefined;
    throw error;
  }
}

/** The same driver with some calls replaced. A proxy, because a driver may keep private fields. */
export function withCalls(driver: Driver, calls: Partial<Driver>): Driver {
  return new Proxy(driver, {
    get(target, name) {
      const member: unknown = Reflect.get(calls, name) ?? Reflect.get(target, name);
      return typeof member === "function" ? member.bind(target) : member;
    },
  });
}

const sizesOf = (disks: readonly { sizeMiB: number }[]): number[] => disks.map(({ sizeMiB }) => sizeMiB).sort();

/** One check's fleet on the platform. */
export class Trial {
  readonly name = `conform-${randomUUID().slice(0, 8)}`;
  readonly context: DriverContext;
  /** That of a runner that has lost its lease. */
  readonly readOnly: DriverContext;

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
    const beforeWrite = (): void => assert.fail(new DroverError("lease-lost", "The lease is lost."));
    this.readOnly = { ...this.context, beforeWrite };
    this.cluster = this.openCluster();
  }

  cluster: Cluster;
  /** Runs before each write of a `converge`. */
  private onWrite: (() => void) | undefined;

  /** With a store of its own. The driver stays open. */
  openCluster(driver = this.driver): Cluster {
    const { pools, placement, clock } = this.options;
    const converge: Driver["converge"] = (have, want, context) => {
      const beforeWrite = (): void => {
        context.beforeWrite();
        this.onWrite?.();
      };
      return driver.converge(have, want, { ...context, beforeWrite });
    };
    return createCluster({ drivers: [withCalls(driver, { converge })], store: memoryStore(), pools, placement, clock });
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
    if (spec?.disks) {
      const declared = sizesOf(spec.disks.map(({ size }) => ({ sizeMiB: parseSize(size) })));
      for (const disks of [vm.disks, seen[0]?.disks ?? vm.disks])
        assert.deepEqual(sizesOf(disks), declared, "the VM does not have the disks that were declared");
    }
    return vm;
  }

  /** Changes a running VM, and checks that it stays up unless the plan says otherwise. */
  async change({ id }: Vm, spec: Partial<VmSpec>): Promise<Vm> {
    const { steps } = await this.cluster.plan(this.fleet(spec));
    if (steps.some(({ downtime }) => isDisruptive(downtime))) return this.apply(spec);
    const look = async (): Promise<WitnessedVm | undefined> => (await this.witness()).find((vm) => vm.id === id);
    const before = await look();
    // A driver that restarts a VM makes one of its writes while the VM is down.
    const looks: Promise<WitnessedVm | undefined>[] = [];
    this.onWrite = () => void looks.push(look().catch(() => undefined));
    const changed = await this.apply(spec).finally(() => {
      this.onWrite = undefined;
    });
    const wasDown = (await Promise.all(looks)).some((vm) => vm?.running === false);
    assert.ok(!wasDown && (await look())?.boots === before?.boots, "the VM was restarted, and the plan did not say so");
    return changed;
  }

  /** Does `work` on the VM without its mark, then adopts it again. */
  async whileDisowned(vm: Vm, spec: Partial<VmSpec>, work: () => Promise<void>): Promise<void> {
    await this.cluster.disown(this.name, this.name);
    try {
      await work();
    } finally {
      assert.deepEqual(identity(await this.apply({ ...spec, adopt: { id: vm.id } })), identity(vm));
    }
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

  async otherHost({ host }: Vm): Promise<string | undefined> {
    return (await this.cluster.hosts()).find(({ name, state }) => state === "up" && name !== host)?.name;
  }

  async assertNothingLeft({ mark, id, host }: Found): Promise<void> {
    assert.deepEqual(await this.driver.lookup([{ uid: mark?.uid ?? "", id, host }], this.context), {
      found: [],
      silent: [],
    });
    assert.ok(!(await this.witness()).some((vm) => vm.id === id), "the platform still has the VM");
  }
}
