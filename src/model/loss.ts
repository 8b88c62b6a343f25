/** Data that a step destroys. `other` is anything else, named in a few words, such as `"TPM state"`. */
export type Loss =
  | { kind: "root-disk" }
  | { kind: "disk"; name: string }
  | { kind: "snapshot"; name: string }
  | { kind: "other"; what: string };

/** A loss as a step's `loses` names it. Saved plans hold these words, so they never change. */
export function describeLoss(loss: Loss): string {
  if (loss.kind === "root-disk") return "root disk";
  return loss.kind === "other" ? loss.what : `${loss.kind} ${loss.name}`;
}

export const describeLosses = (losses: readonly Loss[]): string => losses.map(describeLoss).join(" and ");

export const disksOnGoneHost = (host: string): Loss => ({ kind: "other", what: `its disks on ${host}` });

/** A step or a diff. */
interface Losing {
  loses: readonly string[];
  losses?: readonly Loss[] | undefined;
}

/** Every loss with its type. One that a driver or an older plan gives only in words is `other`. */
export function lossesOf({ loses, losses = [] }: Losing): Loss[] {
  const typed = losses.map(describeLoss);
  return [...losses, ...loses.filter((what) => !typed.includes(what)).map((what): Loss => ({ kind: "other", what }))];
}

/** Those of `losses` that an earlier step does not name. Words are compared, as an older plan has only those. */
export function lossesBeyond(losses: readonly Loss[], earlier: Losing): Loss[] {
  return losses.filter((loss) => !earlier.loses.includes(describeLoss(loss)));
}
