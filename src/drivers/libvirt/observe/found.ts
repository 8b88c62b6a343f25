import type { VmState } from "../../../model/vm.js";
import type { Found, FoundNic, Phase } from "../../observed.js";
import {
  type Domain,
  hasMigratedAway,
  isActive,
  isInTransit,
  isOwnFile,
  isPausedFor,
  isRunning,
  nameOf,
} from "../domain/domain.js";
import type { DiskLayout, NicLayout } from "../domain/layout.js";
import type { Notes } from "../domain/record.js";
import { PAUSED, STATE } from "../rpc/constants.js";
import { unlessFault } from "../rpc/errors.js";
import { CALL } from "../rpc/procedures.js";
import { baseName } from "../storage/names.js";
import { MIB, type Pool, volumeOf } from "../storage/pools.js";
import { sizeOf } from "../storage/volumes.js";
import type { Sizes } from "./stopped-sizes.js";

/** What planning needs to know of a domain beyond its `Found`. */
export interface Detail {
  /** It has no disks to keep yet, or no longer: `converge` builds it anew. */
  isShell: boolean;
  firmware?: "bios" | "uefi";
  /** The pool of the root disk, if it is in one. */
  rootPool?: string | undefined;
  /** Its root disk is not one that Drover made, and so is never deleted. */
  hasForeignRoot?: boolean;
  /** The names of disks that are not Drover's to change. */
  otherDisks: string[];
  /** The root disk, and the data disks that Drover may change. */
  disks?: DiskDetail[];
  machine?: string | undefined;
  notes?: Pick<Notes, "hostname" | "keys">;
  nics?: NicLayout[];
}

export interface DiskDetail {
  /** Absent for the root disk. */
  name: string | undefined;
  pool: string | undefined;
  isMeasured: boolean;
  /** It is a file or device of the host. One on the network may have no size until the guest runs. */
  isLocal: boolean;
  isEncrypted: boolean;
}

export type LibvirtFound = Found<Detail>;

const UNFINISHED = {
  create: "its creation is unfinished",
  change: "it has not been started since its change",
  "clean-up": "volumes that it no longer uses are left",
  delete: "its deletion is unfinished",
};

function stateOf(domain: Domain): VmState {
  if (isRunning(domain)) return "running";
  if (domain.state === STATE.crashed || isPausedFor(domain, PAUSED.crashed)) return "error";
  if (domain.state === STATE.paused || domain.state === STATE.asleep || domain.isSaved) return "paused";
  return isActive(domain) ? "unknown" : "stopped";
}

function phaseOf(domain: Domain): { phase: Phase; reason?: string } {
  const { unfinished, retired, previous } = domain.notes;
  if (isInTransit(domain)) return { phase: "busy", reason: "it is paused for a migration" };
  if (domain.isMirroring) return { phase: "busy", reason: "a disk is being copied" };
  if (isPausedFor(domain, PAUSED.starting)) return { phase: "busy", reason: "it is starting" };
  if (isPausedFor(domain, PAUSED.save, PAUSED.dump, PAUSED.snapshot))
    return { phase: "busy", reason: "it is being saved" };
  if (!domain.mark) return { phase: "settled" };
  if (unfinished) return { phase: "partial", reason: UNFINISHED[unfinished] };
  return { phase: retired ? "retained" : previous ? "unconfirmed" : "settled" };
}

/** The data disks that Drover may change: its own, those that the mark names, and any of a VM that is to be adopted. */
export function managedDisks(domain: Domain): DiskLayout[] {
  const { disks, mark } = domain;
  const isManaged = ({ name, origin }: DiskLayout): boolean =>
    !mark || isOwnFile(domain, origin) || mark.disks.some((disk) => disk.name === name);
  return disks.filter((disk) => disk.role === "data" && isManaged(disk));
}

function nicsOf({ nics, mark }: Domain): FoundNic[] {
  const ours = mark?.nics ?? [];
  const position = (mac: string): number => {
    const index = ours.findIndex((nic) => nic.mac === mac);
    return index < 0 ? ours.length : index;
  };
  return nics
    .toSorted((a, b) => position(a.mac) - position(b.mac))
    .map(({ network, mac, vlan, mtu }) => {
      const { address, ipv6 } = ours[position(mac)] ?? {};
      const addresses = [address, ipv6?.address].filter((it) => it !== undefined);
      return { network, mac, addresses, ...(vlan && { vlan }), ...(mtu && { mtu }) };
    });
}

