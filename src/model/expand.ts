import type { Problem } from "../base/errors.js";
import { merge } from "../base/merge.js";
import { suggest } from "../base/text.js";
import { parseSize } from "../base/units.js";
import { resolveAmount } from "../rollout/budget.js";
import { checkAcrossVms, checkGroupOrder } from "./cross-check.js";
import type { DesiredFleet, DesiredGroup, DesiredVm } from "./desired.js";
import type { MemberOverride, VmSpec } from "./fleet.js";
import type { ImageSource } from "./image.js";
import { LIMITS } from "./limits.js";
import { type MergedSpec, normalizeVm } from "./normalize.js";
import { type Origin, originOf } from "./origin.js";
import { readFleet, type SalvagedFleet, type SalvagedGroup } from "./read-fleet.js";

/** One of the places that a VM's settings come from. */
interface Layer {
  path: string;
  spec: MemberOverride | VmSpec | undefined;
}

/** The layers that many VMs share, merged once for them all. */
interface Inherited {
  layers: Layer[];
  merged: unknown;
}

const mergeLayers = (layers: Layer[], start: unknown): unknown =>
  layers.reduce((base, { spec }) => merge(base, spec), start);
const inherit = (layers: Layer[]): Inherited => ({ layers, merged: mergeLayers(layers, {}) });

/** Counted members share their group's path, so each fault would otherwise show once a member. */
export function distinctProblems(problems: readonly Problem[]): Problem[] {
  return [...new Map(problems.map((problem) => [`${problem.path}\0${problem.message}`, problem])).values()];
}

function countedName({ namePattern }: SalvagedGroup, groupName: string, number: number): string {
  if (namePattern === undefined) return `${groupName}-${number}`;
  return namePattern.replace(/\{group\}|\{n(?::(\d))?\}/g, (token, width: string | undefined) =>
    token === "{group}" ? groupName : String(number).padStart(Number(width ?? 0), "0"),
  );
}

/** The layers that are each counted member's own: its name, its former keys, and its override. */
function countedMembers(group: SalvagedGroup, path: string, problems: Problem[]): Layer[][] {
  const names = Array.from({ length: group.count ?? 0 }, (_, index) => countedName(group, group.name, index + 1));
  const members = new Map(
    names.map((name, index): [string, Layer[]] => {
      const formerly = group.formerly
        ?.map((former) => countedName(group, former, index + 1))
        .filter((it) => it !== name);
      return [name, [{ path, spec: formerly ? { name, formerly } : { name } }]];
    }),
  );
  const omitted = new Set<string>();
  group.omit?.forEach((entry, index) => {
    const name = typeof entry === "number" ? names[entry - 1] : entry;
    if (name !== undefined && members.has(name)) omitted.add(name);
    else problems.push({ path: `${path}.omit[${index}]`, message: "The group has no such member. Remove this entry." });
  });
  for (const name of omitted) members.delete(name);
  for (const [entry, spec] of "count" in group ? (group.overrides ?? []) : []) {
    const layers = members.get(entry) ?? members.get(names[Number(entry) - 1] ?? "");
    const at = `${path}.overrides.${entry}`;
    if (layers?.length === 1) layers.push({ path: at, spec });
    else {
      const fault = layers
        ? "This member has two overrides. Join them."
        : `The group has no such member. ${suggest(entry, [...members.keys()])}`;
      problems.push({ path: at, message: fault });
    }
  }
  return [...members.values()];
}

/** The name of a VM that declares nothing else of its own. */
function nameIfAlone([first, second]: Layer[]): string | undefined {
  const spec = first?.spec as VmSpec;
  return second || Object.keys(spec).length > 1 ? undefined : spec.name;
}

/** A listed member whose key holds the group's name was renamed with the group. */
function listedMember({ name, formerly }: SalvagedGroup, path: string, own: Layer): Layer[] {
  const { key, name: member } = own.spec as VmSpec;
  if (!formerly || !(key ?? member).includes(name)) return [own];
  return [{ path, spec: { formerly: formerly.map((former) => (key ?? member).split(name).join(former)) } }, own];
}

function checkMembership(group: SalvagedGroup, path: string, problems: Problem[]): void {
  if ("count" in group === "members" in group) problems.push({ path, message: 'Give one of "count" and "members".' });
  for (const field of ["namePattern", "omit", "overrides"] as const) {
    if (group[field] && !("count" in group))
      problems.push({ path: `${path}.${field}`, message: 'This needs "count".' });
  }
}

function describePath({ vms, groups }: SalvagedFleet, origin: Origin | undefined, path: string): string {
  const [, list, index, member] = /^(vms|groups)\[(\d+)\](?:\.members\[(\d+)\])?/.exec(path) ?? [];
  const group = list === "groups" ? groups?.[Number(index)] : undefined;
  const name = (list === "vms" ? vms?.[Number(index)] : (group?.members?.[Number(member)] ?? group))?.name;
  const place = origin?.locate(path);
  return `${place ? `${place}: ` : ""}${path}${name === undefined ? "" : ` (${name})`}`;
}

