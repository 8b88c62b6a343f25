import type { Capabilities } from "../drivers/capabilities.js";

type Parts = Required<Capabilities>;
type CallsOf<Part> = {
  [Name in keyof Part]-?: Part[Name] extends ((...args: never[]) => unknown) | undefined ? Name : never;
}[keyof Part];

/** A call of a capability, such as `"snapshots.take"`. */
export type CapabilityCall = { [Part in keyof Parts]: `${Part}.${CallsOf<Parts[Part]> & string}` }[keyof Parts];

/** Every call of every capability, and whether it writes to the platform. */
export const CAPABILITY_WRITES: Record<CapabilityCall, boolean> = {
  "removal.assess": false,
  "snapshots.assess": false,
  "snapshots.list": false,
  "snapshots.take": true,
  "snapshots.thaw": true,
  "snapshots.restore": true,
  "snapshots.remove": true,
  "console.read": false,
  "exec.run": false,
  "images.list": false,
  "images.ensure": true,
  "images.remove": true,
  "discovery.describe": false,
  "failover.list": false,
  "failover.assess": false,
  "failover.takeOver": true,
};

export type Call = (...args: unknown[]) => unknown;

/** The same capabilities, with each of their calls wrapped. */
export function wrapCapabilities<Given extends Capabilities>(
  capabilities: Given,
  wrap: (call: Call, name: CapabilityCall) => Call,
): Given {
  const wrapped: Record<string, Record<string, unknown>> = {};
  for (const name of Object.keys(CAPABILITY_WRITES) as CapabilityCall[]) {
    const [partName = "", method = ""] = name.split(".");
    const part = capabilities[partName as keyof Capabilities];
    const call: unknown = part && Reflect.get(part, method);
    if (typeof call !== "function") continue;
    wrapped[partName] = { ...(wrapped[partName] ?? part), [method]: wrap(call.bind(part), name) };
  }
  if (wrapped.failover) wrapped.failover.placement = capabilities.failover?.placement;
  return { ...capabilities, ...wrapped };
}