/** The size of a disk in bytes. The pool is asked first, since asking the domain waits for its job. It takes a seed for raw. */
export async function measure(domain: Domain, disk: DiskLayout, pools: readonly Pool[]): Promise<number | undefined> {
  const { session, ref } = domain;
  const volume = volumeOf(disk, pools);
  const size = volume && disk.format === "qcow2" && disk.role !== "seed" ? await sizeOf(volume) : undefined;
  return size ?? (await unlessFault(session.send(CALL.blockInfo, ref, disk.target, 0)))?.capacity;
}

/** What the core is told of a domain. */
export function toFound(domain: Domain, pools: readonly Pool[], sizes: Sizes): LibvirtFound {
  const { ref, session, mark, unreadableMark, notes } = domain;
  const mibOf = ({ target }: DiskLayout): number => Math.ceil((sizes.get(target) ?? 0) / MIB);
  const root = domain.disks.find(({ role }) => role === "root");
  const data = managedDisks(domain);
  const isShell = Boolean(mark && (notes.retired || notes.building));
  const managed = (root ? [root, ...data] : data).map((disk) => ({ disk, pool: volumeOf(disk, pools)?.pool.name }));
  const { phase, reason } = phaseOf(domain);
  const found: LibvirtFound = {
    id: ref.uuid,
    name: nameOf(domain),
    host: session.name,
    state: stateOf(domain),
    phase,
    cpus: notes.retired ? 0 : domain.cpus,
    memoryMiB: notes.retired ? 0 : domain.memoryMiB,
    hostDiskMiB: managed.reduce((sum, { disk, pool }) => sum + (pool === session.settings.pool ? mibOf(disk) : 0), 0),
    autostart: domain.autostart,
    tags: notes.tags ?? [],
    disks: data
      .filter(({ target }) => (mark && !isShell) || sizes.has(target))
      .map((disk) => ({
        name: disk.name,
        id: disk.volume?.name ?? baseName(disk.path ?? disk.target),
        sizeMiB: mibOf(disk),
      })),
    nics: nicsOf(domain),
    detail: {
      isShell,
      firmware: domain.firmware,
      rootPool: root && managed[0]?.pool,
      hasForeignRoot: root && !isOwnFile(domain, root.origin),
      otherDisks: domain.disks.filter((disk) => !data.includes(disk)).map(({ name }) => name),
      disks: managed.map(({ disk, pool }) => ({
        name: disk === root ? undefined : disk.name,
        pool,
        isMeasured: sizes.has(disk.target),
        isLocal: disk.type !== "network",
        isEncrypted: disk.isEncrypted,
      })),
      machine: domain.machine,
      notes: { hostname: notes.hostname, keys: notes.keys },
      nics: domain.nics,
    },
  };
  if (mark) found.mark = mark;
  if (root && sizes.has(root.target)) found.rootDiskMiB = mibOf(root);
  if (reason) found.reason = reason;
  if (unreadableMark) found.unreadableMark = unreadableMark;
  if (hasMigratedAway(domain)) found.migratedAway = true;
  if (domain.description !== undefined) found.description = domain.description;
  return found;
}

/** Measures the disks that are not `known`, and describes the domain. A stranger's are left out, unless it `isWanted` for adoption. */
export async function describeDomain(
  domain: Domain,
  pools: readonly Pool[],
  isWanted = true,
  known?: Sizes,
): Promise<LibvirtFound> {
  const isIncoming = isInTransit(domain) && domain.isTransient;
  const roots = domain.disks.filter(({ role }) => role === "root");
  const sizes = new Map(known);
  const read = async (disk: DiskLayout): Promise<void> => {
    const size = await measure(domain, disk, pools);
    if (size !== undefined) sizes.set(disk.target, size);
  };
  const unmeasured = [...roots, ...managedDisks(domain)].filter(({ target }) => !sizes.has(target));
  if ((isWanted || domain.mark) && !isIncoming && unmeasured.length > 0) await Promise.all(unmeasured.map(read));
  return toFound(domain, pools, sizes);
}
