import {
  type Cluster,
  createCluster,
  type DroverError,
  type Fleet,
  type GroupRollout,
  isDroverError,
  type Result,
  type Store,
} from "drover";
import { crashableRunner } from "drover/testing";
import { Actor, type Order } from "./actor.js";
import { poolsOf } from "./addresses.js";
import { fleetOf } from "./declare.js";
import type { Fault, Operation } from "./history.js";
import { operate } from "./operations.js";
import { judgeEnding } from "./rules/endings.js";
import { wire } from "./wire.js";
import { edit, type Wish } from "./wish.js";
import type { World } from "./world.js";

const LONGEST_OPERATION_MS = 3_600_000;
const HUNG_STORE_ABORT_MS = 20_000;

/** How an operation ended. With neither, its runner crashed. */
export interface Ending {
  result?: Partial<Result>;
  error?: DroverError & { result?: Result };
}

/** One process that runs one operation, and the faults that are timed by its progress. */
export class Runner extends Actor {
  readonly cluster: Cluster;
  readonly process;
  readonly controller = new AbortController();
  /** Whether one of its own faults has struck. */
  isStruck = false;
  private readonly others: Promise<unknown>[] = [];
  private writes = 0;
  private isStoreHung = false;
  private countdowns: { fault: Fault; points: number }[];

  constructor(
    readonly world: World,
    order: Order,
    faults: readonly Fault[] = [],
  ) {
    super(order, world.adoptable());
    // The first write comes only after the locks, the plan and the records.
    this.countdowns = faults.map((fault) => ({ fault, points: fault.points * (fault.writes === 0 ? 4 : 1) }));
    const options = {
      drivers: [wire(world, this, () => this.writes++)],
      store: faults.some(({ kind }) => kind === "hung store") ? this.storeThatHangs() : world.stores.current,
      clock: world.clock,
      pools: poolsOf(order.lan, world.history),
      goneHosts: [...world.goneHosts],
      timeouts: { write: "2m" },
      placement: order.overcommits
        ? { overcommit: { memory: 100 } }
        : world.history.tolerate
          ? { tolerate: { hosts: 1 } }
          : {},
      fence: (host: string) => this.fence(host),
    };
    this.process = crashableRunner(options, () => this.passPoint());
    this.cluster = createCluster(this.process.options);
    this.cluster.on("rollout", ({ type }) => {
      this.hasFailure ||= type === "failed";
    });
    this.cluster.on("plan", ({ steps }) => this.steps.push(...steps));
  }

  declare(fleet = this.fleet, wishes = this.wishes): Fleet {
    const setting = { lan: this.lan, adoptable: this.adoptable, hooksFor: (wish: Wish) => this.hooksFor(wish) };
    return fleetOf(
      wishes.filter((wish) => wish.fleet === fleet),
      setting,
    );
  }

  /** It heeds no signal, like a store of a user's own might. */
  private storeThatHangs(): Store {
    const calls = Object.entries(this.world.stores.current).map(([name, call]) => [
      name,
      (...args: unknown[]) => (this.isStoreHung ? new Promise(() => {}) : call(...args)),
    ]);
    return Object.fromEntries(calls);
  }

  private async fence(host: string): Promise<void> {
    const { world } = this;
    world.checker.demand(
      this.silentHosts.has(host) || world.goneHosts.includes(host),
      "Only a silent host is fenced",
      host,
    );
    const failure = world.take("failed fence");
    // An agent may fail although the power is cut.
    if (!failure || failure.pick % 2) world.cutPower("fence", host, (this.pick ?? 0) % 3 ? 600 : 30, this);
    if (failure) throw new Error("The host's controller does not answer.");
  }

