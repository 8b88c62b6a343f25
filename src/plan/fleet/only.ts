import * as z from "zod/mini";
import { fields } from "../../base/schema.js";
import { suggest } from "../../base/text.js";
import type { DesiredFleet } from "../../model/desired.js";
import type { Only } from "../plan.js";
import type { Presence } from "../state/presence.js";
import type { Findings } from "./findings.js";

const names = z.optional(z.array(z.string()));

export const onlySchema: z.ZodMiniType<Only> = fields({ groups: names, keys: names }).check(
  z.refine(({ groups, keys }) => groups !== undefined || keys !== undefined, { error: "Give groups, keys or both." }),
);

/** The keys that `only` leaves out, of the declared VMs and of those that the fleet owns and does not list. */
export function findExcluded(
  { groups = [], keys = [] }: Only,
  fleet: DesiredFleet,
  owned: ReadonlyMap<string, Presence>,
  findings: Findings,
): Set<string> {
  const groupOf = new Map<string, string | null | undefined>();
  for (const [key, presence] of owned) {
    const group = ("guest" in presence ? presence.guest : presence.record)?.mark.group;
    groupOf.set(
      key,
      fleet.groups.find(({ formerly }) => group !== undefined && formerly.includes(group))?.name ?? group,
    );
  }
  const vms = fleet.groups.flatMap(({ members }) => members);
  for (const former of vms.flatMap(({ formerly }) => formerly)) groupOf.delete(former);
  for (const { key, group } of vms) groupOf.set(key, group?.name);

  const check = (field: string, noun: string, given: readonly string[], known: Set<string>): void => {
    for (const [index, name] of given.entries()) {
      if (known.has(name)) continue;
      const message = `The fleet has no ${noun} "${name}". ${suggest(name, [...known])}`;
      findings.add({ path: `only.${field}[${index}]`, message });
    }
  };
  const groupNames = [...fleet.groups.map(({ name }) => name), ...groupOf.values()];
  check("groups", "group", groups, new Set(groupNames.flatMap((name) => name ?? [])));
  check("keys", "VM", keys, new Set(groupOf.keys()));

  const [chosenKeys, chosenGroups] = [new Set(keys), new Set<unknown>(groups)];
  const excluded = new Set(
    [...groupOf].flatMap(([key, group]) => (chosenKeys.has(key) || chosenGroups.has(group) ? [] : [key])),
  );
  // Spares come and go for the members that change.
  for (const { name, members, spares } of fleet.groups) {
    const isTouched = chosenGroups.has(name) || members.some(({ key }) => chosenKeys.has(key));
    for (const { key } of spares) excluded[isTouched || chosenKeys.has(key) ? "delete" : "add"](key);
  }
  return excluded;
}
