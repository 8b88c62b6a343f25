import { isIP } from "node:net";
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
  parseProperties,
  splitList,
} from "./config.js";
import { type Description, readDescription } from "./description.js";
import { notesOf, type Stage, undoOf } from "./notes.js";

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
    ...readDescription(description),
  };
  // The root disk is swapped one write before the mark says so.
  const { next, incoming } = notesOf(guest.mark);
  if (guest.mark && next && incoming && rootOf(guest)?.volid === next) guest.mark.image = incoming;
  return guest;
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

/** Why writes must wait, if they must. */
export function busyWith({ config, haState }: Guest): string | undefined {
  if (config.lock) return `it is locked (${config.lock})`;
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
  if (notes.stage) return { phase: "partial", reason: UNFINISHED[notes.stage] };
  return { phase: undoOf(notes) ? "unconfirmed" : "settled" };
}

function foundNics(guest: Guest): FoundNic[] {
  const isSeeded = hasCloudInitDrive(guest.config);
  return orderedNicsOf(guest).map(({ slot, bridge, mac, vlan, mtu }) => {
    const { ip = "", ip6 = "" } = parseProperties(isSeeded ? guest.config[ipConfigKey(slot)] : undefined);
    const addresses = [ip, ip6].map((cidr) => cidr.replace(/\/.*/, "")).filter((address) => isIP(address));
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
