import { resolveBudget } from "../src/rollout/budget.js";
import { type RolloutPolicy, rollout } from "../src/rollout/index.js";
import { virtualClock } from "../src/testing/virtual-clock.js";
import { medianOf } from "./measure.js";
import { type Figure, report } from "./report.js";

type Policy = RolloutPolicy<number>;

/** Boots of 20 to 60 s, with one in ten three times as slow. */
function bootTimes(count: number, seed: number): number[] {
  let state = seed * 7919;
  const random = (): number => {
    state = (state * 48_271) % 2_147_483_647;
    return state / 2_147_483_647;
  };
  return Array.from({ length: count }, () => Math.round((20_000 + 40_000 * random()) * (random() < 0.1 ? 3 : 1)));
}

/** A scheduler that is told the instant each boot ends, and starts the next member in that instant. */
function idealMs(boots: number[], window: number): number {
  const freeAt = Array.from({ length: window }, () => 0);
  for (const boot of boots) {
    const soonest = Math.min(...freeAt);
    freeAt[freeAt.indexOf(soonest)] = soonest + boot;
  }
  return Math.max(...freeAt);
}

async function roll(boots: number[], policy: Policy): Promise<{ ms: number; probes: number }> {
  const clock = virtualClock();
  const upAt = boots.map(() => 0);
  let probes = 0;
  // The platform's call takes a tenth of the time, so that members do not come back in step with the probes.
  const change = async (item: number): Promise<void> => {
    const boot = boots[item] ?? 0;
    upAt[item] = clock.now() + boot;
    await clock.sleep(Math.round(boot / 10));
  };
  const health = async (item: number): Promise<boolean> => {
    probes++;
    return clock.now() >= (upAt[item] ?? 0);
  };
  await rollout([...boots.keys()], change, { ...policy, clock, health });
  return { ms: clock.now(), probes };
}

async function cost(count: number, policy: Policy): Promise<{ cpuMs: number; probes: number }> {
  const boots = bootTimes(count, 1);
  let probes = 0;
  const cpuMs = await medianOf(3, async () => {
    const before = process.cpuUsage();
    ({ probes } = await roll(boots, policy));
    const { user, system } = process.cpuUsage(before);
    return (user + system) / 1000;
  });
  return { cpuMs, probes };
}

const describe = (policy: Policy): string => Object.entries(policy).flat().join(" ");

async function compareSchedules(): Promise<Figure[]> {
  const rows: Figure[] = [];
  const cases: [number, Policy, number][] = [
    [6, { minAvailable: "50%" }, 20],
    [20, { maxUnavailable: "25%" }, 10],
    [100, { maxUnavailable: "10%" }, 5],
    [1000, { minAvailable: "75%" }, 2],
  ];
  for (const [size, policy, seeds] of cases) {
    const budget = resolveBudget(policy, { size, changing: size });
    if ("refusal" in budget) throw new Error(budget.refusal);
    const [sliding, fixed]: [number[], number[]] = [[], []];
    for (let seed = 1; seed <= seeds; seed++) {
      const boots = bootTimes(size, seed);
      const ideal = idealMs(boots, budget.window);
      sliding.push((await roll(boots, policy)).ms / ideal);
      fixed.push((await roll(boots, { serial: budget.window })).ms / ideal);
    }
    const worst = Math.max(...sliding);
    const batches = fixed.reduce((sum, ratio) => sum + ratio) / seeds;
    rows.push({
      figure: `${size} items, ${describe(policy)}: time ÷ ideal`,
      measured: `${worst.toFixed(3)} at worst (fixed batches: ${batches.toFixed(2)} on average)`,
      target: "at most 1.05",
      met: worst <= 1.05,
    });
  }
  return rows;
}

async function compareCosts(): Promise<Figure[]> {
  const rows: Figure[] = [];
  for (const policy of [{ minAvailable: "50%" }, { maxUnavailable: "25%" }]) {
    const [small, large] = [await cost(1000, policy), await cost(10_000, policy)];
    const times = `${Math.round(small.cpuMs)} to ${Math.round(large.cpuMs)} ms`;
    rows.push({
      figure: `CPU time, 1,000 to 10,000 items, ${describe(policy)}`,
      measured: `${(large.cpuMs / small.cpuMs).toFixed(1)}× (${times}; probes ${(large.probes / small.probes).toFixed(1)}×)`,
      target: "at most 15×",
      met: large.cpuMs <= 15 * small.cpuMs,
    });
  }
  return rows;
}

report([...(await compareSchedules()), ...(await compareCosts())]);
