import { throwIfAborted } from "../base/errors.js";
import { withDeadline } from "../base/wait.js";
import { Prober } from "./prober.js";
import type { Member, Run } from "./run.js";

/** Healthy, not healthy, or unknown. */
type Sighting = boolean | undefined;

const PROBES_AT_ONCE = 256;

async function probeAll<T>(run: Run<T>, items: T[], signal: AbortSignal): Promise<boolean[]> {
  const passed = items.map(() => true);
  if (!run.job.health) return passed;
  let next = 0;
  const lane = async (): Promise<void> => {
    const prober = new Prober(run, signal);
    while (next < items.length && !prober.isEnded) {
      const index = next++;
      passed[index] = (await prober.ask(items[index] as T).catch(() => false)) === true;
    }
    prober.release();
  };
  await Promise.all(Array.from({ length: Math.min(PROBES_AT_ONCE, items.length) }, lane));
  throwIfAborted(signal);
  return passed;
}

/** Asks the platform, within a deadline, whether each item is running. */
export async function observe<T>(run: Run<T>, items: T[], signal: AbortSignal): Promise<readonly Sighting[]> {
  const { observe: ask, clock } = run.job;
  if (!ask || items.length === 0) return items.map(() => true);
  const timeoutMs = Math.max(run.timings.healthTimeoutMs, run.timings.floorTimeoutMs);
  return withDeadline({ clock, signal, timeoutMs, what: "the state of the members" }, (inner) => ask(items, inner));
}

async function look<T>(run: Run<T>, members: Member<T>[], signal: AbortSignal): Promise<void> {
  const items = members.map(({ item }) => item);
  const running = await observe(run, items, signal);
  const passed = await probeAll(
    run,
    items.filter((_, index) => running[index]),
    signal,
  );
  const now = run.job.clock.now();
  let probed = 0;
  members.forEach((member, index) => {
    const healthy = running[index] && passed[probed++];
    member.alwaysDown = healthy === false && member.alwaysDown !== false;
    member.healthySince = healthy ? (member.healthySince ?? now) : undefined;
    if (member.withdrawn) return;
    const isReady = member.healthySince !== undefined && now - member.healthySince >= run.timings.minReadyMs;
    run.setAvailable(member, isReady && !member.drained);
  });
}

/**
 * Looks afresh at every member that could count, and at `also`, and gives those that do count. One that comes back
 * from its change meanwhile is not among them: the room that it makes is spent only after a later headcount.
 */
export async function takeHeadcount<T>(run: Run<T>, also: Member<T>[], signal: AbortSignal): Promise<Set<Member<T>>> {
  const { clock } = run.job;
  const present = run.everyone.filter(({ withdrawn }) => !withdrawn);
  const began = clock.now();
  await look(run, present.concat(also), signal);
  const counted = present.filter(({ available }) => available);
  // Waiting for a dead member's probe to time out has made the other answers old.
  if (counted.length < present.length + also.length && clock.now() - began > run.timings.intervalMs) {
    await look(run, counted, signal);
  }
  return new Set(counted.filter(({ available }) => available));
}
