import { DroverError } from "drover";
import type { Driver, DriverContext, Found, Wanted } from "drover/driver";
import { CAPABILITY_WRITES, type Call, wrapCapabilities } from "../../src/testing/capability-calls.js";
import type { Actor } from "./actor.js";
import type { World } from "./world.js";

const READS = ["observe", "lookup", "resolve", "proposeIds", "assessMove", "probe"];
const WRITES = ["converge", "settle", "writeMark", "power", "migrate", "finishMigration", "discard", "remove"];

/** The memory driver as one runner reaches it: with delays and faults, and with each write signed for the checker. */
export function wire(world: World, actor: Actor, onWrite: () => void): Driver {
  const { lab, checker, clock, history } = world;
  const concurrency = history.concurrency ?? lab.traits.concurrency;
  const inFlight = new Set<{ vm: string; signal: AbortSignal }>();

  async function carry(send: () => unknown, writes: boolean): Promise<unknown> {
    const slow = world.take("slow call");
    const stallMs = Math.min(slow?.seconds ?? 0, 45) * 1000;
    const [outMs, backMs] = (slow?.pick ?? 0) % 2 ? [stallMs, 0] : [0, stallMs];
    if (slow) checker.noteStall(stallMs);
    if (outMs + history.latencyMs > 0) await clock.sleep(outMs + history.latencyMs);
    const refusal = writes ? world.take("refusal") : undefined;
    if (refusal) throw new DroverError("platform", "The platform refused.", { retryable: refusal.pick % 2 === 0 });
    const isReplyLost = writes && world.take("lost reply");
    const answer = await send();
    if (backMs > 0) await clock.sleep(backMs);
    if (isReplyLost) throw new DroverError("unreachable", "The reply was lost.", { outcomeUnknown: true });
    return answer;
  }

  async function write(op: string, call: Call, args: unknown[]): Promise<unknown> {
    const context = args.at(-1) as DriverContext;
    const [have, want] = [args[0] as Found | undefined, op === "converge" ? (args[1] as Wanted) : undefined];
    const vm = want?.vm.name ?? have!.name;
    const beforeWrite = (): void => {
      context.beforeWrite();
      checker.noteWrite(actor, want?.mark ?? have?.mark, want);
    };
    if (have?.phase === "settled") checker.shrunkFrom.delete(have.id);
    const flight = { vm, signal: context.signal };
    const written = new Set([...inFlight.add(flight)].flatMap((it) => (it.signal.aborted ? [] : [it.vm])));
    checker.demand(written.size <= concurrency, "The driver's limit holds", `${[...written]} are written at once`);
    world.writes++;
    world.log("write", `${op} ${vm}`);
    onWrite();
    actor.unanswered.delete(vm);
    try {
      const answer = await carry(() => call(...args.slice(0, -1), { ...context, beforeWrite }), true);
      if (!want || !world.take("no reply")) return answer;
      actor.unanswered.add(vm);
      return await new Promise(() => {});
    } finally {
      inFlight.delete(flight);
    }
  }

  const wrap = (op: string, call: Call, writes: boolean): Call =>
    writes && !op.startsWith("images.")
      ? (...args) => write(op, call, args)
      : (...args) => carry(() => call(...args), writes);
  const calls = [...READS, ...WRITES].map((op) => [op, wrap(op, Reflect.get(lab, op), WRITES.includes(op))]);
  return {
    ...lab,
    ...Object.fromEntries(calls),
    traits: { ...lab.traits, concurrency },
    capabilities: wrapCapabilities(lab.capabilities, (call, name) => wrap(name, call, CAPABILITY_WRITES[name])),
  };
}
