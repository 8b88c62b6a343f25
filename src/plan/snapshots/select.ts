import { ValidationError } from "../../base/errors.js";
import type { DesiredFleet } from "../../model/desired.js";
import { type Selection, selectKeys } from "../fleet/restart.js";
import type { Present, Roster } from "../hosts/roster.js";
import type { Blocked } from "../plan.js";
import type { Census } from "../state/census.js";
import { appendTo } from "../state/world.js";

/** The VMs that a snapshot operation is about. */
export interface Selected {
  members: Present[];
  /** Those that cannot be seen now. */
  blocked: Blocked[];
  /** The keys that are declared and have no VM. */
  missing: string[];
}

/** Without a declaration, the marks and records say which VMs and groups there are. */
function groupsOf({ byKey }: Census): Parameters<typeof selectKeys>[0] {
  const byGroup = new Map<string | null, { key: string }[]>();
  for (const [key, presence] of byKey) {
    const mark = ("guest" in presence ? presence.guest : presence.record)?.mark;
    const isVm = presence.status !== "absent" && presence.status !== "retained" && !mark?.spare;
    if (isVm) appendTo(byGroup, mark?.group ?? null, { key });
  }
  return { groups: [...byGroup].map(([name, members]) => ({ name, members })) };
}

export function selectMembers(
  roster: Roster,
  census: Census,
  declared: DesiredFleet | undefined,
  selection: Selection,
  call: string,
): Selected {
  const selected: Selected = { members: [], blocked: [], missing: [] };
  for (const key of selectKeys(declared ?? groupsOf(census), selection, call)) {
    const presence = census.byKey.get(key);
    const member = presence?.status === "present" ? roster.memberOf(presence.guest) : undefined;
    const reason = presence && "reason" in presence ? presence.reason : presence ? undefined : census.doubt;
    if (member) selected.members.push(member);
    else if (reason !== undefined) selected.blocked.push({ key, reason });
    else selected.missing.push(key);
  }
  if (!declared && census.doubt !== undefined && !selection.keys) {
    selected.blocked.push({ key: "*", reason: `The fleet may have further VMs. ${census.doubt}` });
  }
  return selected;
}

export function assertAny({ members, blocked }: Selected, fleet: string, call: string): void {
  if (members.length + blocked.length > 0) return;
  const message = `The fleet "${fleet}" has no such VM. Check its name, or apply it first.`;
  throw new ValidationError(`The call to ${call}`, [{ path: "", message }], "not-found");
}
