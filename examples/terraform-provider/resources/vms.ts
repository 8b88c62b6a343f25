import type { Step, Vm } from "drover";
import { UNKNOWN } from "drover/resource";
import type { Type, Values } from "../protocol/values.js";

const TEXTS: Type = ["list", "string"];
const FIELDS = {
  name: "string",
  id: "string",
  group: "string",
  host: "string",
  state: "string",
  cpus: "number",
  memory_mib: "number",
  image: "string",
  flavor: "string",
  address: "string",
  addresses: TEXTS,
  macs: TEXTS,
  tags: TEXTS,
} satisfies Record<string, Type>;

type Field = keyof typeof FIELDS;

export const VMS: Type = ["map", ["object", FIELDS]];

export function toAttributes(vm: Vm): Record<Field, unknown> {
  const { name, id, group, host, state, cpus, memoryMiB, image, flavor, address, addresses, macs, tags } = vm;
  return { name, id, group, host, state, cpus, memory_mib: memoryMiB, image, flavor, address, addresses, macs, tags };
}

export const toVm = (key: string, { memory_mib, ...rest }: Values): Vm =>
  ({ ...rest, key, memoryMiB: memory_mib }) as Vm;

const ALL = Object.keys(FIELDS) as Field[];
const SIZE: Field[] = ["cpus", "memory_mib", "flavor"];
const ADDRESSES: Field[] = ["address", "addresses"];

/** The attributes that a change may alter, by the first word of its field. */
const ALTERED_BY: Record<string, Field[]> = {
  name: ["name"],
  group: ["group"],
  tags: ["tags"],
  host: ["host"],
  // A platform may choose another host for a VM that it resizes or starts.
  cpus: [...SIZE, "host"],
  memory: [...SIZE, "host"],
  flavor: [...SIZE, "host"],
  state: ["state", "host"],
  networks: [...ADDRESSES, "macs"],
  addressing: ADDRESSES,
  unfinished: ALL.filter((field) => field !== "id"),
};

function alteredBy({ action, changes }: Step, before: Values | undefined): Field[] {
  if (!before || (action !== "update" && action !== "migrate")) return ALL;
  const altered = changes.flatMap(({ field }) => ALTERED_BY[field.split(/\W/)[0] ?? ""] ?? []);
  return before.address === null ? [...altered, ...ADDRESSES] : altered;
}

/** The `vms` of a plan. What the steps leave alone stays known, so that nothing which depends on it is replaced. */
export function foreseeVms(prior: Record<string, Values>, steps: readonly Step[]): Values {
  const vms = new Map(Object.entries(prior));
  const formerKeys = steps.map(({ key, changes }) => String(changes.find(({ field }) => field === "key")?.from ?? key));
  for (const key of formerKeys) vms.delete(key);
  for (const [index, step] of steps.entries()) {
    const former = formerKeys[index] ?? step.key;
    const before = vms.get(step.key) ?? (Object.hasOwn(prior, former) ? prior[former] : undefined);
    const unknowns = alteredBy(step, before).map((field) => [field, UNKNOWN]);
    if (step.action === "delete") vms.delete(step.key);
    else vms.set(step.key, { ...before, ...Object.fromEntries(unknowns) });
  }
  return Object.fromEntries(vms);
}
