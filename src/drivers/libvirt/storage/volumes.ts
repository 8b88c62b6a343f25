import { DroverError } from "../../../base/errors.js";
import { retry } from "../../../base/retry.js";
import { FAULT, isFault, unlessFault } from "../rpc/errors.js";
import { CALL, type VolumeRef } from "../rpc/procedures.js";
import { attributeOf, childOf, element, formatXml, parseXml, textOf } from "../xml.js";
import { isActivePool, type Pool, pathOf, refresh, type Volume } from "./pools.js";

export interface VolumeSpec {
  format: string;
  bytes: number;
  backing?: { path: string; format: string };
}

const MISSING = [FAULT.noVolume, FAULT.system];
// With pauses of up to two seconds, this outlasts the copy of a large disk.
export const PATIENT = 900;

export const refOf = (volume: Volume): VolumeRef => ({
  pool: volume.pool.name,
  name: volume.name,
  key: pathOf(volume),
});

/** The size that a guest sees, or `undefined` if the daemon does not know the volume or its file has gone. */
export async function sizeOf(volume: Volume): Promise<number | undefined> {
  return (await unlessFault(volume.pool.session.read(CALL.volumeInfo, refOf(volume)), ...MISSING))?.capacity;
}

/** Like {@link sizeOf}, but also finds a file that another host or a person put there. */
export async function findSize(volume: Volume): Promise<number | undefined> {
  return (await sizeOf(volume)) ?? ((await refresh(volume.pool)) ? sizeOf(volume) : undefined);
}

export interface VolumeFacts extends Omit<VolumeSpec, "backing"> {
  backing: string | undefined;
  isEncrypted: boolean;
  fileBytes: number;
  /** When its file last changed, to the nanosecond. */
  changed: string | undefined;
}

export async function describe(volume: Volume): Promise<VolumeFacts | undefined> {
  const xml = await unlessFault(volume.pool.session.read(CALL.volumeXml, refOf(volume), 0), ...MISSING);
  if (xml === undefined) return undefined;
  const root = parseXml(xml);
  const target = childOf(root, "target");
  return {
    format: attributeOf(target, "format", "type") ?? "raw",
    bytes: Number(textOf(childOf(root, "capacity"))),
    backing: textOf(childOf(childOf(root, "backingStore"), "path")),
    isEncrypted: childOf(target, "encryption") !== undefined,
    fileBytes: Number(textOf(childOf(root, "physical") ?? childOf(root, "allocation"))),
    changed: textOf(childOf(childOf(target, "timestamps"), "ctime")),
  };
}

export async function listVolumes(pool: Pool): Promise<Volume[]> {
  const refs = await unlessFault(pool.session.read(CALL.listVolumes, pool.ref, 1, 0), FAULT.noPool, FAULT.wrongState);
  return (refs ?? []).map(({ name }) => ({ pool, name }));
}

export function volumeXml(name: string, { format, bytes, backing }: VolumeSpec): string {
  const formatOf = (type: string) => element("format", { type });
  return formatXml(
    element(
      "volume",
      {},
      element("name", {}, name),
      element("capacity", { unit: "bytes" }, `${bytes}`),
      element("allocation", {}, "0"),
      // Version 3 of qcow2 can record zeros and discards without storing them.
      element("target", {}, formatOf(format), format === "qcow2" && element("compat", {}, "1.1")),
      backing && element("backingStore", {}, element("path", {}, backing.path), formatOf(backing.format)),
    ),
  );
}

// A file that the daemon has not listed gives no code of its own, and the text is in the daemon's language.
export const mayBeTaken = (error: unknown): boolean =>
  isFault(error, FAULT.volumeExists, FAULT.wrongState, FAULT.system);

/** Makes a volume, empty or as a flat copy of `source`. It gives false, and writes nothing, if the file exists. */
export async function createVolume(volume: Volume, spec: VolumeSpec, source?: Volume): Promise<boolean> {
  const { session, ref } = volume.pool;
  const xml = volumeXml(volume.name, spec);
  for (let isRetry = false; ; isRetry = true) {
    try {
      await (source
        ? session.send(CALL.cloneVolume, ref, xml, refOf(source), 0)
        : session.send(CALL.createVolume, ref, xml, 0));
      return true;
    } catch (error) {
      if (!mayBeTaken(error)) throw error;
      // The daemon's list and the folder may differ either way, above all on shared storage.
      if ((await sizeOf(volume)) === undefined) await refresh(volume.pool, PATIENT);
      if ((await sizeOf(volume)) !== undefined) return false;
      if (isRetry) throw error;
    }
  }
}

/** Waits out a copy that an earlier runner began, since the daemon carries on without it. */
export async function deleteVolume(volume: Volume): Promise<void> {
  const { session } = volume.pool;
  const { clock, signal } = session.context;
  const patience = { clock, signal, attempts: PATIENT, longestDelayMs: 2000 };
  let isBusy = false;
  await retry({ ...patience, shouldRetry: () => isBusy }, () =>
    unlessFault(session.send(CALL.deleteVolume, refOf(volume), 0), FAULT.noVolume).catch(async (error: unknown) => {
      // A pool that has stopped gives the same code as a volume that is being copied.
      isBusy = isFault(error, FAULT.wrongState) && (await isActivePool(volume.pool).catch(() => false));
      throw error;
    }),
  );
}

/** Makes a volume in place of any file of that name, which the caller knows to be an unfinished attempt. */
export async function recreateVolume(volume: Volume, spec: VolumeSpec, source?: Volume): Promise<void> {
  if (await createVolume(volume, spec, source)) return;
  await deleteVolume(volume);
  if (await createVolume(volume, spec, source)) return;
  const { name: host } = volume.pool.session;
  throw new DroverError("conflict", `Something else keeps making ${volume.name} on ${host}.`, { host });
}

/** Grows a volume that no running guest has open. */
export async function growVolume(volume: Volume, bytes: number): Promise<void> {
  if (((await findSize(volume)) ?? 0) < bytes)
    await volume.pool.session.send(CALL.resizeVolume, refOf(volume), bytes, 0);
}

export function upload(volume: Volume, source: AsyncIterable<Buffer> | Iterable<Buffer>): Promise<void> {
  const { session } = volume.pool;
  return session.borrow((client) => {
    session.context.beforeWrite();
    return client.upload(refOf(volume), source);
  });
}

/** Hands over `length` bytes of a volume's file, piece by piece. */
export function download(volume: Volume, length: number, receive: (chunk: Buffer) => void, offset = 0): Promise<void> {
  return volume.pool.session.borrow(async (client) => {
    for await (const chunk of client.download(refOf(volume), length, offset)) receive(chunk);
  });
}

/** The first `length` bytes of a volume's file, or all for 0. A file that is not there has none. */
export async function readStart(volume: Volume, length: number): Promise<Buffer> {
  const chunks: Buffer[] = [];
  if ((await findSize(volume)) !== undefined) await download(volume, length, (chunk) => chunks.push(chunk));
  return Buffer.concat(chunks);
}

/** Makes a small file, in place of any of that name. */
export async function writeFile(volume: Volume, content: Buffer): Promise<void> {
  await recreateVolume(volume, { format: "raw", bytes: 0 });
  await upload(volume, [content]);
}
