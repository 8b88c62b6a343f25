import { isDisruptive } from "../model/change.js";
import { lossesBeyond, lossesOf } from "../model/loss.js";
import type { Diff } from "./calls.js";

/** What a change costs its VM. */
export type Cost = Pick<Diff, "downtime" | "loses" | "losses">;

/**
 * Whether a change now costs more than was agreed: it takes down a VM that was to stay up, or loses something further.
 * With nothing `agreed`, any downtime or loss does. The caller then throws `plan-changed`, and writes nothing.
 */
export function isDearer(now: Cost, agreed: Cost | undefined): boolean {
  const mayGoDown = agreed !== undefined && isDisruptive(agreed.downtime);
  return (isDisruptive(now.downtime) && !mayGoDown) || lossesBeyond(lossesOf(now), agreed ?? { loses: [] }).length > 0;
}
