import type { Loss } from "../../../model/loss.js";
import type { SnapshotCost, SnapshotIntent } from "../../capabilities.js";
import type { Refusal } from "../../driver.js";
import type { Guest } from "../change/guest.js";
import { isActive, isRunning } from "../domain/domain.js";
import { type DiskLayout, type Layout, readLayout } from "../domain/layout.js";
import type { Snapshot } from "../domain/snapshots.js";
import { poolsOf, volumeOf } from "../storage/pools.js";
import { findHolders } from "../storage/sweep.js";
import { findSize } from "../storage/volumes.js";
import { attributeOf, childOf, textOf } from "../xml.js";
import { disksIn, findSnapshot, hasMemory, isExternal, savedIn } from "./list.js";

// The name becomes a file's name and an argument of qemu-img, which takes a number for a snapshot's id.
const NAME = /^(?!\d+$)[\p{L}\p{N}_][\p{L}\p{N}_.:+@-]*$/u;
const LONGEST_NAME_BYTES = 200;

const refuse = (message: string): Refusal => ({ refused: [{ path: "name", message }] });
const labelOf = ({ role, name }: DiskLayout): string => (role === "root" ? "root disk" : `disk ${name}`);

/** The disks that a snapshot must hold. */
export const writableDisks = ({ disks }: Pick<Layout, "disks">): DiskLayout[] =>
  disks.filter(({ role, isReadOnly }) => role !== "media" && !isReadOnly);

function whyNotHold(disk: DiskLayout): string | undefined {
  if (disk.type !== "file") return `is of type ${disk.type}`;
  if (disk.format !== "qcow2") return `has the format ${disk.format}`;
  return disk.isEncrypted ? "is encrypted" : undefined;
}

function leftAlone({ firmware, hasTpm }: Layout, name: string): string[] {
  const things = [...(firmware === "uefi" ? ["UEFI variables"] : []), ...(hasTpm ? ["TPM state"] : [])];
  return things.length > 0 ? [`A restore does not take back the ${things.join(" or ")} of ${name}.`] : [];
}

async function assessTake(guest: Guest, name: string): Promise<SnapshotCost | Refusal> {
  const { domain } = guest;
  if (!NAME.test(name) || Buffer.byteLength(name) > LONGEST_NAME_BYTES) {
    return refuse(
      `On libvirt, a snapshot's name has up to ${LONGEST_NAME_BYTES} bytes of letters, digits and "_.:+@-", starts with a letter, a digit or "_", and is not a number.`,
    );
  }
  if (domain.isSaved) return refuse("Its memory is saved on its host. Start it first.");
  const disks = writableDisks(domain);
  if (disks.length === 0) return refuse("It has no disk that it can write to.");
  for (const disk of disks) {
    const fault = whyNotHold(disk);
    if (fault)
      return refuse(`Its ${labelOf(disk)} ${fault}. Snapshots need every writable disk to be a plain qcow2 file.`);
  }
  const definition = await guest.definition();
  const places = (all: DiskLayout[]): string => `${all.map(({ target, path }) => `${target} ${path}`).sort()}`;
  if (places(disks) !== places(writableDisks(readLayout(definition))))
    return refuse("It runs with other disks than its saved definition has. Restart it first.");
  const os = childOf(definition, "os");
  const hasRawFlash = attributeOf(os, "loader", "type") === "pflash" && attributeOf(os, "nvram", "format") !== "qcow2";
  if (hasRawFlash && !isActive(domain))
    return refuse("libvirt takes no snapshot of a stopped VM with this UEFI firmware. Start it first.");
  return { downtime: isRunning(domain) ? "live" : "none", losses: [], warnings: leftAlone(domain, guest.name) };
}

/** Why the snapshot's disks cannot go back. One that has left the VM may be gone, or be another's by now. */
async function whyNotRestore(guest: Guest, snapshot: Snapshot): Promise<string | undefined> {
  const { session, site, ref } = guest;
  const formerName = textOf(childOf(savedIn(snapshot), "name"));
  if (formerName !== ref.name)
    return `It was taken of a domain called ${formerName}. Give it that name again with virsh domrename first.`;
  const [disks, pools] = [disksIn(snapshot), await poolsOf(session)];
  const locked = disks.find(({ isEncrypted }) => isEncrypted);
  if (locked && !hasMemory(snapshot)) return `Its ${labelOf(locked)} is encrypted, so libvirt cannot take it back.`;
  const volumes = disks.flatMap((disk) => volumeOf(disk, pools) ?? []);
  for (const volume of volumes) {
    if ((await findSize(volume)) === undefined) return `Its volume ${volume.name} is no longer on ${session.name}.`;
  }
  const [held] = await findHolders(site, volumes, ref.uuid);
  return held && `The volume ${held[0]} cannot go back, because ${held[1]}.`;
}

async function assessRestore(guest: Guest, snapshot: Snapshot): Promise<SnapshotCost | Refusal> {
  const obstacle = await whyNotRestore(guest, snapshot);
  if (obstacle) return refuse(obstacle);
  const { domain } = guest;
  const disks = disksIn(snapshot);
  const saved = readLayout(savedIn(snapshot));
  const rootOf = ({ disks }: Layout): string | undefined => disks.find(({ role }) => role === "root")?.path;
  const losesRoot = disks.some(({ role }) => role === "root") || rootOf(saved) !== rootOf(domain);
  // Loading the memory also loads the devices' state.
  const losesTpm = hasMemory(snapshot) && saved.hasTpm;
  const losses: Loss[] = [
    ...(losesRoot ? [{ kind: "root-disk" } as const] : []),
    ...disks.flatMap(({ role, name }): Loss[] => (role === "data" ? [{ kind: "disk", name }] : [])),
    ...(losesTpm ? [{ kind: "other", what: "TPM state" } as const] : []),
  ];
  return { downtime: "restart", losses, warnings: losesTpm ? [] : leftAlone(domain, guest.name) };
}

export async function assessSnapshot(guest: Guest, { action, name }: SnapshotIntent): Promise<SnapshotCost | Refusal> {
  if (action === "take") return assessTake(guest, name);
  const snapshot = await findSnapshot(guest.domain, name);
  if (snapshot && isExternal(snapshot))
    return refuse(`The snapshot "${name}" is external, and Drover can only ${action} internal ones. Use virsh.`);
  if (action === "delete") return { downtime: "none", losses: [{ kind: "snapshot", name }] };
  return snapshot ? assessRestore(guest, snapshot) : refuse(`It has no snapshot "${name}".`);
}
