import { sameJson } from "../../../base/json.js";
import { type Downtime, worstDowntime } from "../../../model/change.js";
import { encodeMark } from "../../../model/mark-format.js";
import { compareVm, DIGESTED, type Difference, diffVm, type Judgement } from "../../diff.js";
import type { Diff, Refusal } from "../../driver.js";
import { canHotplug } from "../read/config.js";
import { roomForMark } from "../read/description.js";
import {
  type FoundGuest,
  type Guest,
  isHibernated,
  isRolledBack,
  lacksRoot,
  namedDisksOf,
  rootOf,
} from "../read/guest.js";
import { notesOf } from "../read/notes.js";
import type { Want } from "./editor.js";
import { costOf, editsFor } from "./edits.js";
import { PROTECTED, whereabouts } from "./holdings.js";
import { needsRoot } from "./vm-options.js";
import { changeWarnings } from "./warnings.js";

const tagSet = (tags: readonly string[] = []): string[] => [...new Set(tags.map((tag) => tag.toLowerCase()))].sort();
const trimLines = (text = ""): string => text.replace(/[^\S\n]+$/gm, "").trimEnd();

/** The shared comparison, less what only Proxmox's way of storing things makes different. */
export function differencesOf(have: FoundGuest, guest: Guest, want: Want): Difference[] {
  const differences = compareVm(have, want).filter(({ kind, item }) => {
    if (kind === "tags") return !sameJson(tagSet(have.tags), tagSet(want.vm.tags));
    if (kind === "description") return trimLines(have.description) !== trimLines(want.vm.description);
    if (kind === "image") return !lacksRoot(guest);
    if (kind === "nic-removed") return have.mark?.nics.some(({ mac }) => mac === have.nics[Number(item)]?.mac);
    return true;
  });
  // A size that someone saved by hand would take effect at the next start.
  for (const kind of ["cpus", "memory"] as const) {
    const keys = differences.some((each) => each.kind === kind) ? [] : Object.keys(editsFor(guest, want, [kind]));
    for (const key of keys.filter((each) => each in guest.pending)) {
      differences.push({ kind, field: `pending ${key}`, from: guest.pending[key] ?? null, to: null });
    }
  }
  // The mark outlives a rollback, so its digests no longer say what the VM has.
  for (const kind of isRolledBack(guest) && !lacksRoot(guest) ? DIGESTED : []) {
    if (differences.some((each) => each.kind === kind) || Object.keys(editsFor(guest, want, [kind])).length === 0)
      continue;
    differences.push({ kind, field: kind, from: "(rolled back)", to: "(declared value)" });
  }
  const failsOver = want.vm.failover === true;
  if (failsOver ? guest.haState === undefined : notesOf(guest.mark).ha !== undefined) {
    differences.push({ kind: "other", field: "failover", from: !failsOver, to: failsOver });
  }
  return differences;
}

/** An empty disk must not take the name of a kept one that may only be detached. */
function keptDiskAstray(guest: Guest, { vm }: Want, name: string): string | undefined {
  const { mark } = guest;
  const { stage = "", root } = notesOf(mark);
  // The mark names a new disk before it exists: from the start of a change, or of an adoption.
  const isBeingAdded = /^(create|update|restart)$/.test(stage) || (root === undefined && mark?.pending);
  const isKept = [mark?.disks, vm.disks].every((disks) => disks?.some((disk) => disk.name === name && disk.keep));
  const advice = isKept && !isBeingAdded ? whereabouts(guest, name) : undefined;
  return advice && `${advice} For a new, empty disk, apply it once with keep: false.`;
}

function judgeDisk(guest: Guest, want: Want, { kind, item }: Difference): Judgement {
  const { slot = "scsi", volid = "" } = namedDisksOf(guest).find(({ serial }) => serial === item) ?? {};
  const astray = kind === "disk-added" && keptDiskAstray(guest, want, String(item));
  if (astray) return { refuse: astray };
  if (kind === "disk-removed" && guest.config.protection === "1") return { refuse: PROTECTED };
  const holders = want.resolved.holders[volid];
  if (holders) return { refuse: `A snapshot holds this disk (${holders.join(", ")}). Delete the snapshot first.` };
  return canHotplug(guest.config, "disk") && /^(scsi|virtio)/.test(slot) && !(slot in guest.pending)
    ? "live"
    : "restart";
}

function judge(guest: Guest, want: Want, difference: Difference, replaces: boolean): Judgement {
  const { storage } = want.vm;
  const root = rootOf(guest);
  switch (difference.kind) {
    case "image":
      if (guest.config.protection === "1") return { refuse: PROTECTED };
      return root
        ? "restart"
        : { refuse: "This VM's root disk is no longer in its slot. Attach it again, or delete the VM." };
    case "storage":
      if (replaces || !root || storage === undefined || storage === root.storage) return "none";
      return { refuse: `The root disk is on "${root.storage}". Move it in Proxmox first, or change the image too.` };
    case "rootDisk":
    case "disk-grown":
      return "live";
    case "disk-added":
    case "disk-removed":
      return judgeDisk(guest, want, difference);
    case "unfinished": {
      const isLive =
        notesOf(guest.mark).stage === "move" || (notesOf(guest.mark).stage === "update" && !hasPendingDevice(guest));
      return isLive ? "none" : "restart";
    }
    default: {
      const edits = Object.entries(editsFor(guest, want, [difference.kind]));
      const refuse = !want.resolved.isRoot && edits.map(([key, value]) => needsRoot(key, value)).find(Boolean);
      if (refuse) return { refuse };
      return edits.reduce<Downtime>((worst, [key, value]) => worstDowntime(worst, costOf(guest, key, value)), "none");
    }
  }
}

/** Whether a disk or interface waits for a restart, as it does after a hot-plug that failed. */
export const hasPendingDevice = ({ pending }: Guest): boolean =>
  Object.keys(pending).some((key) => /^(net|scsi|virtio)\d+$/.test(key));

export function diff(have: FoundGuest, want: Want): Diff | Refusal {
  const guest = have.detail;
  if (!guest || (guest.config.template === "1" && !lacksRoot(guest))) {
    const what = guest ? "a template" : have.opaque ? "out of reach" : "a container";
    return { refused: [{ path: "name", message: `Guest ${have.id} is ${what}, so Drover cannot manage it.` }] };
  }
  const differences = differencesOf(have, guest, want);
  const excess = encodeMark(want.mark).length - roomForMark(want.vm.description ?? guest.text);
  if (excess > 0 && (differences.length > 0 || !have.mark)) {
    const message = `It leaves too little room for Drover's mark. Shorten it by ${excess} characters.`;
    return { refused: [{ path: "description", message }] };
  }
  const kinds = differences.map(({ kind }) => kind);
  if (isHibernated(guest) && (kinds.some((kind) => kind !== "state") || (!have.mark && kinds.length === 0))) {
    const message = `It is hibernated, and Proxmox allows no change to it. Resume it first, with "qm start ${have.id}".`;
    return { refused: [{ path: "state", message }] };
  }
  const replaces = differences.some(({ kind }) => kind === "image");
  const result = diffVm(have, want, (difference) => judge(guest, want, difference, replaces), differences);
  if ("refused" in result || lacksRoot(guest) || differences.length === 0) return result;
  const warnings = changeWarnings(guest, want, kinds);
  return warnings.length > 0 ? { ...result, warnings } : result;
}
