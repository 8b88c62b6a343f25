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
