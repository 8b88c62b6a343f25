import { randomBytes } from "node:crypto";
import { CALL } from "../rpc/procedures.js";
import { readName, volumeName } from "./names.js";
import { type Pool, refreshOnce } from "./pools.js";
import { deleteVolume, describe, listVolumes, mayBeTaken, volumeXml } from "./volumes.js";

const FILES_COMPARED = 16;

/**
 * Whether two hosts' pools are one folder. Paths and pool types cannot tell, and a wrong "no" would delete a disk in
 * use, so this makes a file on one host and sees whether that keeps the other from making it too.
 */
export async function isSameFolder(a: Pool, b: Pool, uid: string): Promise<boolean> {
  const name = volumeName({ uid, role: "scratch", label: randomBytes(8).toString("hex") }, "raw");
  const make = ({ session, ref }: Pool) =>
    session.send(CALL.createVolume, ref, volumeXml(name, { format: "raw", bytes: 0 }), 0);
  await make(a);
  const isRefused = await make(b)
    .then(() => false)
    .catch((error: unknown) => mayBeTaken(error) || Promise.reject(error))
    .finally(() => deleteVolume({ pool: a, name }));
  // Any other cause of the refusal is still there, and throws now.
  if (isRefused) await make(b);
  await deleteVolume({ pool: b, name });
  return isRefused;
}

/**
 * What a plan, which writes nothing, can tell of {@link isSameFolder}: both list a file that changed in the same
 * nanosecond. Two empty pools give `undefined`.
 */
export function looksShared(a: Pool, b: Pool): Promise<boolean | undefined> {
  return a.session.once(`shared/${a.name}/${b.session.name}/${b.name}`, async () => {
    await Promise.all([a, b].map(refreshOnce));
    const [here = [], there = []] = await Promise.all([a, b].map(listVolumes));
    if (here.length + there.length === 0) return undefined;
    // A running guest changes its disks between the two reads, but not its seed or its image.
    const isStill = (name: string): boolean => (readName(name)?.role ?? "seed") === "seed";
    const listed = new Set(there.map(({ name }) => name));
    const common = here.map(({ name }) => name).filter((name) => listed.has(name));
    for (const name of common.sort((x, y) => Number(isStill(y)) - Number(isStill(x))).slice(0, FILES_COMPARED)) {
      const [first, second] = await Promise.all([a, b].map((pool) => describe({ pool, name })));
      if (first?.changed !== undefined && first.changed === second?.changed) return true;
    }
    return false;
  });
}
