import { DroverError, memoryStore, type Store } from "drover";
import { type DriverCall, type MemoryDriver, memoryDriver, type TrueVm, virtualClock } from "drover/testing";
import { Checker } from "./checker.js";
import type { Fault, History } from "./history.js";
import { INTERVAL_MS } from "./wish.js";

/** Counts what happened, and tells it to a reader if there is one. */
export type Log = (kind: string, detail?: string) => void;

/** The platform and the store, with the faults that are waiting to strike them. */
export class World {
  readonly clock = virtualClock();
  readonly lab: MemoryDriver;
  readonly checker: Checker;
  readonly hosts: string[];
  store: Store;
  /** To the platform or the store. */
  writes = 0;
  /** The addresses of VMs that someone deleted before a rebuilt store had a record of them. They stay taken. */
  readonly stranded = new Set<string>();
  private readonly recordedIds = new Set<string | undefined>();
  /** Each strikes the next call that it fits. */
  private readonly armed = new Map<Fault["kind"], Fault>();
  private readonly repairs = new Set<() => void>();

  constructor(
    private readonly history: History,
    readonly log: Log,
  ) {
    const { uniqueIds, bootSeconds, latencyMs } = history;
    this.hosts = ["a", "b", "c"].slice(0, history.hosts);
    this.lab = memoryDriver({
      hosts: this.hosts.map((name) => ({ name, cpus: 64, memory: "64GiB" })),
      clock: this.clock,
      uniqueIds,
      bootTime: ({ id, boots }) => `${bootSeconds * (600 + 400 * ((Number(id.slice(-2)) + boots) % 3))}ms`,
      stopTime: bootSeconds > 0 ? "1s" : "0s",
      migrationTime: "9s",
      healthy: ({ image }) => !image?.startsWith("broken"),
    });
    this.checker = new Checker(this.lab, this.clock, INTERVAL_MS + 12 * latencyMs);
    this.checker.asOutsider(() => this.lab.add({ name: "stranger", host: "a" }));
    this.lab.intercept((call, next) => this.carry(call, next));
    this.store = this.newStore();
  }

  /** Takes the fault of this kind, if one is waiting. */
  take(kind: Fault["kind"]): Fault | undefined {
    const fault = this.armed.get(kind);
    if (this.armed.delete(kind)) this.log(kind);
    return fault;
  }

  private async carry({ op, writes, vm }: DriverCall, next: () => Promise<unknown>): Promise<unknown> {
    if (writes) this.writes++;
    if (writes) this.log("write", `${op} ${vm}`);
    const slow = this.take("slow call");
    const stallMs = Math.min(slow?.seconds ?? 0, 45) * 1000;
    const [outMs, backMs] = (slow?.pick ?? 0) % 2 ? [stallMs, 0] : [0, stallMs];
    if (slow) this.checker.noteStall(stallMs);
    if (outMs + this.history.latencyMs > 0) await this.clock.sleep(outMs + this.history.latencyMs);
    const refusal = writes ? this.take("refusal") : undefined;
    if (refusal) throw new DroverError("platform", "The platform refused.", { retryable: refusal.pick % 2 === 0 });
    const isReplyLost = writes && this.take("lost reply");
    const answer = await next();
    if (backMs > 0) await this.clock.sleep(backMs);
    if (isReplyLost) throw new DroverError("unreachable", "The reply was lost.", { outcomeUnknown: true });
    return answer;
  }

  private newStore(): Store {
    const store = memoryStore();
    this.stranded.clear();
    this.recordedIds.clear();
    const compareAndSwap: Store["compareAndSwap"] = async (key, version, value, options) => {
      this.writes++;
      this.checker.noteText(JSON.stringify(value), "the store");
      const answer = await store.compareAndSwap(key, version, value, options);
      this.recordedIds.add((value as { data?: { id?: string } } | undefined)?.data?.id);
      if (!this.take("lost store reply")) return answer;
      throw new DroverError("store-failed", "The store's reply was lost.", { outcomeUnknown: true, retryable: true });
    };
    return { ...store, compareAndSwap };
  }

  loseStore(): void {
    this.log("lost store");
    this.store = this.newStore();
  }

  members(): TrueVm[] {
    return this.lab.truth().filter(({ key, stale }) => key !== null && !stale);
  }

  strike(fault: Fault): void {
    const { kind, pick, seconds } = fault;
    const { lab, hosts, history } = this;
    const members = this.members();
    const vm = members[pick % members.length];
    const act = (detail: string, damage: () => void, repair?: () => void): void => {
      this.log(kind, detail);
      this.checker.asOutsider(damage);
      if (repair) this.repairAfter(seconds, repair);
    };
    if (kind === "silence") {
      const host = hosts[pick % hosts.length]!;
      act(
        host,
        () => lab.setReachable(host, false),
        () => lab.setReachable(host, true),
      );
    } else if (kind === "move") {
      const to = hosts.filter((host) => host !== vm?.host)[pick % (hosts.length - 1)]!;
      const leaveCopy = !history.uniqueIds && pick >= 6;
      if (vm?.state === "running") act(`${vm.name} to ${to}`, () => lab.move(vm.id, to, { leaveCopy }));
    } else if (kind === "death") {
      if (vm) act(vm.name, () => lab.setState(vm.id, "stopped"));
    } else if (kind === "sickness") {
      const cure = () => this.members().some(({ id }) => id === vm?.id) && lab.setHealthy(vm!.id, true);
      if (vm) act(vm.name, () => lab.setHealthy(vm.id, false), cure);
    } else if (kind === "deletion") {
      const copies = lab.truth().filter(({ id }) => id === vm?.id);
      const replace = (gone: TrueVm): void => {
        if (!this.recordedIds.has(gone.id)) for (const address of gone.addresses) this.stranded.add(address);
        for (const _ of copies) lab.delete(gone.id);
        if (history.uniqueIds) lab.add({ name: "usurper", host: gone.host, id: gone.id });
      };
      if (vm) act(vm.name, () => replace(vm));
    } else this.armed.set(kind, fault);
  }

  private repairAfter(seconds: number, repair: () => void): void {
    const once = (): void => void (this.repairs.delete(once) && this.checker.asOutsider(repair));
    this.repairs.add(once);
    this.clock.setTimer(seconds * 1000, once, { background: true });
  }

  /** The faults stop. Members that died stay down: starting them is Drover's job. */
  calm(): void {
    this.armed.clear();
    for (const repair of this.repairs) repair();
    // A VM that was deleted while its stale copy was out of reach leaves a conflict, which a person has to settle.
    const living = new Set(this.members().map(({ id }) => id));
    for (const { id, stale } of this.lab.truth()) {
      if (stale && !living.has(id)) this.checker.asOutsider(() => this.lab.delete(id));
    }
  }
}
