import type { Session } from "../connect/session.js";
import { logOf } from "../domain/devices.js";
import { type Domain, isActive } from "../domain/domain.js";
import { NVRAM_FOLDER, tpmStateOf } from "../domain/firmware.js";
import { unlessFault } from "../rpc/errors.js";
import { withFile } from "../storage/folder.js";
import { readName } from "../storage/names.js";
import { counterpart, MIB, pathOf, poolNamed, volumeAt } from "../storage/pools.js";
import { isSameFolder } from "../storage/sharing.js";
import { createVolume, deleteVolume, readStart, upload, writeFile } from "../storage/volumes.js";
import type { Luggage } from "./assess.js";

const LARGEST_FILE_BYTES = 64 * MIB;

/** Takes the console's log to the target, and gives its path there. */
export async function carryLog(
  { traveller, holdings }: Luggage,
  target: Session,
  uid: string,
): Promise<string | undefined> {
  const path = logOf(traveller.definition);
  const from = readName(path) && volumeAt(path ?? "", holdings.pools);
  if (!from) return undefined;
  const to = { pool: (await counterpart(from.pool, target)) ?? (await poolNamed(target)), name: from.name };
  const text = await readStart(from, LARGEST_FILE_BYTES);
  if (text.length > 0 && !(await isSameFolder(from.pool, to.pool, uid))) await writeFile(to, text);
  return pathOf(to);
}

/** Takes a stopped guest's UEFI variables to the same path on the target. QEMU sends those of a running one. */
export async function carryNvram({ domain }: Luggage, target: Session): Promise<void> {
  const { session, nvram } = domain;
  if (nvram === undefined || isActive(domain)) return;
  const variables = await withFile(session, nvram, (volume) => readStart(volume, LARGEST_FILE_BYTES));
  if (variables.length === 0) return;
  // Both hosts may see one file, so it is written over with the same bytes and never deleted.
  await withFile(target, nvram, async (volume) => {
    await createVolume(volume, { format: "raw", bytes: variables.length });
    await upload(volume, [variables]);
  });
}

/** Whether two hosts see one file at this path. */
function isSameFile(path: string, a: Session, b: Session, uid: string): Promise<boolean> {
  // One fixed order, so that opposite moves cannot wait for each other.
  const [first, second] = a.name < b.name ? [a, b] : [b, a];
  return withFile(first, path, (one) => withFile(second, path, (other) => isSameFolder(one.pool, other.pool, uid)));
}

/** Whether the TPM state of the host that a guest has left may be the very one that it runs with. */
export async function mayShareTpm({ session, ref, hasTpm }: Domain, other: Session, uid: string): Promise<boolean> {
  return hasTpm && (await unlessFault(isSameFile(tpmStateOf(ref.uuid), session, other, uid))) !== false;
}

/** Deletes the UEFI variables on the host that does not have the VM, unless the VM's own host sees the same file. */
export async function dropNvram({ session, nvram }: Domain, other: Session, uid: string): Promise<void> {
  if (!nvram?.startsWith(NVRAM_FOLDER) || (await isSameFile(nvram, session, other, uid))) return;
  await withFile(other, nvram, deleteVolume);
}
