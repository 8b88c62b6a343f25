import { type MemoryLab, memoryDriver, type TrueVm, virtualClock } from "drover/testing";
import type { Actor } from "./actor.js";
import type { Lan } from "./addresses.js";
import { Checker, type Truth } from "./checker.js";
import { INTERVAL_MS, imageNameOf } from "./declare.js";
import type { Fault, History, Prelude } from "./history.js";
import { disksOf } from "./rules/losses.js";
import { Stores } from "./store.js";
import { firstWishes, lineageOf, type Wish } from "./wish.js";

/** Counts what happened, and tells it to a reader if there is one. */
export type Log = (kind: string, detail?: string) => void;

/** What a host has beyond the 512MiB that Drover keeps back. */
const ROOM_GIB = { tight: 5, roomy: 64 };

/** The platform, the store and the users' wishes, with the faults that are waiting to strike. */
export class World {
  readonly clock = virtualClock();
  readonly lab: MemoryLab;
  readonly checker: Checker;
  readonly stores = new Stores(this);
  /** Those that are not gone. */
  hosts: string[];
  readonly goneHosts: string[] = [];
  /** By fleet. */
  readonly wishes: Map<string, Wish[]>;
  lan: Lan = { name: "lan", isMoved: false };
  /** To the platform or the store. */
  writes = 0;
  /** The last part of the address of the next VM that is made by hand, from the end of the pool. */
  nextImpostor = 30;
  /** What the guests last wrote to their disks. */
  lastText = "";
  /** Addresses that may stay taken with no VM to use them. */
  readonly stranded = new Set<string>();
  /** The hosts on which maintenance was begun and not finished. */
  readonly halfway = new Set<string>();
  /** The ids of the VMs that were disowned or made by hand for a fleet to adopt, by lineage. */
  private readonly offered = new Map<string, string>();
  private readonly everOffered = new Set<string>();
  /** By host, how often its power was cut. Only the last cut ends. */
  private readonly powerCuts = new Map<string, number>();
  private readonly cutOff = new Set<string>();
  /** Each strikes the next call that it fits. */
  private readonly armed = new Map<Fault["kind"], Fault>();
  private readonly repairs = new Set<() => void>();

  constructor(
    readonly history: History,
    readonly log: Log,
  ) {
    const { uniqueIds, bootSeconds, latencyMs, tight } = history;
    const roomMiB = ROOM_GIB[tight ? "tight" : "roomy"] * 1024;
    this.hosts = ["a", "b", "c"].slice(0, history.hosts);
    this.wishes = firstWishes(history);
    this.lab = memoryDriver({
      hosts: this.hosts.map((name) => ({ name, cpus: 64, memory: `${roomMiB + 512}MiB` })),
      clock: this.clock,
      uniqueIds,
      bootTime: ({ id, boots }) => `${bootSeconds * (600 + 400 * ((Number(id.slice(-2)) + boots) % 3))}ms`,
      stopTime: bootSeconds > 0 ? "1s" : "0s",
      migrationTime: "9s",
      snapshotTime: "2s",
      healthy: ({ image }) => !imageNameOf(image)?.startsWith("broken"),
    });
    this.checker = new Checker(this, INTERVAL_MS + 12 * latencyMs, roomMiB);
    this.checker.asOutsider(() => this.lab.add({ name: "stranger", host: "a" }));
  }

  /** Takes the fault of this kind, if one is waiting. */
  take(kind: Fault["kind"]): Fault | undefined {
    const fault = this.armed.get(kind);
    if (fault && this.armed.delete(kind)) this.log(kind);
    return fault;
  }

  members(): Truth[] {
    return [...this.checker.vms.values()].filter(({ key }) => key !== null);
  }

  offer(key: string, id: string): void {
    this.offered.set(lineageOf(key), id);
    this.everOffered.add(id);
  }

  wasAdopted(id: string): boolean {
    return this.everOffered.has(id);
  }

  silentHosts(): string[] {
    return this.hosts.filter((host) => this.cutOff.has(host) || !this.lab.isPoweredOn(host));
  }

  private setReachable(host: string, isReachable: boolean): void {
    this.cutOff[isReachable ? "delete" : "add"](host);
    this.lab.setReachable(host, isReachable);
  }

  adoptable(): Map<string, string> {
    for (const [lineage, id] of this.offered) if (!this.checker.vms.has(id)) this.offered.delete(lineage);
    return new Map([...this.offered].filter(([, id]) => this.checker.vms.get(id)?.key === null));
  }

  /** Changes the world as someone other than Drover, and perhaps puts it right after a while. `by` has asked for it. */
  act(
    kind: string,
    detail: string,
    damage: () => void,
    repair?: [seconds: number, repair: () => void],
    by?: Actor,
  ): void {
    this.log(kind, detail);
    this.checker.asOutsider(damage, by);
    if (!repair) return;
    const once = (): void => void (this.repairs.delete(once) && this.checker.asOutsider(repair[1], by));
    this.repairs.add(once);
    this.clock.setTimer(repair[0] * 1000, once, { background: true });
  }

