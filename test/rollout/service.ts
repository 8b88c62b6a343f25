import { RolloutError, type RolloutOptions, type RolloutResult, rollout } from "../../src/rollout/index.js";
import { virtualClock } from "../../src/testing/virtual-clock.js";

/** Servers that go down when changed and boot in the background, watched independently of the executor. */
export function service(size: number, bootMs: (name: string) => number = () => 10_000) {
  const clock = virtualClock();
  const names = Array.from({ length: size }, (_, index) => `s${index + 1}`);
  const up = new Set(names);
  const broken = new Set<string>();
  const changedAt = new Map<string, number>();
  const seen = { fewestUp: size };

  const change = async (name: string): Promise<void> => {
    changedAt.set(name, clock.now());
    if (up.delete(name)) seen.fewestUp = Math.min(seen.fewestUp, up.size);
    if (!broken.has(name)) clock.setTimer(bootMs(name), () => up.add(name));
  };
  const health = async (name: string): Promise<boolean> => up.has(name);
  const roll = (options: RolloutOptions<string> = {}): Promise<RolloutResult<string>> =>
    rollout(names, change, { clock, health, ...options });
  return { clock, names, up, broken, changedAt, seen, change, health, roll };
}

export async function stopOf<T>(rolling: Promise<RolloutResult<T>>): Promise<RolloutError<T>> {
  const error: unknown = await rolling.then(
    () => new Error("The rollout resolved."),
    (reason) => reason,
  );
  if (error instanceof RolloutError) return error;
  throw error;
}
