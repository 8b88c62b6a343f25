import type { Capabilities } from "../../drivers/capabilities.js";
import { CAPABILITY_WRITES, type Call, wrapCapabilities } from "../capability-calls.js";
import type { Operations } from "./operations.js";
import type { DriverCall, Interceptor } from "./types.js";

const WRITES = new Set(["converge", "settle", "writeMark", "power", "migrate", "finishMigration", "discard", "remove"]);

function nameIn(args: unknown[]): string | undefined {
  const [first, second] = args as ({ name?: string; vm?: { name: string } } | undefined)[];
  return second?.vm?.name ?? first?.vm?.name ?? first?.name;
}

function intercepted(run: Call, kind: Omit<DriverCall, "vm">, interceptors: ReadonlySet<Interceptor>): Call {
  return async (...args) => {
    if (interceptors.size === 0) return run(...args);
    const call: DriverCall = { ...kind, vm: nameIn(args) };
    let answer: unknown;
    const innermost = async (): Promise<unknown> => {
      answer = await run(...args);
      return answer;
    };
    const chain = [...interceptors].reduceRight<() => Promise<unknown>>(
      (next, interceptor) => async () => interceptor(call, next),
      innermost,
    );
    // An interceptor that only awaits `next` need not pass its answer on.
    return (await chain()) ?? answer;
  };
}

export function interceptOperations(operations: Operations, interceptors: ReadonlySet<Interceptor>): Operations {
  const wrapped = Object.entries(operations).map(([op, run]) => [
    op,
    intercepted(run as Call, { op: op as DriverCall["op"], writes: WRITES.has(op) }, interceptors),
  ]);
  return Object.fromEntries(wrapped) as Operations;
}

/** Programs switch on `op`, so a capability's call goes by the basic call that is most like it. */
export function interceptCapabilities<Given extends Capabilities>(
  given: Given,
  interceptors: ReadonlySet<Interceptor>,
): Given {
  return wrapCapabilities(given, (run, capability) => {
    const writes = CAPABILITY_WRITES[capability];
    return intercepted(run, { op: writes ? "converge" : "review", capability, writes }, interceptors);
  });
}
