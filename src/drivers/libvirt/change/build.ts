import { DroverError } from "../../../base/errors.js";
import type { Session } from "../connect/session.js";
import type { Site } from "../connect/site.js";
import { addDevice, diskAt, diskElement, freeTarget, targetsOf } from "../domain/devices.js";
import { isOwnFile, nameOf, readDomain } from "../domain/domain.js";
import { type DiskLayout, targetOf } from "../domain/layout.js";
import { bareMachine, defaultMachine, setCpus, setMemory } from "../domain/machine.js";
import { type Notes, setRecord } from "../domain/record.js";
import { domainTypesOf } from "../plan/abilities.js";
import type { Want } from "../plan/diff.js";
import { DEFINE_VALIDATE } from "../rpc/constants.js";
import { CALL } from "../rpc/procedures.js";
import { hostnameFor } from "../seed/files.js";
import { editionOf, rootName, seedName } from "../storage/names.js";
import { MIB, pathOf, poolNamed, type Volume } from "../storage/pools.js";
import { type OwnedVolume, ownedVolumes } from "../storage/sweep.js";
import { growVolume, sizeOf } from "../storage/volumes.js";
import { formatXml, removeChildren, type XmlElement } from "../xml.js";
import { fillData, fillRoot, fillSeed, imageOf, placeData } from "./contents.js";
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
  const listed = await ownedVolumes(session, owners, isFresh);
  const sizes = await Promise.all(listed.map(sizeOf));
  return listed.filter((_, index) => sizes[index] !== undefined).sort((a, b) => editionOf(b.name) - editionOf(a.name));
}

/** The kept disks of an adopted VM, by name. They are not named for the uid, so only the shell knows them. */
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

async function defineNew(
  site: Site,
  session: Session,
  definition: XmlElement,
  id: string,
  flags: number,
): Promise<Guest> {
  await session.send(CALL.define, formatXml(definition), flags);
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
  const [pool, [type = "qemu"], owned, domainName] = await Promise.all([
    poolNamed(session, vm.storage),
    domainTypesOf(session),
    existingVolumes(session, shell ? [uid, id] : [uid], hasRemnants || shell !== undefined),
    shell?.ref.name ?? freeName(session, want, id),
  ]);

  // A whole root disk of this image is what is left when someone undefines a VM, and it holds their data.
  const isWholeRoot = ({ name }: Volume): boolean =>
    name === rootName(uid, imageOf(want), editionOf(name)) && !shell?.domain.notes.building?.includes(name);
  const oldRoot = owned.find(isWholeRoot);
  const root = oldRoot ?? { pool, name: rootName(uid, imageOf(want), 1) };
  const seed = { pool: root.pool, name: seedName(uid, editionOf(owned.find(({ role }) => role === "seed")?.name) + 1) };
  const undeclared = owned.filter(
    ({ role, label }) => role === "data" && !vm.disks?.some(({ name }) => name === label),
  );
  const adopted = shell ? await adoptedDisks(shell) : new Map<string, XmlElement>();
  const declared = (vm.disks ?? []).filter(({ name }) => !adopted.has(name));
  const data = await Promise.all(
    [...declared, ...undeclared.map(({ label }) => ({ name: label, sizeMiB: 0 }))].map(async (disk) => ({
      ...disk,
      volume: await placeData(session, uid, disk, vm.storage, owned),
    })),
  );

  const definition = bareMachine(domainName, id, type, resolved.hatch?.machine ?? defaultMachine(vm.firmware));
  setCpus(definition, want.cpus);
  setMemory(definition, want.memoryMiB);
  addDevice(definition, diskElement(pathOf(root), freeTarget([...adopted.values()].map(targetOf)), "qcow2"));
  for (const disk of adopted.values()) addDevice(definition, disk);
  const hatch = await shape(session, definition, want, { id, macs: [], networks: [], hatch: undefined });
  for (const { name, volume } of data) {
    addDevice(definition, diskElement(pathOf(volume), freeTarget(targetsOf(definition)), "qcow2", name));
  }
  addDevice(definition, diskElement(pathOf(seed), freeTarget(targetsOf(definition), SEED_TARGET), "raw"));

  const hostname = vm.cloudInit?.hostname ?? hostnameFor(vm.name);
  const building = oldRoot ? [] : [root.name];
  const notes: Notes = {
    unfinished: "create",
    building,
    hostname,
    hatch,
    tags: vm.tags,
    alias: aliasFor(vm.name, domainName),
  };
  setRecord(definition, { mark, notes });
  await shell?.define(definition, { mark, notes }, hatch !== undefined);
  const guest = shell ?? (await defineNew(site, session, definition, id, hatch === undefined ? 0 : DEFINE_VALIDATE));

  await (oldRoot ? growVolume(oldRoot, (vm.rootDiskMiB ?? 0) * MIB) : fillRoot(root, want));
  for (const { volume, sizeMiB } of data) await fillData(volume, sizeMiB);
  await fillSeed(seed, want, hostname);
  await guest.note({ building: undefined });
  return guest;
}
