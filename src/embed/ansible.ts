import { type Problem, ValidationError } from "../base/errors.js";
import type { Json } from "../base/json.js";
import { printable } from "../base/text.js";
import type { Vm } from "../model/vm.js";

/** An inventory in the shape that Ansible reads. Write it as JSON: in YAML, Ansible would run tags that look like templates. */
export interface AnsibleInventory {
  all: {
    hosts: Record<string, Record<string, Json>>;
    children: Record<string, { hosts: Record<string, Record<string, never>> }>;
  };
}

// Ansible wants group names that are identifiers. Each spelling tells more names apart than the one before.
const SPELLINGS: ((name: string) => string)[] = [
  (name) => name.replace(/\W/g, "_"),
  (name) => name.replace(/[^\p{L}\p{N}_]/gu, "_"),
  (name) => name.replace(/[^\p{L}\p{N}_]/gu, (character) => `_${character.codePointAt(0)?.toString(16)}_`),
];

/** Gives each name the plainest spelling that it has to itself. A name that needs no change keeps its own. */
function spellApart(names: readonly string[]): Map<string, string> {
  const spelled = new Map<string, string>();
  const taken = new Set<string>();
  for (const spell of SPELLINGS) {
    const uses = countOf(names.map(spell));
    for (const name of names.filter((it) => !spelled.has(it))) {
      const spelling = spell(name);
      if (taken.has(spelling) || (uses.get(spelling) !== 1 && spelling !== name)) continue;
      spelled.set(name, spelling);
      taken.add(spelling);
    }
  }
  const problems = names
    .filter((name) => !spelled.has(name))
    .map((name) => ({ path: printable(name), message: "Ansible would read this as another group. Rename one." }));
  if (problems.length > 0) throw new ValidationError("The list of VMs", problems);
  return spelled;
}

function countOf(names: readonly string[]): Map<string, number> {
  const counts = new Map<string, number>();
  for (const name of names) counts.set(name, (counts.get(name) ?? 0) + 1);
  return counts;
}

// Ansible runs what looks like a template, and anyone with access to the platform can set a tag.
const literal = (text: string | null): Json =>
  text !== null && /\{[{%#]/.test(text) ? { __ansible_unsafe: text } : text;

function groupsOf({ fleet, group, host, state, tags }: Vm): string[] {
  return [
    `fleet_${fleet}`,
    ...(group === null ? [] : [`group_${group}`]),
    ...(host === null ? [] : [`host_${host}`]),
    `state_${state}`,
    ...tags.map((tag) => `tag_${tag}`),
  ];
}

function variablesOf(vm: Vm): Record<string, Json> {
  return {
    ...(vm.address !== null && { ansible_host: literal(vm.address) }),
    drover_key: literal(vm.key),
    drover_id: literal(vm.id),
    drover_fleet: literal(vm.fleet),
    drover_group: literal(vm.group),
    drover_host: literal(vm.host),
    drover_state: vm.state,
    drover_cpus: vm.cpus,
    drover_memory_mib: vm.memoryMiB,
    drover_addresses: vm.addresses.map(literal),
    drover_tags: vm.tags.map(literal),
  };
}

// A VM can be renamed on its platform, and Ansible reads `a[1:3]` as three hosts and `a:22` as a port.
const hostName = (name: string): string => name.replace(/[^\p{L}\p{N}._-]/gu, "_");

/**
 * The VMs as an Ansible inventory, to be saved as JSON. Each is a host under its name, or `<name>.<fleet>` where
 * fleets share a name, in the groups `fleet_*`, `group_*`, `host_*`, `state_*` and `tag_*`.
 *
 * @example
 * ```ts
 * import { writeFile } from "node:fs/promises";
 * import { type Cluster, toAnsibleInventory } from "drover";
 * declare const cluster: Cluster;
 *
 * await writeFile("inventory.json", JSON.stringify(toAnsibleInventory(await cluster.vms())));
 * ```
 */
export function toAnsibleInventory(vms: readonly Vm[]): AnsibleInventory {
  const uses = countOf(vms.map(({ name }) => hostName(name)));
  const hosts = new Map<string, Record<string, Json>>();
  const groups = new Map<string, [string, Record<string, never>][]>();
  const problems: Problem[] = [];

  for (const [index, vm] of vms.entries()) {
    const name = hostName(uses.get(hostName(vm.name)) === 1 ? vm.name : `${vm.name}.${vm.fleet}`);
    if (hosts.has(name)) problems.push({ path: `[${index}]`, message: `Another VM is also ${name}. Leave one out.` });
    hosts.set(name, variablesOf(vm));
    for (const group of groupsOf(vm)) {
      const members = groups.get(group) ?? [];
      members.push([name, {}]);
      groups.set(group, members);
    }
  }
  if (problems.length > 0) throw new ValidationError("The list of VMs", problems);
  const spelled = spellApart([...groups.keys()]);
  const children = [...groups].map(
    ([group, members]) => [spelled.get(group), { hosts: Object.fromEntries(members) }] as const,
  );
  return { all: { hosts: Object.fromEntries(hosts), children: Object.fromEntries(children) } };
}
