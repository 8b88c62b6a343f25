import type { Json } from "../base/json.js";

/**
 * What a step does to a running guest: nothing, a change while it stays up, a stop and a start, or a stop
 * for good.
 */
export type Downtime = "none" | "live" | "restart" | "stop";

/** A step's downtime and losses in one word. */
export type Impact = "none" | "live" | "restart" | "data-loss";

/** One field that a step changes. Secrets show as placeholders. */
export interface Change {
  field: string;
  from: Json;
  to: Json;
}

const SEVERITY: readonly Downtime[] = ["none", "live", "restart", "stop"];

export const worstDowntime = (a: Downtime, b: Downtime): Downtime =>
  SEVERITY.indexOf(a) >= SEVERITY.indexOf(b) ? a : b;

export const isDisruptive = (downtime: Downtime): boolean => downtime === "restart" || downtime === "stop";

export function impactOf(downtime: Downtime, loses: readonly string[]): Impact {
  if (loses.length > 0) return "data-loss";
  return downtime === "stop" ? "restart" : downtime;
}
