import { formatSize } from "../../../base/units.js";
import { describeLoss, type Loss } from "../../../model/loss.js";
import type { Removal } from "../../capabilities.js";
import type { Refusal } from "../../driver.js";
import { type Drive, drivesOf, ownerOf } from "../read/config.js";
import { type Guest, isHibernated, isUnbuilt, namedDisksOf, rootOf } from "../read/guest.js";
import { INCOMING_SLOT, notesOf } from "../read/notes.js";

export const PROTECTED = "Proxmox's protection flag is set on this VM. Clear it first.";

/** The root disks that Drover has detached, or is about to attach. */
function isSpareRoot({ mark }: Guest, { kind, slot, volid }: Drive): boolean {
  const { previous, discard, incoming } = notesOf(mark);
  const isNoted = [previous, discard].includes(volid);
  return kind === "unused" && (isNoted || (slot === INCOMING_SLOT && incoming !== undefined));
}

const isDeclared = ({ mark }: Guest, serial: string | undefined): boolean =>
  mark?.disks.some(({ name }) => name === serial) ?? false;

/**
 * A disk loses its serial number, and so its name, when it is detached by hand or by a rollback. This says which
 * volumes may be a missing disk, and how to get it back.
 */
export function whereabouts(guest: Guest, name: string): string | undefined {
  if (namedDisksOf(guest).some(({ serial }) => serial === name)) return undefined;
  const root = rootOf(guest)?.slot;
  const strays = drivesOf(guest.config).filter((drive) =>
    drive.kind === "unused"
      ? !isSpareRoot(guest, drive)
      : drive.kind === "disk" && drive.slot !== root && !drive.serial,
  );
  if (strays.length === 0) return undefined;
  const volumes = strays.map(({ slot, volid }) => `${volid} (${slot})`).join(" or ");
  return `The disk "${name}" is not attached under its name, and may be ${volumes}. Attach it with "qm set ${guest.vmid} --scsiN VOLUME,serial=${name}", or remove the volume if it is not needed.`;
}

export const leavesHolder = (guest: Guest, keep: readonly string[]): boolean =>
  namedDisksOf(guest).some(({ serial }) => keep.includes(serial));

/** The drives that go when a VM is stripped down to the holder of its kept disks. */
export function strippedDrives(guest: Guest, keep: readonly string[]): Drive[] {
  const root = rootOf(guest)?.slot;
  return drivesOf(guest.config).filter((drive) => {
    const { slot, kind, serial = "" } = drive;
    if (kind === "disk" && slot !== root) return isDeclared(guest, serial) && !keep.includes(serial);
    return kind === "cloudinit" || slot === root || slot === "efidisk0" || isSpareRoot(guest, drive);
  });
}

/** The data on a drive, in a plan's words. */
export function lossOf(guest: Guest, drive: Drive): Loss {
  const { slot, kind, volid, serial = "", sizeMiB } = drive;
  if (slot === rootOf(guest)?.slot || isSpareRoot(guest, drive)) return { kind: "root-disk" };
  if (kind === "disk" && isDeclared(guest, serial)) return { kind: "disk", name: serial };
  if (kind === "firmware") return { kind: "other", what: slot === "efidisk0" ? "firmware variables" : "TPM state" };
  const what =
    kind === "unused" ? `detached volume ${volid}` : `undeclared disk ${slot} (${volid}, ${formatSize(sizeMiB)})`;
  return { kind: "other", what };
}

/** Several volumes may stand for the root disk. */
export const distinct = (losses: readonly Loss[]): Loss[] => [
  ...new Map(losses.map((loss) => [describeLoss(loss), loss])).values(),
];

export const holdsData = ({ kind }: Drive): boolean => kind !== "cdrom" && kind !== "cloudinit";

/** Why the VM cannot be deleted as it is, if it cannot. */
export function removalObstacle(
  guest: Guest,
  keep: readonly string[],
  snapshots: readonly string[],
): { code: "protected" | "blocked"; reason: string } | undefined {
  const { config, mark } = guest;
  if (config.template === "1" && !isUnbuilt(guest))
    return { code: "protected", reason: "It has been made a template. Disown it." };
  // A clone inherits the flag from its template.
  if (config.protection === "1" && notesOf(mark).stage !== "create") return { code: "protected", reason: PROTECTED };
  const [astray] = mark?.disks.flatMap((disk) => (disk.keep && whereabouts(guest, disk.name)) || []) ?? [];
  if (astray) return { code: "blocked", reason: `${astray} That disk is kept, and a deletion would erase it.` };
  if (!leavesHolder(guest, keep) || snapshots.length === 0) return undefined;
  return {
    code: "blocked",
    reason: `It has snapshots (${snapshots.join(", ")}), which hold its root disk. Delete them first, so that its kept disks can stay.`,
  };
}

/** What deleting the VM destroys and leaves. Proxmox frees only the volumes that are named for its VMID. */
export function assessRemoval(guest: Guest, keep: readonly string[], snapshots: readonly string[]): Removal | Refusal {
  const obstacle = removalObstacle(guest, keep, snapshots);
  if (obstacle) return { refused: [{ path: "", message: obstacle.reason }] };
  const waiting = Object.fromEntries(
    Object.entries(guest.pending).map(([slot, text]) => [slot, text ?? "media=cdrom"]),
  );
  const drives = [...drivesOf(guest.config), ...drivesOf(waiting)].filter(holdsData);
  const stripped = leavesHolder(guest, keep) ? strippedDrives(guest, keep).map(({ volid }) => volid) : undefined;
  const goes = ({ volid }: Drive): boolean => ownerOf(volid) === guest.vmid && (stripped?.includes(volid) ?? true);
  const losses: Loss[] = [
    ...drives.filter(goes).map((drive) => lossOf(guest, drive)),
    ...snapshots.map((name) => ({ kind: "snapshot" as const, name })),
    ...(isHibernated(guest) && !stripped ? [{ kind: "other" as const, what: "hibernated memory" }] : []),
  ];
  const name = guest.config.name ?? `VM ${guest.vmid}`;
  const warnings = drives
    .filter((drive) => !goes(drive) && !keep.includes(drive.serial ?? ""))
    .map(({ slot, volid }) =>
      ownerOf(volid) === guest.vmid
        ? `${volid} (${slot} of ${name}) stays with the kept disks, and returns with them.`
        : `${volid} (${slot} of ${name}) is not the VM's own volume, so it stays.`,
    );
  return { losses: distinct(losses), warnings };
}
