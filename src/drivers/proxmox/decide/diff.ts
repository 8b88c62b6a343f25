import { sameJson } from "../../../base/json.js";
import { type Downtime, worstDowntime } from "../../../model/change.js";
import { encodeMark } from "../../../model/mark-format.js";
import { compareVm, type Difference, diffVm, type Judgement } from "../../diff.js";
import type { Diff, Refusal, Wanted } from "../../driver.js";
import { canHotplug, hasCloudInitDrive, parseProperties } from "../read/config.js";
import { LONGEST_DESCRIPTION } from "../read/description.js";
import { type FoundGuest, type Guest, lacksRoot, namedDisksOf, rootOf } from "../read/guest.js";
import { notesOf } from "../read/notes.js";
import { costOf, editsFor } from "./edits.js";
import type { Resolved } from "./resolve.js";

type Want = Wanted<Resolved>;

/** Room in the description for what a change under way adds to the mark. */
const NOTES_ALLOWANCE = 1500;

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
  return differences;
}

function judgeDisk(guest: Guest, { kind, item }: Difference): Judgement {
  const slot = namedDisksOf(guest).find(({ serial }) => serial === item)?.slot ?? "scsi";
  if (kind === "disk-removed" && guest.config.protection === "1") {
    return { refuse: "Proxmox's protection flag is set on this VM. Clear it first." };
  }
  return canHotplug(guest.config, "disk") && /^(scsi|virtio)/.test(slot) && !(slot in guest.pending)
    ? "live"
    : "restart";
}

function judge(guest: Guest, want: Want, difference: Difference, replaces: boolean): Judgement {
  const { storage } = want.vm;
  const root = rootOf(guest);
  switch (difference.kind) {
    case "image":
      if (guest.config.protection === "1")
        return { refuse: "Proxmox's protection flag is set on this VM. Clear it first." };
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
      return judgeDisk(guest, difference);
    case "unfinished": {
      const isLive =
        notesOf(guest.mark).stage === "move" || (notesOf(guest.mark).stage === "update" && !hasPendingDevice(guest));
      return isLive ? "none" : "restart";
    }
    default:
      return Object.entries(editsFor(guest, want, [difference.kind])).reduce<Downtime>(
        (worst, [key, value]) => worstDowntime(worst, costOf(guest, key, value)),
        "none",
      );
  }
}

/** Whether a disk or interface waits for a restart, as it does after a hot-plug that failed. */
export const hasPendingDevice = ({ pending }: Guest): boolean =>
  Object.keys(pending).some((key) => /^(net|scsi|virtio)\d+$/.test(key));

/** Proxmox derives cloud-init's instance id from the user and network data, and the user data holds the VM's name. */
function hostKeyWarnings(guest: Guest, want: Want, differences: readonly Difference[]): string[] {
  const custom = parseProperties(guest.config.cicustom);
  const edited = Object.keys(
    editsFor(
      guest,
      want,
      differences.map(({ kind }) => kind),
    ),
  );
  const hashed = custom.user
    ? /^(ipconfig|nameserver|searchdomain|cicustom)/
    : /^(name|ipconfig|searchdomain|ci|sshkeys)/;
  if (!hasCloudInitDrive(guest.config) || custom.meta || !edited.some((key) => hashed.test(key))) return [];
  return [
    `At its next start, cloud-init will take ${want.vm.name} for a new instance and renew its SSH host keys, ` +
      'unless the image sets "ssh_deletekeys: false".',
  ];
}

export function diff(have: FoundGuest, want: Want): Diff | Refusal {
  const guest = have.detail;
  if (!guest || (guest.config.template === "1" && !lacksRoot(guest))) {
    const what = guest ? "a template" : have.opaque ? "out of reach" : "a container";
    return { refused: [{ path: "name", message: `Guest ${have.id} is ${what}, so Drover cannot manage it.` }] };
  }
  const differences = differencesOf(have, guest, want);
  const length = (want.vm.description ?? guest.text).length + encodeMark(want.mark).length + NOTES_ALLOWANCE;
  if (length > LONGEST_DESCRIPTION && (differences.length > 0 || !have.mark)) {
    const message = `It leaves too little room for Drover's mark. Shorten it by ${length - LONGEST_DESCRIPTION} characters.`;
    return { refused: [{ path: "description", message }] };
  }
  const replaces = differences.some(({ kind }) => kind === "image");
  const result = diffVm(have, want, (difference) => judge(guest, want, difference, replaces), differences);
  if ("refused" in result || replaces || lacksRoot(guest) || differences.length === 0) return result;
  const warnings = hostKeyWarnings(guest, want, differences);
  return warnings.length > 0 ? { ...result, warnings } : result;
}
