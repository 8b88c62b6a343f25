import { DroverError } from "../../../base/errors.js";
import { keyDigests } from "../../shared/cloud-config-warnings.js";
import type { Session } from "../connect/session.js";
import type { Site } from "../connect/site.js";
import { DEFAULTS_EDITION } from "../domain/defaults.js";
import { addDevice, diskAt, diskElement, freeTarget, targetsOf } from "../domain/devices.js";
import { isOwnFile, nameOf, readDomain } from "../domain/domain.js";
import { type DiskLayout, targetOf } from "../domain/layout.js";
import { bareMachine, defaultMachine, setCpus, setMemory } from "../domain/machine.js";
import { formatDefinition } from "../domain/order.js";
import { type Notes, setRecord } from "../domain/record.js";
import { assertShared } from "../failover/eligibility.js";
import { domainTypesOf } from "../plan/abilities.js";
import type { Want } from "../plan/resolve.js";
import { DEFINE_VALIDATE } from "../rpc/constants.js";
import { CALL } from "../rpc/procedures.js";
import { hostnameFor } from "../seed/files.js";
import { editionOf, nextEdition, rootName, seedName } from "../storage/names.js";
import { MIB, pathOf, poolNamed, poolsOf, refresh, type Volume } from "../storage/pools.js";
import { findHolders, type OwnedVolume, ownedVolumes } from "../storage/sweep.js";
import { growVolume, PATIENT, sizeOf } from "../storage/volumes.js";
import { removeChildren, type XmlElement } from "../xml.js";
import { fillData, fillRoot, fillSeed, imageOf, placeData, placeLog, placeNvram } from "./contents.js";
import { changedMeanwhile, Guest } from "./guest.js";
import { aliasFor } from "./naming.js";
import { cutPower } from "./power.js";
import { shape } from "./shape.js";

/** The seed comes last, so that data disks count from vdb. */
export const SEED_TARGET = "vdz";

/** A domain name that is free on the host. A VM of the same fleet may still hold the one that is wanted. */
async function freeName(session: Session, { vm }: Want, id: string): Promise<string> {
  const holder = (await session.read(CALL.listDomains, 1, 0)).find(({ name }) => name === vm.name);
  const domain = holder && (await readDomain(session, holder.uuid));
  if (!domain) return vm.name;
  if (domain.mark?.fleet === vm.fleet || nameOf(domain) !== vm.name) return `${vm.name}-${id.slice(0, 8)}`;
  const message = `A domain called ${vm.name} already exists on ${session.name}, and was left alone. Choose another name, or adopt it.`;
  throw new DroverError("conflict", message, { host: session.name });
}

async function existingVolumes(session: Session, owners: string[], isFresh: boolean): Promise<OwnedVolume[]> {
  // A listing that is out of date would have a disk that another host made overwritten.
  if (isFresh) await Promise.all((await poolsOf(session)).map((pool) => refresh(pool, PATIENT)));
  const listed = await ownedVolumes(session, owners);
  const sizes = await Promise.all(listed.map(sizeOf));
  return listed.filter((_, index) => sizes[index] !== undefined).sort((a, b) => editionOf(b.name) - editionOf(a.name));
}

/** The kept disks, by name, that an adopted VM came with or that a snapshot overlays. Only the shell knows their files. */
async function adoptedDisks(shell: Guest): Promise<Map<string, XmlElement>> {
  const definition = await shell.definition();
  const { disks, mark } = shell.domain;
  const isKept = ({ name, path }: DiskLayout): boolean =>
    !isOwnFile(shell.domain, path) && Boolean(mark?.disks.some((disk) => disk.name === name));
  const kept = new Map<string, XmlElement>();
  for (const { name, target } of disks.filter(isKept)) {
    const disk = diskAt(definition, target);
    removeChildren(disk, (child) => child.name === "address" || child.name === "boot");
    if (disk) kept.set(name, disk);
  }
  return kept;
}

/** The uid's volumes that the new VM must not have: a deleted VM's, and those that something else depends on. */
async function findSpared(
  site: Site,
  listed: readonly OwnedVolume[],
  id: string,
  shell: Guest | undefined,
  overlaid: readonly string[],
): Promise<string[]> {
  const { notes, disks = [] } = shell?.domain ?? {};
  const disksOnly = listed.filter(({ role }) => role === "root" || role === "data" || role === "seed");
  const loose = disksOnly.filter(
    ({ name, role, label }) =>
      !disks.some(({ origin }) => origin === name) && !(role === "data" && overlaid.includes(label)),
  );
  if (notes) return [...new Set([...(notes.spared ?? []), ...(notes.retired ? loose.map(({ name }) => name) : [])])];
  const holders = await findHolders(site, loose, id);
  for (const [name, why] of holders) site.context.warn?.(`The new VM does not get the volume ${name}, because ${why}.`);
  return [...holders.keys()];
}

