import crypto from "node:crypto";
import { syncBuiltinESMExports } from "node:module";
import type { History } from "./history.js";
import { DRAINED_HOST, Runner } from "./runner.js";
import { edit, firstWishes, keysOf, lineageOf, mend, type Wish } from "./wish.js";
import { World } from "./world.js";

export type Observer = (kind: string, detail: string, atMs: number) => void;

/** Uids are the only randomness in a run, and they decide the order of records. */
function fixUuids(): () => void {
  const real = crypto.randomUUID;
  let count = 0;
  const use = (randomUUID: typeof real): void => {
    crypto.randomUUID = randomUUID;
    syncBuiltinESMExports();
  };
  use(() => `${(Math.imul(++count, 0x9e3779b1) >>> 0).toString(16).padStart(8, "0")}-0000-4000-8000-000000000000`);
  return () => use(real);
}

async function live(world: World, { groups, firstFaults, rounds }: History): Promise<Wish[]> {
  let wishes = firstWishes(groups);
  await new Runner(world, "the creator", "apply", wishes, firstFaults).run();
  for (const [index, { prelude, edit: change, operation, pick, faults }] of rounds.entries()) {
    if (world.checker.breach) break;
    for (const [order, kind] of prelude.entries()) {
      if (kind === "lost store") world.loseStore();
      else world.strike({ kind, pick: pick >> order, seconds: pick % 3 ? 600 : 12, writes: 0, points: 0 });
    }
    if (operation.endsWith("apply")) wishes = wishes.map((wish) => edit(wish, change));
    if (operation === "drain" && pick % 3 > 0) for (const { id } of world.members()) world.lab.setMobility(id, "cold");
    await new Runner(world, `runner ${index + 1}`, operation, wishes, faults).run();
  }
  return wishes;
}

/** With the faults over, one apply must reach the fleet and leave nothing behind. */
async function converge(world: World, wishes: Wish[], hasDrained: boolean): Promise<void> {
  const { checker, clock } = world;
  const demand = (holds: boolean, what: string): void => checker.demand(holds, "A rerun converges", what);
  world.calm();
  await clock.advance(20_000);
  const runner = new Runner(world, "the last runner", "apply", wishes);
  if (hasDrained) await runner.cluster.uncordon(DRAINED_HOST);
  const failure = await runner.run();
  demand(failure === undefined, `${failure}`);
  if (checker.breach) return;

  const members = world.members();
  const have = members.map(({ key, name, cpus, image, state }) => `${key} ${name} ${cpus} ${image} ${state}`);
  const want = wishes.flatMap((wish) => keysOf(wish).map((key) => `${key} ${key} ${wish.cpus} ${wish.image} running`));
  demand(`${have.sort()}` === `${want.sort()}`, `there are [${have}] instead of [${want}]`);
  const left = members.filter(({ key }) => checker.outOfBalancer.has(lineageOf(key!)));
  demand(left.length === 0, `${left.map(({ name }) => name)} never came back to the balancer`);
  const used = members.flatMap(({ addresses }) => addresses).sort();
  const taken = (await runner.cluster.registry.list("lan")).map(({ value }) => value);
  const held = taken.filter((value) => used.includes(value) || !world.stranded.has(value)).sort();
  demand(`${held}` === `${used}`, `the pool holds [${held}] for VMs that use [${used}]`);

  world.strike({ kind: "move", pick: members.length + 3, seconds: 3, writes: 0, points: 0 });
  const { writes } = world;
  const plan = await runner.cluster.plan(runner.fleet);
  checker.demand(plan.steps.length + plan.blocked.length === 0, "Moving is not drift", JSON.stringify(plan));
  checker.demand(world.writes === writes, "Planning writes nothing", "it wrote");
}

/** Plays one history on the real planner and executor. It gives the first promise that was broken, if any. */
export async function simulate(history: History, observer?: Observer): Promise<string | undefined> {
  const restore = fixUuids();
  try {
    const world: World = new World(history, (kind, detail = "") => observer?.(kind, detail, world.clock.now()));
    const wishes = await live(world, history);
    const hasDrained = history.rounds.some(({ operation }) => operation === "drain");
    if (!world.checker.breach) await converge(world, wishes.map(mend), hasDrained);
    return world.checker.breach;
  } finally {
    restore();
  }
}

/** What happened in a history, line by line. */
export async function narrate(history: History): Promise<string> {
  const lines: string[] = [];
  const breach = await simulate(history, (kind, detail, atMs) => lines.push(`${atMs / 1000}s\t${kind} ${detail}`));
  return [...lines, breach ?? "Every promise held."].join("\n");
}
