import { templateShape } from "../../model/fleet-schema.js";

export const GROUP_FIELDS = ["count", "members", "vm"];
export const FLEET_FIELDS = ["vms", "groups", "defaults", "rollout", "images"];

/** What a document in Drover's own format describes. A group has a `rollout` too. */
export function kindOf(value: Record<string, unknown>): "fleet" | "group" | "vm" {
  const [fleetFields, isGroup] = [FLEET_FIELDS.filter((it) => it in value), GROUP_FIELDS.some((it) => it in value)];
  if (isGroup && fleetFields.every((field) => field === "rollout")) return "group";
  return fleetFields.length > 0 ? "fleet" : "vm";
}

/** Whether a base file holds a VM's settings, which no group or fleet has as fields of its own. */
export const holdsVmSettings = (value: Record<string, unknown>): boolean =>
  kindOf(value) === "vm" && Object.keys(value).some((field) => Object.hasOwn(templateShape, field));

/** The fields under which a document of each kind holds things that may have base files. */
export const NESTED: Record<string, Record<string, "group" | "vm">> = {
  fleet: { defaults: "vm", vms: "vm", groups: "group" },
  group: { vm: "vm", members: "vm" },
};

/** Editors read `$schema`, and fields that start with `x-` hold anchors. */
export const withoutFileFields = (value: Record<string, unknown>): Record<string, unknown> =>
  Object.fromEntries(Object.entries(value).filter(([field]) => !/^(base$|\$schema$|x-)/.test(field)));