function expand(source: SalvagedFleet, origin: Origin | undefined, problems: Problem[]): DesiredFleet {
  const origins = new Map<DesiredVm, Layer[]>();
  const pathOf = (vm: DesiredVm, relative: string): string => {
    const layers = origins.get(vm) ?? [];
    const field = relative.split(/[.[]/)[0] ?? "";
    const declaring = layers.findLast(({ spec }) => spec && field in spec);
    // The last layer of a counted member holds only its name.
    const layer = declaring ?? layers.findLast(({ path }) => !/^groups\[\d+\]$/.test(path));
    return [layer?.path, relative].filter(Boolean).join(".");
  };
  const images = new Map(
    Object.entries(source.images ?? {}).map(([name, { url, checksum, maxSize }]): [string | undefined, ImageSource] => [
      name,
      { name, url, checksum: checksum.toLowerCase(), maxMiB: maxSize === undefined ? undefined : parseSize(maxSize) },
    ]),
  );
  const build = (inherited: Inherited, own: Layer[], home: Pick<DesiredVm, "group" | "spare">): DesiredVm => {
    const found: Problem[] = [];
    const layers = [...inherited.layers, ...own];
    const merged = mergeLayers(own, inherited.merged) as MergedSpec;
    // A member's own former keys add to those that it has from its group.
    if (merged.formerly) merged.formerly = [...new Set(layers.flatMap(({ spec }) => spec?.formerly ?? []))];
    const vm = normalizeVm(merged, { fleet: source.name, ...home }, found);
    const imageSource = images.get(vm.image);
    if (imageSource) Object.assign(vm, { image: imageSource.checksum, imageSource });
    origins.set(vm, layers);
    for (const { path, message } of found) problems.push({ path: pathOf(vm, path), message });
    return vm;
  };
  /** VMs that differ only in their names are read once, and share their parts. */
  const buildAll = (inherited: Inherited, members: Layer[][], home: Pick<DesiredVm, "group">): DesiredVm[] => {
    let model: DesiredVm | undefined;
    return members.map((own) => {
      const name = nameIfAlone(own);
      if (name === undefined) return build(inherited, own, home);
      model ??= build(inherited, own, home);
      const vm = { ...model, name, key: name };
      origins.set(vm, [...inherited.layers, ...own]);
      return vm;
    });
  };
  const defaults = inherit([{ path: "defaults", spec: source.defaults }]);
  const listed = (specs: (VmSpec | undefined)[] = [], path: string): Layer[] =>
    specs.flatMap((spec, index) => (spec ? [{ path: `${path}[${index}]`, spec }] : []));

  const loose = buildAll(
    defaults,
    listed(source.vms, "vms").map((layer) => [layer]),
    {},
  );
  const groups: DesiredGroup[] = [
    { name: null, formerly: [], path: "", policy: source.rollout ?? {}, after: [], members: loose, spares: [] },
  ];
  source.groups?.forEach((group, index) => {
    if (!group) return;
    const path = `groups[${index}]`;
    checkMembership(group, path, problems);
    const own = group.members
      ? listed(group.members, `${path}.members`).map((layer) => listedMember(group, path, layer))
      : countedMembers(group, path, problems);
    const inherited = inherit([...defaults.layers, { path: `${path}.vm`, spec: group.vm }]);
    const { name, formerly = [], spread = "prefer", spreadOver, after = [], rollout: policy = {} } = group;
    const home = { group: { name, size: own.length, spread, spreadOver } };
    const members = buildAll(inherited, own, home);
    const surge = Math.min(resolveAmount(policy.surge ?? 0, own.length, "up"), own.length);
    const spares = Array.from({ length: surge }, (_, n) => ({
      path,
      spec: {
        name: `${name}-spare-${n + 1}`,
        formerly: formerly.map((it) => `${it}-spare-${n + 1}`),
        protect: false,
        handsOff: null,
      },
    })).map((layer) => build(inherited, [layer], { ...home, spare: true }));
    groups.push({ name, formerly, path, policy, after, members, spares });
  });
  return {
    name: source.name,
    groups,
    pathOf,
    describePath: (path) => describePath(source, origin, path),
    warnings: origin?.warnings ?? [],
  };
}

/** Validates a fleet and lists its VMs. With problems, `fleet` is what could still be read, for further checks. */
export function expandFleet(input: unknown): { fleet?: DesiredFleet; problems: Problem[] } {
  const problems: Problem[] = [];
  const source = readFleet(input, problems);
  if (!source) return { problems };
  const total = (source.groups ?? []).reduce(
    (sum, group) => sum + (group?.members?.length ?? group?.count ?? 0),
    source.vms?.length ?? 0,
  );
  if (total > LIMITS.vms) {
    return {
      problems: [...problems, { path: "groups", message: `A fleet holds at most ${LIMITS.vms} VMs. Split it.` }],
    };
  }
  const fleet = expand(source, originOf(input), problems);
  return { fleet, problems: distinctProblems([...problems, ...checkAcrossVms(fleet), ...checkGroupOrder(fleet)]) };
}
