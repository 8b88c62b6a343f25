import { type Cluster, createCluster, type Fleet, type GroupRollout, isDroverError } from "drover";
import type { Driver, DriverContext } from "drover/driver";
import { crashableRunner } from "drover/testing";
import type { Actor } from "./checker.js";
import type { Fault, Round } from "./history.js";
import { fleetOf, type Wish } from "./wish.js";
import type { World } from "./world.js";

const pools = { lan: { cidr: "192.0.2.0/27", gateway: "192.0.2.1" } };
const WRITES = ["converge", "settle", "writeMark", "power", "migrate", "finishMigration", "discard", "remove"] as const;
export const DRAINED_HOST = "b";
const LONGEST_OPERATION_MS = 3_600_000;

/** One process that runs one operation, and the faults that are timed by its progress. */
export class Runner implements Actor {
  readonly inherited = new Set<string>();
  readonly mayLoseData: boolean;
  readonly cluster: Cluster;
  readonly fleet: Fleet;
  private readonly process;
  private readonly controller = new AbortController();
  private readonly rivals: Promise<unknown>[] = [];
  private writes = 0;
  private countdowns: { fault: Fault; points: number }[];

  constructor(
    private readonly world: World,
    readonly name: string,
    readonly operation: Round["operation"],
    readonly wishes: readonly Wish[],
    faults: readonly Fault[] = [],
  ) {
    const { store, clock } = world;
    this.mayLoseData = operation === "apply" || operation === "destroy";
    // The first write comes only after the locks, the plan and the records.
    this.countdowns = faults.map((fault) => ({ fault, points: fault.points * (fault.writes === 0 ? 4 : 1) }));
    this.process = crashableRunner({ drivers: [this.signedDriver()], store, clock, pools }, () => this.passPoint());
    this.cluster = createCluster(this.process.options);
    this.fleet = fleetOf(wishes, (wish) => this.hooksFor(wish));
  }

  /** Tells the checker whose write each change of the truth is. */
  private signedDriver(): Driver {
    const { lab, checker } = this.world;
    const sign = (context: DriverContext): DriverContext => ({
      ...context,
      beforeWrite: () => {
        context.beforeWrite();
        checker.noteWrite(this);
      },
    });
    const signed = WRITES.map((op) => [
      op,
      (...args: unknown[]) => {
        this.writes++;
        return Reflect.apply(lab[op]!, lab, [...args.slice(0, -1), sign(args.at(-1) as DriverContext)]);
      },
    ]);
    return { ...lab, ...Object.fromEntries(signed) };
  }

  private hooksFor(wish: Wish): GroupRollout {
    if (wish.hooks === "none") return {};
    const { world } = this;
    const reply = this.process.guard(() => {});
    const call = async (hook: string, key: string, effect: () => void): Promise<void> => {
      world.log("hook", `${this.name} ${hook} ${key}`);
      if (world.take("failed hook")) throw new Error("The balancer is down.");
      effect();
      await reply();
    };
    return {
      before: async (vm) => {
        await call("before", vm.key, () => world.checker.noteBefore(vm, this));
        if (wish.hooks === "slow") await this.process.options.clock.sleep(15_000);
      },
      after: (vm, { gone }) => call("after", vm.key, () => world.checker.noteAfter(vm, wish, gone)),
    };
  }

  private passPoint(): void {
    for (const countdown of this.countdowns) {
      if (this.writes >= countdown.fault.writes && countdown.points-- === 0) this.strike(countdown.fault);
    }
  }

  private strike(fault: Fault): void {
    const { kind } = fault;
    if (["crash", "abort", "pause", "rival"].includes(kind)) this.world.log(kind, this.name);
    if (kind === "crash") this.process.crash();
    else if (kind === "abort") this.controller.abort();
    else if (kind === "pause" || kind === "rival") this.meetRival(fault);
    else this.world.strike(fault);
  }

  /** A second runner starts, with the same fleet or a larger size, perhaps while this one is frozen. */
  private meetRival({ kind, seconds, pick }: Fault): void {
    if (kind === "pause") {
      const ms = Math.min(seconds, 90) * 1000;
      this.world.checker.noteStall(ms);
      this.rivals.push(this.process.pause(`${ms}ms`));
    }
    const wishes = this.wishes.map((wish) => ({ ...wish, cpus: wish.cpus + (pick % 2) }));
    this.rivals.push(new Runner(this.world, `${this.name}'s rival`, "apply", wishes).run());
  }

  private operate(): Promise<unknown> {
    const { cluster, fleet, operation } = this;
    const { signal } = this.controller;
    if (operation === "restart") return cluster.restart(fleet, { signal });
    if (operation === "drain") return cluster.drain(DRAINED_HOST, { signal, fleets: [fleet] });
    if (operation === "destroy") return cluster.destroy(fleet, { signal });
    return cluster.apply(fleet, { signal, allowDataLoss: this.mayLoseData });
  }

  /** Why the operation did not reach its goal, if it did not. It also waits for the rivals that it met. */
  async run(): Promise<string | undefined> {
    const { clock, checker, log } = this.world;
    log("operation", `${this.name} starts ${this.operation}`);
    const cancel = clock.setTimer(LONGEST_OPERATION_MS, () => {
      checker.demand(false, "Every wait ends", `${this.name} hangs`);
      this.process.crash();
    });
    const failure = await this.process.run(this.operate()).then(
      (result) => (result === "crashed" ? result : undefined),
      (error: Error) => {
        checker.demand(isDroverError(error), "Errors are Drover's", `${error.stack}`);
        checker.noteText(error.message, "an error");
        return error.message;
      },
    );
    cancel();
    this.countdowns = [];
    log(failure ? "unfinished" : "finished", `${this.name} ${failure ?? ""}`);
    await Promise.all(this.rivals);
    return failure;
  }
}
