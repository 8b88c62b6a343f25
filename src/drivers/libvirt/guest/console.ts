import { DroverError } from "../../../base/errors.js";
import { logOf } from "../domain/devices.js";
import { type Domain, nameOf } from "../domain/domain.js";
import { CALL } from "../rpc/procedures.js";
import { poolsOf, type Volume, volumeAt } from "../storage/pools.js";
import { describe, download, findSize } from "../storage/volumes.js";
import { parseXml } from "../xml.js";

const MOST_BYTES = 256 * 1024;

async function readEnd(volume: Volume, most: number): Promise<Buffer> {
  const size = most > 0 && (await findSize(volume)) !== undefined ? ((await describe(volume))?.fileBytes ?? 0) : 0;
  const length = Math.min(size, most);
  const chunks: Buffer[] = [];
  if (length > 0) await download(volume, length, (chunk) => chunks.push(chunk), size - length);
  return Buffer.concat(chunks);
}

/** The end of the serial console's log, which is a volume like any other. */
export async function readConsole(domain: Domain): Promise<string> {
  const { session, ref } = domain;
  const [xml, pools] = await Promise.all([session.read(CALL.domainXml, ref, 0), poolsOf(session)]);
  const path = logOf(parseXml(xml));
  const volume = path === undefined ? undefined : volumeAt(path, pools);
  if (!volume) {
    const message =
      path === undefined
        ? `${nameOf(domain)} keeps no log of its console. A VM that Drover built gets one at its next change that restarts it, unless the driver's bootLog is off or its host has SELinux. For any other, add <log file="…"/> with a file in a pool to its <serial> device.`
        : `The console log of ${nameOf(domain)} is in no active pool. Read ${path} on ${session.name}, or point its <log> at a file in a pool.`;
    throw new DroverError("unsupported", message, { host: session.name });
  }
  const latest = await readEnd(volume, MOST_BYTES);
  // The host may just have rotated the log.
  const earlier = await readEnd({ ...volume, name: `${volume.name}.0` }, MOST_BYTES - latest.length);
  return Buffer.concat([earlier, latest]).toString();
}
