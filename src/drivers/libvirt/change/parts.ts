import type { Difference } from "../../diff.js";
import { keyDigests } from "../../shared/cloud-config-warnings.js";
import { addVideo } from "../domain/defaults.js";
import {
  addDevice,
  diskAt,
  diskElement,
  freeTarget,
  moveLog,
  removeDisks,
  setDiskFile,
  targetsOf,
} from "../domain/devices.js";
import { type DiskLayout, readDisks } from "../domain/layout.js";
import type { Notes } from "../domain/record.js";
import type { Want } from "../plan/resolve.js";
import { keepsNetwork, needsSeed, readEarlierSeed } from "../seed/earlier.js";
import { hostnameFor, metaDataOf } from "../seed/files.js";
import { volumesOf } from "../storage/holdings.js";
import { logName, nextEdition, rootName, seedName } from "../storage/names.js";
import { pathOf, poolNamed, type Volume } from "../storage/pools.js";
import type { XmlElement } from "../xml.js";
import { SEED_TARGET } from "./build.js";
import { fillRoot, fillSeed, imageOf } from "./contents.js";
import { makeMissingDisks, storageOf } from "./disks.js";
import type { Guest } from "./guest.js";

/** The volumes that a change needs, all made while the guest still runs. */
export interface Parts {
  root?: Volume;
  seed?: { volume: Volume; replaces: string[]; notes: Notes };
  data: { name: string; volume: Volume }[];
}

async function makeSeed(
  guest: Guest,
  volume: Volume,
  want: Want,
  differences: readonly Difference[],
): Promise<Parts["seed"]> {
  const { notes } = guest.domain;
  const { cloudInit, name } = want.vm;
  const earlier = await readEarlierSeed(guest.domain);
  const given = metaDataOf(earlier.files)["local-hostname"];
  const hostname = cloudInit?.hostname ?? notes.hostname ?? (typeof given === "string" ? given : hostnameFor(name));
  const isKept = keepsNetwork(earlier, want, differences);
  await fillSeed(volume, want, { hostname, nics: isKept ? undefined : want.nics }, earlier.files);
  const keys = cloudInit ? keyDigests(cloudInit.sshKeys) : notes.keys;
  return {
    volume,
    replaces: earlier.targets,
    notes: { hostname, keys, inheritsNetwork: (isKept && earlier.isForeign) || undefined },
  };
}

export async function makeParts(guest: Guest, want: Want, differences: readonly Difference[]): Promise<Parts> {
  const { session, domain } = guest;
  const { uid } = want.mark;
  const [isReplaced, isSeeded] = [
    differences.some(({ kind }) => kind === "image"),
    needsSeed(domain, want, differences),
  ];
  const parts: Parts = { data: await makeMissingDisks(guest, want) };
  if (!isReplaced && !isSeeded) return parts;

  const pool = await poolNamed(session, await storageOf(guest, want));
  // No name is used twice, since a snapshot or a revert may need the volume that has it.
  const names = [
    ...(await volumesOf(domain, "now")).map(({ name }) => name),
    ...domain.disks.map(({ origin }) => origin),
    ...(domain.notes.spared ?? []),
  ];
  if (isReplaced) {
    parts.root = { pool, name: rootName(uid, imageOf(want), nextEdition("root", names)) };
    await fillRoot(parts.root, want);
  }
  if (isSeeded)
    parts.seed = await makeSeed(guest, { pool, name: seedName(uid, nextEdition("seed", names)) }, want, differences);
  return parts;
}

/** Puts the parts in, takes the `removed` data disks out, and gives the disks whose files have left the definition. */
export function fitDisks(
  definition: XmlElement,
  { root, seed, data }: Parts,
  removed: readonly unknown[],
  uid: string,
): DiskLayout[] {
  const disks = readDisks(definition);
  const replaced: DiskLayout[] = [];
  const fit = (role: DiskLayout["role"], volume: Volume, firstTarget?: string): void => {
    const present = disks.find((disk) => disk.role === role);
    if (present) {
      setDiskFile(diskAt(definition, present.target), pathOf(volume), "qcow2");
      replaced.push(present);
    } else addDevice(definition, diskElement(pathOf(volume), freeTarget(targetsOf(definition), firstTarget), "qcow2"));
  };
  if (root) {
    fit("root", root);
    addVideo(definition);
    moveLog(definition, pathOf({ pool: root.pool, name: logName(uid) }));
  }
  if (seed) fit("seed", seed.volume, SEED_TARGET);
  for (const { name, volume } of data) {
    if (disks.some(({ path }) => path === pathOf(volume))) continue;
    addDevice(definition, diskElement(pathOf(volume), freeTarget(targetsOf(definition)), "qcow2", name));
  }
  const isOldSeed = (disk: DiskLayout): boolean =>
    Boolean(seed?.replaces.includes(disk.target)) && !replaced.includes(disk);
  const leaving = disks.filter((disk) => isOldSeed(disk) || (disk.role === "data" && removed.includes(disk.name)));
  removeDisks(
    definition,
    leaving.map(({ target }) => target),
  );
  return [...replaced, ...leaving];
}
