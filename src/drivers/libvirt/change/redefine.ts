import { isDroverError } from "../../../base/errors.js";
import type { Difference, DifferenceKind } from "../../diff.js";
import { addDevice, diskAt, diskElement, freeTarget, removeDisks, setDiskFile, targetsOf } from "../domain/devices.js";
import { type Domain, isActive } from "../domain/domain.js";
import { type DiskLayout, readDisks } from "../domain/layout.js";
import { packPrevious, unpackPrevious } from "../domain/previous.js";
import type { Notes } from "../domain/record.js";
import type { Want } from "../plan/diff.js";
import { isFault } from "../rpc/errors.js";
import { hostnameFor } from "../seed/files.js";
import { isSeed, LABEL_BYTES } from "../seed/iso.js";
import { editionOf, rootName, seedName } from "../storage/names.js";
import { pathOf, poolNamed, poolsOf, type Volume, volumeOf } from "../storage/pools.js";
import { readStart } from "../storage/volumes.js";
import type { XmlElement } from "../xml.js";
import { SEED_TARGET } from "./build.js";
import { fillRoot, fillSeed, imageOf } from "./contents.js";
import { makeMissingDisks, storageOf } from "./disks.js";
import type { Guest } from "./guest.js";
import { start, stop } from "./power.js";
import { shape } from "./shape.js";
import { fileNames } from "./tidy.js";

const IN_THE_SEED: readonly DifferenceKind[] = ["cloudInit", "addressing", "nic-added", "nic-changed", "nic-removed"];

/** The volumes that a change needs, all made while the guest still runs. */
interface Parts {
  root: Volume | undefined;
  seed: Volume | undefined;
  /** The targets of the seeds that an adopted VM came with. cloud-init would pick any one of two. */
  otherSeeds: string[];
  data: { name: string; volume: Volume }[];
  hostname: string | undefined;
}

/** One more than any edition that the domain has, or that a revert would return to. */
function nextEdition({ disks, notes }: Domain, role: DiskLayout["role"]): number {
  const all = [...disks, ...(notes.previous ? readDisks(unpackPrevious(notes.previous).definition) : [])];
  return Math.max(0, ...all.filter((disk) => disk.role === role).map(({ path }) => editionOf(path))) + 1;
}

async function findOtherSeeds({ domain, session }: Guest): Promise<string[]> {
  const pools = await poolsOf(session);
  const targets: string[] = [];
  for (const disk of domain.disks.filter(
    ({ role, format }) => role !== "seed" && role !== "root" && format === "raw",
  )) {
    const volume = volumeOf(disk, pools);
    if (volume && isSeed(await readStart(volume, LABEL_BYTES))) targets.push(disk.target);
  }
  return targets;
}

async function makeParts(guest: Guest, want: Want, differences: readonly Difference[]): Promise<Parts> {
  const { session, domain } = guest;
  const { vm, mark } = want;
  const has = (...kinds: readonly DifferenceKind[]): boolean => differences.some(({ kind }) => kinds.includes(kind));
  const oldSeed = domain.disks.find(({ role }) => role === "seed");
  const needsSeed = has(...IN_THE_SEED) || (has("image") && !oldSeed && (vm.cloudInit ?? want.nics) !== undefined);
  const place = async (name: string): Promise<Volume> => ({
    pool: await poolNamed(session, await storageOf(guest, want)),
    name,
  });

  const root = has("image") ? await place(rootName(mark.uid, imageOf(want), nextEdition(domain, "root"))) : undefined;
  if (root) await fillRoot(root, want);
  const seed = needsSeed ? await place(seedName(mark.uid, nextEdition(domain, "seed"))) : undefined;
  const hostname = vm.cloudInit?.hostname ?? domain.notes.hostname ?? hostnameFor(vm.name);
  if (seed) await fillSeed(seed, want, hostname, oldSeed && volumeOf(oldSeed, await poolsOf(session)));
  const otherSeeds = seed && !oldSeed ? await findOtherSeeds(guest) : [];
  return {
    root,
    seed,
    otherSeeds,
    data: await makeMissingDisks(guest, want),
    hostname: seed ? hostname : domain.notes.hostname,
  };
}

/** Puts the parts in, takes the `removed` data disks out, and gives the files that those had. */
function fitDisks(
  definition: XmlElement,
  { root, seed, otherSeeds, data }: Parts,
  removed: readonly unknown[],
): string[] {
  const disks = readDisks(definition);
  const fit = (role: DiskLayout["role"], volume: Volume | undefined, format: string, firstTarget?: string): void => {
    if (!volume) return;
    const present = disks.find((disk) => disk.role === role);
    if (present) setDiskFile(diskAt(definition, present.target), pathOf(volume), format);
    else addDevice(definition, diskElement(pathOf(volume), freeTarget(targetsOf(definition), firstTarget), format));
  };
  fit("root", root, "qcow2");
  fit("seed", seed, "raw", SEED_TARGET);
  for (const { name, volume } of data) {
    if (disks.some(({ path }) => path === pathOf(volume))) continue;
    addDevice(definition, diskElement(pathOf(volume), freeTarget(targetsOf(definition)), "qcow2", name));
  }
  const leaving = disks.filter(({ role, name }) => role === "data" && removed.includes(name));
  removeDisks(definition, [...otherSeeds, ...leaving.map(({ target }) => target)]);
  return fileNames(leaving);
}

/**
 * Stops the guest and swaps its definition, mark included, in one write. The live and the saved definition therefore
 * never differ, and a guest that will not shut down is left as it was.
 */
export async function redefine(guest: Guest, want: Want, differences: readonly Difference[]): Promise<void> {
  const parts = await makeParts(guest, want, differences);
  const wasActive = isActive(guest.domain);
  await stop(guest);

  const { mark, notes, nics, ref } = guest.domain;
  const definition = await guest.definition();
  const canRevert = want.vm.state === "running" && notes.unfinished !== "create";
  const previous = canRevert ? (notes.previous ?? packPrevious(definition, mark, notes.hatch)) : undefined;
  const removed = differences.filter(({ kind }) => kind === "disk-removed").map(({ item }) => item);
  const dropped = [...(notes.dropped ?? []), ...fitDisks(definition, parts, removed)];
  const macs = (mark?.nics ?? nics.slice(0, want.nics?.length)).map(({ mac }) => mac);
  try {
    const before = { id: ref.uuid, macs, networks: nics.map(({ network }) => network), hatch: notes.hatch };
    const hatch = await shape(guest.session, definition, want, before);
    const changes: Notes = {
      hatch,
      previous,
      dropped,
      hostname: parts.hostname,
      unfinished: notes.unfinished ?? "change",
    };
    await guest.define(definition, { mark: want.mark, notes: { ...notes, ...changes } }, hatch !== notes.hatch);
  } catch (error) {
    if (wasActive && (isFault(error) || isDroverError(error, "not-found"))) await start(guest);
    throw error;
  }
}
