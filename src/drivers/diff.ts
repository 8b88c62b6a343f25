import type { Problem } from "../base/errors.js";
import { type Json, sameJson } from "../base/json.js";
import { formatSize } from "../base/units.js";
import { type Change, type Downtime, isDisruptive, worstDowntime } from "../model/change.js";
import { describeLoss, type Loss } from "../model/loss.js";
import { pendingMove } from "../model/pending.js";
import type { Diff, Refusal, Wanted, WantedNic } from "./driver.js";
import type { Found, FoundNic } from "./observed.js";

/** Declared fields that no platform reads back faithfully, so that the mark holds a digest of each. */
export const DIGESTED = ["cloudInit", "addressing", "driverOptions", "cpuModel", "firmware", "storage"] as const;

/** The kinds of difference that {@link compareVm} finds. `unfinished` is a `partial` VM; `other` is the driver's own. */
export type DifferenceKind =
  | (typeof DIGESTED)[number]
  | "name"
  | "image"
  | "cpus"
  | "memory"
  | "rootDisk"
  | "disk-added"
  | "disk-grown"
  | "disk-removed"
  | "nic-added"
  | "nic-changed"
  | "nic-removed"
  | "autostart"
  | "tags"
  | "description"
  | "state"
  | "unfinished"
  | "other";

/** One way in which a VM differs from what is wanted. */
export interface Difference extends Change {
  kind: DifferenceKind;
  /** The data disk's name, or the interface's position. */
  item?: string | number;
}

/** What a difference costs a running VM on this platform, or why it cannot be made. */
export type Judgement = Downtime | { refuse: string };

/** Every difference in the declared fields. `converge` can use it as its list of things to do. */
export function compareVm(have: Found, want: Wanted): Difference[] {
  const { vm } = want;
  const found: Difference[] = [];
  const compare = (kind: DifferenceKind, from: Json | undefined, to: Json | undefined): void => {
    if (to !== undefined && from !== to && !sameJson(from, to))
      found.push({ kind, field: kind, from: from ?? null, to });
  };
  const compareSize = (kind: DifferenceKind, from: number | undefined, to: number | undefined): void => {
    if (from !== undefined && to !== undefined && from !== to) compare(kind, formatSize(from), formatSize(to));
  };

  compare("name", have.name, vm.name);
  if (have.mark?.image !== undefined) compare("image", have.mark.image, vm.image);
  compare("cpus", have.cpus, want.cpus);
  compareSize("memory", have.memoryMiB, want.memoryMiB);
  compareSize("rootDisk", have.rootDiskMiB, vm.rootDiskMiB);
  found.push(...compareDisks(have, want), ...compareNics(have, want));
  // An adopted VM is taken to have been built as declared.
  for (const kind of have.mark ? DIGESTED : []) {
    const [from, to] = [have.mark?.digests[kind], want.mark.digests[kind]];
    if (to === undefined || from === to) continue;
    const plain = kind === "cpuModel" || kind === "firmware" ? vm[kind] : undefined;
    found.push({ kind, field: kind, from: from === undefined ? null : "(earlier value)", to: plain ?? "(new value)" });
  }
  compare("autostart", have.autostart ?? false, vm.autostart);
  compare("tags", [...have.tags].sort(), vm.tags);
  compare("description", (have.description ?? "").trimEnd(), vm.description?.trimEnd());
  // A migration pauses its guest for a moment. One that stops it says in the mark whether to start it again.
  const staysStopped = have.state === "stopped" && pendingMove(have.mark)?.resume === false;
  if (have.phase !== "busy" || staysStopped) compare("state", have.state, vm.state);
  if (have.phase === "partial") {
    found.push({ kind: "unfinished", field: "unfinished", from: have.reason ?? "an earlier change", to: null });
  }
  return found;
}

function compareDisks(have: Found, { vm }: Wanted): Difference[] {
  if (!vm.disks) return [];
  const found: Difference[] = [];
  const add = (kind: DifferenceKind, item: string, from?: number, to?: number): void => {
    const size = (mib?: number): Json => (mib === undefined ? null : formatSize(mib));
    found.push({ kind, item, field: `disks.${item}`, from: size(from), to: size(to) });
  };
  for (const { name, sizeMiB } of vm.disks) {
    const present = have.disks.find((disk) => disk.name === name);
    if (present?.sizeMiB !== sizeMiB) add(present ? "disk-grown" : "disk-added", name, present?.sizeMiB, sizeMiB);
  }
  for (const { name, sizeMiB } of have.disks) {
    const isOurs = have.mark?.disks.some((disk) => disk.name === name);
    if (isOurs && !vm.disks.some((disk) => disk.name === name)) add("disk-removed", name, sizeMiB);
  }
  return found;
}