  cutPower(kind: string, host: string, seconds: number, by?: Actor): void {
    const { lab, powerCuts } = this;
    const cut = (powerCuts.get(host) ?? 0) + 1;
    powerCuts.set(host, cut);
    const restore = () => powerCuts.get(host) === cut && this.hosts.includes(host) && lab.powerOn(host);
    this.act(kind, host, () => lab.powerOff(host), [seconds, restore], by);
  }

  /** Every guest writes something new to each of its disks. */
  writeDisks(text: string): void {
    this.lastText = text;
    this.checker.asOutsider(() => {
      for (const vm of this.members()) for (const [disk] of disksOf(vm)) this.lab.writeDisk(disk, text);
      this.checker.judge();
    });
  }

  /** Deletes a VM by hand, with its stale copies. */
  erase({ id, addresses }: TrueVm): void {
    if (!this.stores.recordedIds.has(id)) for (const address of addresses) this.stranded.add(address);
    for (const [lineage, offered] of this.offered) if (offered === id) this.offered.delete(lineage);
    for (const copy of this.lab.truth()) if (copy.id === id) this.lab.delete(id);
  }

  strike(kind: Fault["kind"] | Prelude, pick: number, seconds: number): void {
    const { lab, hosts, history } = this;
    const members = this.members();
    const vm = members[pick % members.length];
    const host = hosts[pick % hosts.length]!;
    if (kind === "silence") {
      this.act(kind, host, () => this.setReachable(host, false), [seconds, () => this.setReachable(host, true)]);
    } else if (kind === "power cut") this.cutPower(kind, host, seconds);
    else if (kind === "gone host") this.loseHost(host);
    else if (kind === "cold moves")
      this.act(kind, "", () => members.forEach(({ id }) => void lab.setMobility(id, "cold")));
    else if (kind === "move") {
      const others = hosts.filter((it) => it !== vm?.host && lab.isPoweredOn(it));
      const to = others[pick % others.length];
      const leaveCopy = !history.uniqueIds && pick >= 6;
      if (to && vm?.state === "running")
        this.act(kind, `${vm.name} to ${to}`, () => lab.move(vm.id, to, { leaveCopy }));
    } else if (kind === "death") {
      if (vm) this.act(kind, vm.name, () => lab.setState(vm.id, "stopped"));
    } else if (kind === "sickness") {
      const cure = () => this.checker.vms.has(vm!.id) && lab.setHealthy(vm!.id, true);
      if (vm) this.act(kind, vm.name, () => lab.setHealthy(vm.id, false), [seconds, cure]);
    } else if (kind === "hand snapshot") {
      if (vm && !vm.snapshots?.includes("by-hand")) this.act(kind, vm.name, () => lab.snapshot(vm.id, "by-hand"));
    } else if (kind === "deletion" || kind === "squatter") {
      if (vm) this.act(kind, vm.name, () => this.usurp(vm, kind === "squatter"));
    } else this.armed.set(kind as Fault["kind"], { kind, pick, seconds } as Fault);
  }

  /** A member is deleted, and a stranger gets its id, or its address and a name that would clear a terminal. */
  private usurp(vm: TrueVm, takesAddress: boolean): void {
    const { lab, history } = this;
    const place = { host: vm.host, state: lab.isPoweredOn(vm.host) ? "running" : "stopped" } as const;
    this.erase(vm);
    if (takesAddress) {
      const id = lab.add({
        name: "squatter\x1b[2J",
        ...place,
        networks: [{ network: "br0", address: vm.addresses[0] }],
      });
      this.repairs.add(() => this.checker.vms.has(id) && this.checker.asOutsider(() => lab.delete(id)));
    } else if (history.uniqueIds) lab.add({ name: "usurper", id: vm.id, ...place });
  }

  private loseHost(host: string): void {
    if (this.goneHosts.length > 0) return;
    this.goneHosts.push(host);
    this.hosts = this.hosts.filter((it) => it !== host);
    for (const { id, addresses } of this.members().filter((vm) => vm.host === host))
      if (!this.stores.recordedIds.has(id)) for (const address of addresses) this.stranded.add(address);
    this.act("gone host", host, () => this.lab.powerOff(host));
  }

  /** The faults stop. Members that died stay down: starting them is Drover's job. */
  async calm(): Promise<void> {
    this.armed.clear();
    for (const repair of this.repairs) repair();
    await this.stores.repair();
    // A VM that was deleted while its stale copy was out of reach leaves a conflict, which a person has to settle.
    const living = new Set(this.members().map(({ id }) => id));
    for (const vm of this.lab.truth()) {
      if (vm.stale && !living.has(vm.id)) this.checker.asOutsider(() => this.erase(vm));
    }
  }
}
