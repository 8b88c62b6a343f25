import type { DesiredFleet } from "../../model/desired.js";
import type { Member } from "../task.js";
import type { World } from "./world.js";

export const HANDS_OFF = "it is hands off";

export type HandsOffTest = (member: Pick<Member, "fleet" | "key" | "uid">) => boolean;

/** Tells which VMs nothing may be done to: by a fleet's declaration where that is given, else by its last apply. */
export function findHandsOff({ fleets }: Pick<World, "fleets">, declared: readonly DesiredFleet[] = []): HandsOffTest {
  const keys = new Map(
    declared.map(({ name, groups }) => {
      const vms = groups.flatMap(({ members }) => members.filter(({ handsOff }) => handsOff));
      return [name, new Set(vms.flatMap(({ key, formerly }) => [key, ...formerly]))];
    }),
  );
  return ({ fleet, key, uid }) =>
    keys.get(fleet)?.has(key) ?? fleets.get(fleet)?.state.handsOff?.includes(uid) ?? false;
}
