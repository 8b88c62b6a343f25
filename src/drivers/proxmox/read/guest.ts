import type { VmState } from "../../../model/vm.js";
import type { Found, FoundNic, Phase } from "../../observed.js";
import type { PendingRows, Resource, Status } from "../api/answers.js";
import type { Address } from "../api/client.js";
import {
  bootDiskOf,
  type Config,
  cpusOf,
  type Drive,
  drivesOf,
  hasCloudInitDrive,
  ipConfigKey,
  memoryMiBOf,
  type Nic,
  nicsOf,
  splitList,
  staticAddressesOf,
} from "./config.js";
import { type Description, readDescription } from "./description.js";
import { notesOf, readValues, type Stage, undoOf } from "./notes.js";

/** A QEMU guest as its own node showed it. */
export interface Guest extends Address, Description {
  /** What it runs with. */
  config: Config;
  /** What waits for its next start, with `null` for a removal. */
  pending: Record<string, string | null>;
  digest: string;
  state: VmState;
  /** Set for a member of HA. */
  haState: string | undefined;
  /** The machine type that it runs with. */
  machine: string | undefined;
}

/** Containers and guests that could not be read have no detail. */
export type FoundGuest = Found<Guest | undefined>;

function stateOf({ status, qmpstatus }: Status): VmState {
  if (status !== "running") return status === "stopped" ? "stopped" : "unknown";
  if (/error|panicked/.test(qmpstatus ?? "")) return "error";
  return /^(paused|suspended|prelaunch)$/.test(qmpstatus ?? "") ? "paused" : "running";
}

export function readGuest({ node, vmid }: Address, rows: PendingRows, status: Status): Guest {
  const values: Config = {};
  const pending: Guest["pending"] = {};
  for (const { key, value, pending: next, delete: removal } of rows) {
    if (typeof value === "string") values[key] = value;
    if (removal || typeof next === "string") pending[key] = next ?? null;
  }
  const { digest = "", description, ...config } = values;
  const haState = status.ha?.managed ? (status.ha.state ?? "started") : undefined;
  const guest = {
    node,
    vmid,
    config,
    pending,
    digest,
    state: stateOf(status),
    haState,
    machine: status["running-machine"] ?? undefined,
    ...readDescription(description),
  };
  // The root disk is swapped one write before the mark says so.
  const { next, incoming } = notesOf(guest.mark);
  if (guest.mark && next && incoming && rootOf(guest)?.volid === next) guest.mark.image = incoming;
  const earlierImage = imageAfterRollback(guest);
  if (guest.mark && earlierImage) guest.mark.image = earlierImage;
  return guest;
}

/** Whether the VM has gone back to a snapshot or a backup since Drover last changed it. */
export function isRolledBack({ config, mark }: Guest): boolean {
  const { vmgenid } = notesOf(mark);
  return vmgenid !== undefined && vmgenid !== config.vmgenid;
}

/** A rollback can bring back an earlier root disk, and keeps the mark that names the later image. */
function imageAfterRollback(guest: Guest): string | undefined {
  const { origins, stage } = notesOf(guest.mark);
  if (origins === undefined || stage !== undefined) return undefined;
  const images = readValues(origins);
  // A name alone proves nothing, since a migration may give a freed name to another volume.
  const hasDetachedRoot = drivesOf(guest.config).some(({ kind, volid }) => kind === "unused" && volid in images);
  return ((hasDetachedRoot || isRolledBack(guest)) && images[rootOf(guest)?.volid ?? ""]) || undefined;
}

/** The note of the root volumes' images, without those that are gone. */
export function remainingOrigins(guest: Guest): string | undefined {
  const { config, mark } = guest;
  const present = [rootOf(guest), ...drivesOf(config).filter(({ kind }) => kind === "unused")].map(
    (drive) => drive?.volid,
  );
  const origins = Object.entries(readValues(notesOf(mark).origins)).filter(([volid]) => present.includes(volid));
  return origins.length > 1 ? JSON.stringify(Object.fromEntries(origins)) : undefined;
}

export function rootOf({ config, mark }: Guest): Drive | undefined {
  const { root } = notesOf(mark);
  const dataDisks = mark?.disks.map(({ name }) => name) ?? [];
  if (root === undefined) return bootDiskOf(config, dataDisks);
  return drivesOf(config).find(
    ({ slot, kind, serial = "" }) => slot === root && kind === "disk" && !dataDisks.includes(serial),
  );
}

/** The data disks that have a name, which is their serial number. */
export function namedDisksOf(guest: Guest): (Drive & { serial: string })[] {
  const root = rootOf(guest)?.slot;
  return drivesOf(guest.config).flatMap(({ serial, ...drive }) =>
    drive.kind === "disk" && drive.slot !== root && serial ? [{ ...drive, serial }] : [],
  );
}

