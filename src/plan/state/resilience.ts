import { checkResilience } from "../../placement/resilience.js";
import type { PlaceOptions, Resilience, ResilienceOptions, Snapshot } from "../../placement/types.js";
import { groupNameOf } from "./capacity.js";
import { isMarked } from "./presence.js";
import type { Platform } from "./world.js";

/** Each group's floor, by its name in a snapshot, as the marks of its members have it. */
export function floorsOn({ guests }: Platform): Record<string, number> {
  const floors = new Map<string, number>();
  for (const { mark } of guests.filter(isMarked)) {
    const group = groupNameOf(mark.fleet, mark.group, mark.rules);
    if (group !== undefined) floors.set(group, Math.max(floors.get(group) ?? 0, mark.rules.floor ?? 0));
  }
  return Object.fromEntries(floors);
}

export function resilienceOptions(platform: Platform, placement: PlaceOptions): ResilienceOptions {
  const { tolerate, overcommit, reserve, effort, floors } = placement;
  return { tolerate, overcommit, reserve, effort, floors: { ...floorsOn(platform), ...floors } };
}

export const describeResilience = ({ verdict, reason }: Resilience): string[] =>
  verdict === "safe"
    ? []
    : [`The cluster ${verdict === "unsafe" ? "will" : "may"} not meet placement.tolerate: ${reason}.`];

/** A warning, if `placement.tolerate` is set and the snapshot does not meet it. */
export function describeShortfall(snapshot: Snapshot, platform: Platform, placement: PlaceOptions): string[] {
  return placement.tolerate
    ? describeResilience(checkResilience(snapshot, resilienceOptions(platform, placement)))
    : [];
}
