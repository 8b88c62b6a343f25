import { compareVm, type Difference, type DifferenceKind, diffVm, type Judgement } from "../../diff.js";
import type { Diff, Refusal, Wanted } from "../../driver.js";
import type { LibvirtFound } from "../observe/found.js";
import type { Resolved } from "./resolve.js";

export type Want = Wanted<Resolved>;

const LIVE: readonly DifferenceKind[] = ["rootDisk", "disk-added", "disk-grown"];
const UNNOTICED: readonly DifferenceKind[] = ["name", "tags", "description", "autostart", "state", "unfinished"];

function judge(have: LibvirtFound, { vm }: Want, { kind }: Difference): Judgement {
  const { rootPool, firmware } = have.detail;
  if (kind === "storage") {
    if (vm.storage === rootPool || vm.image !== (have.mark?.image ?? vm.image)) return "none";
    return { refuse: `The root disk is in the pool "${rootPool}", and moves only when a new image replaces it.` };
  }
  if (UNNOTICED.includes(kind) || (kind === "firmware" && vm.firmware === firmware)) return "none";
  return LIVE.includes(kind) ? "live" : "restart";
}

/** Whether a VM must be stopped and defined anew for these differences. */
export const needsRestart = (have: LibvirtFound, want: Want, differences = compareVm(have, want)): boolean =>
  differences.some((difference) => judge(have, want, difference) === "restart");

export function diff(seen: LibvirtFound, want: Want): Diff | Refusal {
  const have = seen.mark ? seen : { ...seen, ...want.resolved.adopted };
  const result = diffVm(have, want, (difference) => (have.detail.isShell ? "none" : judge(have, want, difference)));
  if ("refused" in result || !have.detail.hasForeignRoot || (have.mark && !result.replaces)) return result;
  const warning = `Drover never deletes the disks that ${have.name} came with: a new image or a delete leaves them in their pool.`;
  return { ...result, warnings: [warning] };
}