export async function defineNew(
  site: Site,
  session: Session,
  definition: XmlElement,
  id: string,
  flags: number,
): Promise<Guest> {
  await session.send(CALL.define, formatDefinition(definition), flags);
  const domain = await readDomain(session, id);
  if (!domain) throw changedMeanwhile(`Domain ${id}`, session.name, "vanished as it was defined");
  return new Guest(site, domain);
}

/**
 * Defines a VM and makes its volumes, in that order, so that no volume is ever without a mark. A `shell` is a domain
 * that an earlier attempt or a delete left, and `hasRemnants` says that volumes of the uid may be there without one.
 */
export async function build(
  site: Site,
  session: Session,
  want: Want,
  shell?: Guest,
  hasRemnants = false,
): Promise<Guest> {
  const { vm, mark, resolved } = want;
  const { uid } = mark;
  const id = shell?.ref.uuid ?? want.id ?? uid;
  if (shell) await cutPower(shell);
  const [pool, [type = "qemu"], listed, domainName] = await Promise.all([
    poolNamed(session, vm.storage),
    domainTypesOf(session),
    existingVolumes(session, shell ? [uid, id] : [uid], hasRemnants || resolved.isLost || shell !== undefined),
    shell?.ref.name ?? freeName(session, want, id),
  ]);

  const adopted = shell ? await adoptedDisks(shell) : new Map<string, XmlElement>();
  const spared = await findSpared(site, listed, id, shell, [...adopted.keys()]);
  const owned = listed.filter(({ name }) => !spared.includes(name));
  const names = listed.map(({ name }) => name);
  if (vm.failover)
    await assertShared(
      site,
      [pool, ...(await Promise.all((vm.disks ?? []).map((disk) => poolNamed(session, disk.storage ?? vm.storage))))],
      uid,
    );

  // A whole root disk of this image is what is left when someone undefines a VM, and it holds their data.
  const isWholeRoot = ({ name }: Volume): boolean =>
    name === rootName(uid, imageOf(want), editionOf(name)) && !shell?.domain.notes.building?.includes(name);
  const oldRoot = owned.find(isWholeRoot);
  const root = oldRoot ?? { pool, name: rootName(uid, imageOf(want), nextEdition("root", names)) };
  const seed = { pool: root.pool, name: seedName(uid, nextEdition("seed", names)) };
  const undeclared = owned.filter(
    ({ role, label }) => role === "data" && !adopted.has(label) && !vm.disks?.some(({ name }) => name === label),
  );
  const declared = (vm.disks ?? []).filter(({ name }) => !adopted.has(name));
  const data = await Promise.all(
    [...declared, ...undeclared.map(({ label }) => ({ name: label, sizeMiB: 0 }))].map(async (disk) => ({
      ...disk,
      volume: await placeData(session, uid, disk, vm.storage, owned, spared),
    })),
  );

  const definition = bareMachine(domainName, id, type, resolved.hatch?.machine ?? defaultMachine(vm.firmware));
  setCpus(definition, want.cpus);
  setMemory(definition, want.memoryMiB);
  addDevice(definition, diskElement(pathOf(root), freeTarget([...adopted.values()].map(targetOf)), "qcow2"));
  for (const disk of adopted.values()) addDevice(definition, disk);
  const files = { nvram: placeNvram(root.pool, want, id), defaults: { log: await placeLog(root.pool, uid) } };
  const hatch = await shape(session, definition, want, { ...files, macs: [], networks: [], hatch: undefined });
  for (const { name, volume } of data) {
    addDevice(definition, diskElement(pathOf(volume), freeTarget(targetsOf(definition)), "qcow2", name));
  }
  addDevice(definition, diskElement(pathOf(seed), freeTarget(targetsOf(definition), SEED_TARGET), "qcow2"));

  const hostname = vm.cloudInit?.hostname ?? hostnameFor(vm.name);
  const building = [...(shell?.domain.notes.building ?? []), ...(oldRoot ? [] : [root.name])];
  const notes: Notes = {
    unfinished: "create",
    building,
    hostname,
    keys: keyDigests(vm.cloudInit?.sshKeys),
    defaults: DEFAULTS_EDITION,
    spared: spared.length > 0 ? spared : undefined,
    hatch,
    tags: vm.tags,
    alias: aliasFor(vm.name, domainName),
  };
  setRecord(definition, { mark, notes });
  await shell?.define(definition, { mark, notes }, hatch !== undefined);
  const guest = shell ?? (await defineNew(site, session, definition, id, hatch === undefined ? 0 : DEFINE_VALIDATE));

  await (oldRoot ? growVolume(oldRoot, (vm.rootDiskMiB ?? 0) * MIB) : fillRoot(root, want));
  for (const { volume, sizeMiB } of data) await fillData(volume, sizeMiB);
  await fillSeed(seed, want, { hostname, nics: want.nics });
  await guest.note({ building: undefined });
  return guest;
}
