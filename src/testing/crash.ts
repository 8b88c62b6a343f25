import { type Clock, defineClock, systemClock } from "../base/clock.js";
import { DroverError } from "../base/errors.js";
import { type Duration, parseDuration } from "../base/units.js";
import type { Driver, DriverContext } from "../drivers/driver.js";
import type { Store } from "../identity/store.js";
import { type Call, wrapCapabilities } from "./capability-calls.js";

/** What a runner reaches the world through. The options of `createCluster` fit. */
export interface RunnerParts {
  drivers?: readonly Driver[];
  store?: Store;
  clock?: Clock;
}

/** A stand-in for a process, which can be killed or frozen. */
export interface CrashableRunner<Options> {
  /** The options that were given, with drivers, store, clock and `fence` that stop with this runner. */
  readonly options: Options & { clock: Clock };
  /** Makes a function of your own, such as a hook, stop with this runner. */
  guard<Args extends unknown[], Result>(work: (...args: Args) => Result): (...args: Args) => Promise<Awaited<Result>>;
  /** Settles like `work`, or resolves to `"crashed"` if the runner crashes first. */
  run<Result>(work: Promise<Result>): Promise<Result | "crashed">;
  /** Stops it for good: no call is sent, no reply arrives, no timer fires, and so no `finally` runs. */
  crash(): void;
  /** Freezes it while the clock goes on, like a suspended laptop. */
  pause(duration: Duration): Promise<void>;
}

// `diff` is pure, and gives its answer at once.
const DRIVER_CALLS = [
  ...["observe", "listsOnly", "lookup", "resolve", "review", "proposeIds", "assessMove", "probe", "close"],
  ...["converge", "settle", "writeMark", "power", "migrate", "finishMigration", "discard", "remove"],
];
const STORE_CALLS = ["get", "list", "relist", "compareAndSwap", "close"];

const isContext = (value: unknown): value is DriverContext => typeof Object(value).beforeWrite === "function";

function withCalls<Part extends object>(part: Part, names: string[], wrap: (call: Call) => Call): Part {
  const wrapped = Object.create(part) as Record<string, unknown>;
  for (const name of names) {
    const call: unknown = Reflect.get(part, name);
    if (typeof call === "function") wrapped[name] = wrap(call.bind(part));
  }
  return wrapped as Part;
}

/**
 * Wraps a cluster's options so that the cluster can crash. `onPoint` is called, with a count from 1, wherever a crash
 * could make a difference: before each call, before each reply, and before each stage of a driver's write.
 */
export function crashableRunner<Options extends RunnerParts>(
  options: Options,
  onPoint: (point: number) => void = () => {},
): CrashableRunner<Options> {
  const { drivers, store, clock: outer = systemClock } = options;
  const { fence } = options as { fence?: unknown };
  const timers = new Set<() => void>();
  const held: (() => void)[] = [];
  let [isCrashed, pauses, points] = [false, 0, 0];
  let announceCrash = (): void => {};
  const crashed = new Promise<"crashed">((resolve) => {
    announceCrash = () => resolve("crashed");
  });

  function whenAwake(step: () => void): void {
    if (isCrashed) return;
    if (pauses > 0) held.push(step);
    else step();
  }

  function atPoint(step: () => void): void {
    if (!isCrashed) onPoint(++points);
    whenAwake(step);
  }

  const clock = defineClock(
    () => outer.now(),
    (ms, callback, timerOptions) => {
      if (isCrashed) return () => {};
      const fire = (): void => whenAwake(() => timers.delete(cancel) && callback());
      const cancel = outer.setTimer(ms, fire, timerOptions);
      timers.add(cancel);
      return () => timers.delete(cancel) && cancel();
    },
  );

  const guard: CrashableRunner<Options>["guard"] =
    (work) =>
    (...args) =>
      new Promise((resolve, reject) =>
        atPoint(async () => {
          try {
            const answer = await work(...args);
            atPoint(() => resolve(answer));
          } catch (error) {
            atPoint(() => reject(error));
          }
        }),
      );

  const guardStages = (context: DriverContext): DriverContext => ({
    ...context,
    beforeWrite() {
      atPoint(() => {});
      if (isCrashed) throw new DroverError("aborted", "The runner has crashed.");
      context.beforeWrite();
    },
  });
  const guardCall = (call: Call): Call =>
    guard((...args: unknown[]) => call(...args.map((arg) => (isContext(arg) ? guardStages(arg) : arg))));

  function guardDriver(driver: Driver): Driver {
    const value = driver.capabilities && wrapCapabilities(driver.capabilities, guardCall);
    return Object.defineProperty(withCalls(driver, DRIVER_CALLS, guardCall), "capabilities", { value });
  }

  return {
    options: {
      ...options,
      ...(drivers && { drivers: drivers.map(guardDriver) }),
      ...(typeof fence === "function" && { fence: guard(fence as Call) }),
      ...(store && { store: withCalls(store, STORE_CALLS, guard) }),
      clock,
    },
    guard,
    run: (work) => Promise.race([crashed, work]),
    crash() {
      isCrashed = true;
      for (const cancel of timers) cancel();
      announceCrash();
    },
    async pause(duration) {
      const ms = parseDuration(duration, "duration");
      pauses++;
      await outer.sleep(ms);
      pauses--;
      for (const step of held.splice(0)) whenAwake(step);
    },
  };
}
