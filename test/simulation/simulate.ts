import crypto from "node:crypto";
import { syncBuiltinESMExports } from "node:module";
import type { Order } from "./actor.js";
import type { History, Prelude, Round } from "./history.js";
import { recover } from "./recovery.js";
import { Runner } from "./runner.js";
import { edit, type Wish, withdraw } from "./wish.js";
import { World } from "./world.js";

export type Observer = (kind: string, detail: string, atMs: number) => void;

let uuids = 0;

/** Uids are the only randomness in a run, and real time decides only when long work lets the event loop run. */
function makeRepeatable(): void {
  if (uuids === 0) {
    crypto.randomUUID = () =>
      `${(Math.imul(uuids++, 0x9e3779b1) >>> 0).toString(16).padStart(8, "0")}-0000-4000-8000-000000000000`;
    syncBuiltinESMExports();
  }
  uuids = 1;
  performance.now = () => 0;
}

async function befall(world: World, kind: Prelude, pick: number, seconds: number): Promise<void> {
  if (!/ (store|record)$/.test(kind)) return world.strike(kind, pick, seconds);
  world.log(kind);
  if (kind.endsWith("store")) await world.stores.replace(kind === "restored store" ? pick : undefined);
  else await world.stores.harm(pick, kind === "damaged record");
}

/** The users of a world's fleets, who edit them and run Drover. */
class Users {
  /** By fleet, its wishes before its last edit. */
  private readonly earlier = new Map<string, Wish[]>();

  constructor(private readonly world: World) {}

  order(name: string, fleet: string, more: Partial<Order> = {}): Order {
    const { wishes, lan } = this.world;
    return { name, operation: "apply", fleet, wishes: [...wishes.values()].flat(), lan, ...more };
  }

  private edit(fleet: string, kind: Round["edit"], pick: number): void {
    const { world } = this;
    const now = world.wishes.get(fleet)!;
    world.log(kind);
    if (kind === "rename pool") world.lan = { ...world.lan, name: `${world.lan.name}x` };
    world.wishes.set(
      fleet,
      kind === "withdraw" ? withdraw(this.earlier.get(fleet) ?? now, now) : edit(now, kind, pick),
    );
    this.earlier.set(fleet, now);
  }

  /** Two times in three, the fleet is edited again after its plan was saved. */
  private async review(fleet: string, pick: number): Promise<Order["reviewed"]> {
    const reviewer = new Runner(this.world, this.order("the reviewer", fleet));
    const plan = await reviewer.cluster.plan(reviewer.declare()).catch(() => undefined);
    const late = (["nothing", "nothing", "user data", "resize", "grow", "shrink"] as const)[pick >> 1]!;
    if (late !== "nothing") this.edit(fleet, late, pick);
    this.world.checker.noteText(JSON.stringify(plan), "a plan");
    return plan && { plan: JSON.parse(JSON.stringify(plan)), wishes: reviewer.wishes };
  }

  async play(name: string, { prelude, edit: kind, operation, allow, second, pick, faults }: Round): Promise<void> {
    const { world } = this;
    const fleet = second && world.wishes.has("blog") ? "blog" : "shop";
    const applies = operation.endsWith("apply");
    if (applies) this.edit(fleet, kind, pick);
    const reviewed = operation === "reviewed apply" ? await this.review(fleet, pick) : undefined;
    for (const [order, mishap] of prelude.entries()) await befall(world, mishap, pick >> order, pick % 3 ? 600 : 12);
    const needsDeadHost = (operation === "failover" || operation === "heal") && world.silentHosts().length === 0;
    if (needsDeadHost && pick > 0) world.strike(pick % 2 ? "silence" : "power cut", pick >> 1, pick % 5 ? 600 : 45);
    // A pool that has moved is moved back after one round.
    const lan = { ...world.lan, isMoved: applies && kind === "move pool" };
    await new Runner(world, this.order(name, fleet, { operation, allow, pick, reviewed, lan }), faults).run();
  }
}

async function live(world: World, { firstFaults, rounds, neighbour }: History): Promise<void> {
  const users = new Users(world);
  const needsBackups = rounds.some(({ prelude }) => prelude.includes("restored store"));
  if (neighbour) await new Runner(world, users.order("the neighbour", "blog")).run();
  await new Runner(world, users.order("the creator", "shop"), firstFaults).run();
  for (const [index, round] of rounds.entries()) {
    if (world.checker.isOver) return;
    if (needsBackups) await world.stores.backUp();
    if (rounds.some(({ operation }) => operation === "restore")) world.writeDisks(`round ${index + 1}`);
    await users.play(`runner ${index + 1}`, round);
  }
}

/** Plays one history on the real planner and executor. It gives the first promise that was broken, if any. */
export async function simulate(history: History, observer?: Observer): Promise<string | undefined> {
  makeRepeatable();
  const world: World = new World(history, (kind, detail = "") => observer?.(kind, detail, world.clock.now()));
  try {
    await live(world, history);
    if (!world.checker.isOver) await recover(world);
  } catch (error) {
    world.checker.demand(false, "The history can be played", `${(error as Error).stack}`);
  }
  return world.checker.breach;
}

/** What happened in a history, line by line. */
export async function narrate(history: History): Promise<string> {
  const lines: string[] = [];
  const breach = await simulate(history, (kind, detail, atMs) => lines.push(`${atMs / 1000}s\t${kind} ${detail}`));
  return [...lines, breach ?? "Every promise held."].join("\n");
}