/** The mark's interfaces first, in its order. */
export function orderedNicsOf({ config, mark }: Guest): Nic[] {
  const macs = mark?.nics.map(({ mac }) => mac) ?? [];
  const nics = nicsOf(config);
  // An interface whose MAC was changed keeps its place.
  if (!macs.every((mac) => nics.some((nic) => nic.mac === mac))) return nics;
  const rank = ({ mac }: Nic): number => (macs.includes(mac) ? macs.indexOf(mac) : macs.length);
  return nics.sort((a, b) => rank(a) - rank(b));
}

/** Whether the VM is still to be built: just cloned, or stripped down to its kept disks. */
export const isUnbuilt = ({ mark }: Guest): boolean => /^(create|remove|retained)$/.test(notesOf(mark).stage ?? "");

export const lacksRoot = (guest: Guest): boolean => isUnbuilt(guest) && !rootOf(guest);

/** A clone has no mark until its first disk is copied, and a VM loses it just before it is gone. */
export const isStub = ({ config, mark, unreadableMark }: Guest): boolean =>
  !mark && !unreadableMark && /^(clone|create|destroyed)$/.test(config.lock ?? "");

/** It is stopped with its memory on disk. That lock is no task's, and lasts until the next start. */
export const isHibernated = ({ config, state }: Guest): boolean => config.lock === "suspended" && state === "stopped";

/** Why writes must wait, if they must. */
export function busyWith(guest: Guest): string | undefined {
  const { config, haState } = guest;
  if (config.lock && !isHibernated(guest)) return `it is locked (${config.lock})`;
  return /^(migrate|relocate|fence|recovery)$/.test(haState ?? "")
    ? `the HA manager is moving it (${haState})`
    : undefined;
}

const UNFINISHED: Record<Exclude<Stage, "retained">, string> = {
  create: "its creation is unfinished",
  update: "an update is unfinished",
  restart: "restart pending",
  revert: "a revert is unfinished",
  move: "it was shut down for a migration",
  remove: "its deletion is unfinished",
};

function phaseOf(guest: Guest): { phase: Phase; reason?: string } {
  const notes = notesOf(guest.mark);
  const reason = busyWith(guest);
  if (reason) return { phase: "busy", reason };
  if (notes.stage === "retained") return { phase: "retained" };
  if (notes.restore) return { phase: "partial", reason: "the restore of a snapshot is unfinished" };
  if (notes.stage) return { phase: "partial", reason: UNFINISHED[notes.stage] };
  return { phase: undoOf(notes) ? "unconfirmed" : "settled" };
}

function foundNics(guest: Guest): FoundNic[] {
  const isSeeded = hasCloudInitDrive(guest.config);
  return orderedNicsOf(guest).map(({ slot, bridge, mac, vlan, mtu }) => {
    const addresses = isSeeded ? staticAddressesOf(guest.config[ipConfigKey(slot)]) : [];
    return { network: bridge, mac, addresses, ...(vlan && { vlan }), ...(mtu && { mtu }) };
  });
}

export function toFound(guest: Guest): FoundGuest {
  const { vmid, node, config, state, text, mark, unreadableMark } = guest;
  const progress = phaseOf(guest);
  const root = rootOf(guest);
  const takesRoom = config.template !== "1";
  return {
    id: String(vmid),
    name: config.name ?? `VM ${vmid}`,
    host: node,
    state,
    ...progress,
    ...(mark && { mark }),
    ...(unreadableMark && { unreadableMark }),
    ...(isStub(guest) && { opaque: true }),
    cpus: takesRoom ? cpusOf(config) : 0,
    memoryMiB: takesRoom ? memoryMiBOf(config) : 0,
    hostDiskMiB: 0,
    ...(root && { rootDiskMiB: root.sizeMiB }),
    autostart: config.onboot === "1",
    description: text,
    tags: splitList(config.tags),
    disks: namedDisksOf(guest)
      .filter(({ serial }) => !mark || mark.disks.some(({ name }) => name === serial))
      .map(({ serial, volid, sizeMiB }) => ({ name: serial, id: volid, sizeMiB })),
    nics: foundNics(guest),
    detail: guest,
  };
}

/** A guest known only from the cluster's listing: a container or, given a `reason`, a VM that cannot be read. */
export function listedOnly(row: Partial<Resource>, reason?: string): FoundGuest {
  const isListed = !reason && (row.status === "running" || row.status === "stopped");
  return {
    id: String(row.vmid),
    name: row.name ?? `VM ${row.vmid}`,
    host: row.node ?? null,
    state: isListed ? (row.status as VmState) : "unknown",
    phase: "settled",
    ...(reason && { opaque: true, reason }),
    cpus: row.template ? 0 : (row.maxcpu ?? 0),
    memoryMiB: row.template ? 0 : Math.ceil((row.maxmem ?? 0) / 2 ** 20),
    hostDiskMiB: 0,
    tags: [],
    disks: [],
    nics: [],
    detail: undefined,
  };
}
