import type { HostLane } from "../../plan/maintenance/schedule.js";
import { type Execution, runLane } from "../execute/execute.js";

/** Runs each lane as soon as those that it names are through and its hosts have a free hand. A failure starts no more. */
export async function runHostLanes(execution: Execution, lanes: readonly HostLane[], perHost: number): Promise<void> {
  const { runtime } = execution.executing.session;
  const waiting = new Set(lanes);
  const running = new Map<HostLane, Promise<void>>();
  const through = new Set<string>();
  let hasFailed = false;

  const mayStart = ({ after, hosts, driver }: HostLane): boolean => {
    const others = [...running.keys()];
    return (
      after.every((name) => through.has(name)) &&
      others.filter((other) => other.driver === driver).length < runtime.driver(driver).traits.concurrency &&
      hosts.every((host) => others.filter((other) => other.hosts.includes(host)).length < perHost)
    );
  };
  const run = async (lane: HostLane): Promise<void> => {
    if (await runLane(execution, lane)) through.add(lane.name);
    else hasFailed = true;
    running.delete(lane);
  };
  for (;;) {
    for (const lane of hasFailed ? [] : waiting) {
      if (!mayStart(lane)) continue;
      waiting.delete(lane);
      running.set(lane, run(lane));
    }
    if (running.size === 0) return;
    await Promise.race(running.values());
  }
}
