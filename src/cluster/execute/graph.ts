import type { WorkNode } from "../../plan/graph.js";
import { appendTo } from "../../plan/state/world.js";

/** How many migrations may be under way at once. */
export interface MoveLimits {
  perHost: number;
  perDriver(driver: string): number;
}

/** How many of one group's tasks are under way at once. The writes among them still queue for their driver. */
export const TASKS_A_GROUP = 256;
/** No further group begins while those under way have this many tasks, which would only wait and fill the memory. */
const TASKS_IN_ALL = 1024;

/** A node waits while `size` of `name` is taken, and then takes `amount` of it. */
type Share = [name: string, size: number, amount: number];

function sharesOf({ hosts, rollout }: WorkNode, limits: MoveLimits): Share[] {
  const driver = rollout?.tasks[0]?.member.driver;
  if (!rollout || driver === undefined) return [];
  if (!hosts) return [["tasks", TASKS_IN_ALL, Math.min(rollout.tasks.length, TASKS_A_GROUP)]];
  // A move that only waited for its driver's permit would still begin after another has failed.
  const ofDriver: Share = [`driver ${driver}`, limits.perDriver(driver), 1];
  return [ofDriver, ...hosts.map((host): Share => [`host ${host}`, limits.perHost, 1])];
}

/** Starts each node once its needs have succeeded and the limits allow. `run` says whether its node succeeded. */
export function runGraph(
  nodes: readonly WorkNode[],
  limits: MoveLimits,
  run: (node: WorkNode) => Promise<boolean>,
): Promise<void> {
  const all = new Set(nodes);
  const dependants = new Map<WorkNode, WorkNode[]>();
  const unmet = new Map<WorkNode, number>();
  const ready = new Map<WorkNode, Share[]>();
  const offer = (node: WorkNode, missing: number): void => {
    unmet.set(node, missing);
    if (missing === 0 && !node.blockedKeys?.length) ready.set(node, sharesOf(node, limits));
  };
  for (const node of all) {
    offer(node, node.needs.length);
    for (const need of node.needs) {
      all.add(need);
      appendTo(dependants, need, node);
    }
  }
  const passOn = (node: WorkNode): void => {
    for (const next of dependants.get(node) ?? []) offer(next, (unmet.get(next) ?? 0) - 1);
  };

  const used = new Map<string, number>();
  let running = 0;
  let isHalted = false;
  return new Promise((resolve, reject) => {
    async function start(node: WorkNode, shares: Share[]): Promise<void> {
      const take = (count: number): void => {
        running += count;
        for (const [name, , amount] of shares) used.set(name, (used.get(name) ?? 0) + count * amount);
      };
      take(1);
      if (await run(node)) passOn(node);
      else isHalted ||= node.halts === true;
      take(-1);
      advance();
    }
    function advance(): void {
      for (const [node, shares] of isHalted ? [] : ready) {
        if (shares.some(([name, size]) => (used.get(name) ?? 0) >= size)) continue;
        ready.delete(node);
        if (node.rollout) start(node, shares).catch(reject);
        else passOn(node);
      }
      if (running === 0) resolve();
    }
    advance();
  });
}