  private hooksFor(wish: Wish): GroupRollout {
    if (wish.hooks === "none") return {};
    const { world } = this;
    const reply = this.process.guard(() => {});
    const call = async (
      hook: "before" | "after",
      vm: Parameters<NonNullable<GroupRollout["before"]>>[0],
      gone = false,
    ) => {
      world.log("hook", `${this.name} ${hook} ${vm.key}`);
      if (world.take("failed hook")) throw new Error("The balancer is down.");
      world.checker.noteHook(hook, vm, this, wish, gone);
      await reply();
    };
    return {
      before: async (vm) => {
        await call("before", vm);
        if (wish.hooks === "slow") await this.process.options.clock.sleep(15_000);
      },
      after: (vm, { gone }) => call("after", vm, gone),
    };
  }

  private passPoint(): void {
    for (const countdown of this.countdowns) {
      if (this.writes >= countdown.fault.writes && countdown.points-- === 0) this.strike(countdown.fault);
    }
  }

  private strike({ kind, pick, seconds }: Fault): void {
    const { world } = this;
    this.isStruck = true;
    if (["crash", "abort", "pause", "rival", "neighbour", "healer", "pruner", "hung store"].includes(kind))
      world.log(kind, this.name);
    if (kind === "crash") this.process.crash();
    else if (kind === "abort") this.controller.abort();
    else if (kind === "hung store") {
      this.isStoreHung = true;
      world.clock.setTimer(HUNG_STORE_ABORT_MS, () => this.controller.abort());
    } else if (kind === "neighbour") this.meetNeighbour(pick);
    else if (kind === "healer") this.meet("healer", this.fleet, this.wishes, "heal");
    else if (kind === "pruner") this.meet("pruner", this.fleet, this.wishes, "prune");
    else if (kind === "pause" || kind === "rival") {
      const ms = Math.min(seconds, 90) * 1000;
      if (kind === "pause") world.checker.noteStall(ms);
      if (kind === "pause") this.others.push(this.process.pause(`${ms}ms`));
      const wishes = this.wishes.map((wish) => ({ ...wish, cpus: wish.cpus + (pick % 2) }));
      if (this.operation === "heal" && pick >= 6) this.meet("healer", this.fleet, this.wishes, "heal");
      else this.meet("rival", this.fleet, wishes);
    } else world.strike(kind, pick, seconds);
  }

  /** The other fleet's user wants more, or the addresses that this fleet is about to take. */
  private meetNeighbour(pick: number): void {
    const { wishes } = this.world;
    const fleet = [...wishes.keys()].find((name) => name !== this.fleet);
    if (!fleet) return;
    const kind = (["grow", "more memory", "borrow addresses"] as const)[pick % 3]!;
    wishes.set(fleet, edit(wishes.get(fleet)!, kind));
    this.meet("neighbour", fleet, [...wishes.values()].flat());
  }

  /** A second runner starts, perhaps while this one is frozen. */
  meet(role: string, fleet: string, wishes: readonly Wish[], operation: Operation = "apply"): Promise<Ending> {
    const order = { name: `${this.name}'s ${role}`, operation, fleet, wishes, lan: this.lan };
    const ending = new Runner(this.world, order).run();
    this.others.push(ending);
    return ending;
  }

  /** It also waits for the runners that it met. */
  async run(): Promise<Ending> {
    const { clock, checker, log } = this.world;
    log(this.operation, `of ${this.fleet} by ${this.name}`);
    checker.noteStart(this);
    const cancel = clock.setTimer(LONGEST_OPERATION_MS, () => {
      checker.demand(false, "Every wait ends", `${this.name} hangs`);
      this.process.crash();
    });
    const ending: Ending = await this.process.run(operate(this)).then(
      (result) => (result === "crashed" ? {} : { result }),
      (error) => {
        checker.demand(isDroverError(error), "Errors are Drover's", `${error.stack}`);
        checker.noteText(error.message, "an error");
        return { error };
      },
    );
    cancel();
    this.countdowns = [];
    log(ending.result ? "finished" : "unfinished", `${this.name} ${ending.error?.message ?? ""}`);
    judgeEnding(checker, this, ending);
    await Promise.all(this.others);
    return ending;
  }
}