type LinkSettings = { vlan?: number | undefined; mtu?: number | undefined };

const describeNic = ({ network, mac }: Pick<FoundNic, "network" | "mac">, { vlan, mtu }: LinkSettings): string =>
  [network, vlan && `vlan ${vlan}`, mtu && `mtu ${mtu}`, mac].filter(Boolean).join(", ");

/** The VLAN and MTU that an interface should have: as declared, else as they are, unless Drover had applied them. */
export function linkSettings(wanted: WantedNic, present: LinkSettings | undefined): LinkSettings {
  const settle = (key: keyof LinkSettings): number | undefined =>
    wanted[key] ?? (wanted.unset?.includes(key) ? undefined : present?.[key]);
  return { vlan: settle("vlan"), mtu: settle("mtu") };
}

function compareNics(have: Found, { nics }: Wanted): Difference[] {
  if (!nics) return [];
  const found: Difference[] = [];
  for (let item = 0; item < Math.max(nics.length, have.mark?.nics.length ?? 0); item++) {
    const [present, wanted] = [have.nics[item], nics[item]];
    const from = present ? describeNic(present, present) : null;
    const to = wanted ? describeNic(wanted, linkSettings(wanted, present)) : null;
    if (from === to) continue;
    const kind = present && wanted ? "nic-changed" : wanted ? "nic-added" : "nic-removed";
    found.push({ kind, item, field: `networks[${item}]`, from, to });
  }
  return found;
}

/**
 * Builds a driver's `diff` from the rules that hold on every platform: a new image loses the root disk, no disk
 * shrinks, a kept disk is not removed, and a VM that is not running has no downtime. `judge` prices the rest.
 */
export function diffVm(
  have: Found,
  want: Wanted,
  judge: (difference: Difference) => Judgement,
  differences: readonly Difference[] = compareVm(have, want),
): Diff | Refusal {
  const replaces = differences.some(({ kind }) => kind === "image");
  const refused: Problem[] = [];
  const losses: Loss[] = replaces ? [{ kind: "root-disk" }] : [];
  let downtime: Downtime = replaces ? "restart" : "none";
  for (const difference of differences) {
    const judgement = refuseLoss(have, want, difference, replaces) ?? judge(difference);
    if (typeof judgement === "object") refused.push({ path: difference.field, message: judgement.refuse });
    else if (difference.kind !== "state") downtime = worstDowntime(downtime, judgement);
    if (difference.kind === "disk-removed") losses.push({ kind: "disk", name: String(difference.item) });
  }
  if (refused.length > 0) return { refused };

  if (have.state === "stopped") downtime = "none";
  else if (want.vm.state === "stopped") downtime = "stop";
  else if (have.state === "error" && !isDisruptive(downtime)) downtime = "restart";
  const changes = differences.map(({ field, from, to }) => ({ field, from, to }));
  return { changes, downtime, loses: losses.map(describeLoss), losses, replaces };
}

function refuseLoss(have: Found, { vm }: Wanted, difference: Difference, replaces: boolean): Judgement | undefined {
  const { kind, item, from } = difference;
  const sizeIn = (disks: { name: string; sizeMiB: number }[] = []): number =>
    disks.find(({ name }) => name === item)?.sizeMiB ?? 0;
  const shrinks =
    (kind === "disk-grown" && sizeIn(vm.disks) < sizeIn(have.disks)) ||
    (kind === "rootDisk" && !replaces && (vm.rootDiskMiB ?? 0) < (have.rootDiskMiB ?? 0));
  if (shrinks) return { refuse: `A disk cannot shrink. Declare at least "${from}".` };
  if (kind === "disk-removed" && have.mark?.disks.some(({ name, keep }) => name === item && keep)) {
    return { refuse: "This disk is kept. To remove it, apply it with keep: false first." };
  }
  return undefined;
}
