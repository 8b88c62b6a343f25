import { describeLoss, type Loss } from "../../../model/loss.js";
import { compareVm, type Difference, type DifferenceKind, diffVm, type Judgement } from "../../diff.js";
import type { Diff, Refusal } from "../../driver.js";
import type { DiskDetail, LibvirtFound } from "../observe/found.js";
import type { Want } from "./resolve.js";
import { warningsFor } from "./warnings.js";

const GROWTH: readonly DifferenceKind[] = ["rootDisk", "disk-grown"];
const UNNOTICED: readonly DifferenceKind[] = ["name", "tags", "description", "autostart", "state", "unfinished"];

const diskOf = ({ detail }: LibvirtFound, name: unknown): DiskDetail | undefined =>
  detail.disks?.find((disk) => disk.name === name);

/** The differences that `converge` can act on. A disk whose file cannot be read has no size to compare. */
export function differencesOf(seen: LibvirtFound, want: Want): Difference[] {
  const have = seen.mark ? seen : { ...seen, ...want.resolved.adopted };
  const isUnknown = ({ kind, item }: Difference): boolean =>
    kind === "disk-grown" && have.mark !== undefined && diskOf(have, item)?.isMeasured === false;
  return compareVm(have, want).filter((difference) => !isUnknown(difference));
}

function judgeGrowth(have: LibvirtFound, { item }: Difference): Judgement {
  const disk = diskOf(have, item);
  if (have.state !== "stopped" || !disk || (disk.pool !== undefined && !disk.isEncrypted)) return "live";
  return {
    refuse: `This disk is ${disk.isEncrypted ? "encrypted" : "in no active pool"}, so it can grow only while the VM runs.`,
  };
}

function judge(
  have: LibvirtFound,
  { vm, resolved }: Want,
  difference: Difference,
  all: readonly Difference[],
): Judgement {
  const { kind } = difference;
  const { rootPool, firmware } = have.detail;
  const isReplaced = all.some((it) => it.kind === "image");
  if (kind === "storage") {
    if (vm.storage === rootPool || isReplaced) return "none";
    return { refuse: `The root disk is in the pool "${rootPool}", and moves only when a new image replaces it.` };
  }
  if (UNNOTICED.includes(kind) || (kind === "firmware" && vm.firmware === firmware)) return "none";
  if (GROWTH.includes(kind)) return kind === "rootDisk" && isReplaced ? "live" : judgeGrowth(have, difference);
  if (kind !== "disk-added") return "restart";
  // libvirt adds slots only to a stopped domain.
  return all.filter((it) => it.kind === kind).length > (resolved.freeSlots ?? all.length) ? "restart" : "live";
}

/** Whether a VM must be stopped and defined anew for these differences. */
export const needsRestart = (have: LibvirtFound, want: Want, differences = differencesOf(have, want)): boolean =>
  differences.some((difference) => judge(have, want, difference, differences) === "restart");

export function diff(seen: LibvirtFound, want: Want): Diff | Refusal {
  const have = seen.mark ? seen : { ...seen, ...want.resolved.adopted };
  const { isShell } = have.detail;
  const differences = differencesOf(have, want);
  const result = diffVm(have, want, (it) => (isShell ? "none" : judge(have, want, it, differences)), differences);
  if ("refused" in result || isShell) return result;
  const isDecrypted = result.replaces && diskOf(have, undefined)?.isEncrypted;
  const losses: Loss[] = [
    ...(result.losses ?? []),
    ...(isDecrypted ? [{ kind: "other", what: "encryption" } as const] : []),
  ];
  return {
    ...result,
    losses,
    loses: losses.map(describeLoss),
    warnings: warningsFor(have, want, differences),
    ...(want.resolved.isStandbyStale && { rewritesMark: true }),
  };
}
